package upkeep

import (
	"context"
	"sync"
	"sync/atomic"
)

// Progress hears how many bytes of a long job are done. Calls do not overlap.
type Progress func(done, total int64)

// A meter adds up the progress of several goroutines.
type meter struct {
	mu          sync.Mutex
	done, total int64
	report      Progress
}

func (m *meter) add(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done += int64(bytes); m.report != nil {
		m.report(m.done, max(m.done, m.total))
	}
}

// inParallel calls do with each number from 0 to before n, in about that order, until one fails.
func inParallel(ctx context.Context, n, workers int, do func(i int) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, workers) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					stop(err)
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// maxWorkers bounds the files that are resident at once.
const maxWorkers = 4
