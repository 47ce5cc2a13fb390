package mmapqueue

import (
	"errors"
	"io"
	"math"
	"sync/atomic"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

// A keeper times a queue's own work. A tick comes only when something has made it due, so an idle
// queue wakes nobody. Its flags are set and cleared under Queue.mu, and read without.
type keeper struct {
	adding  atomic.Bool // a span of the ledger has begun since the last tick
	changed atomic.Bool // a cursor or the ledger has changed since the last tick

	timer *time.Timer
	due   time.Time     // zero while no tick is
	pause time.Duration // before the next look at what other processes have done

	watch io.Closer // lets them wake the producer instead; under Queue.workMu
}

// maxPause is how long a large backlog that another process has drained may keep its space, where the
// system has no watches.
const maxPause = 4 * time.Second

func (k *keeper) stop() {
	if k.timer != nil {
		k.timer.Stop()
	}
}

// period is how long a cursor stays unflushed, and how exactly an item is dated.
func (q *Queue) period() time.Duration {
	if q.opts.MaxAge == 0 {
		return time.Second
	}
	return min(max(q.opts.MaxAge/16, 10*time.Millisecond), time.Second)
}

// tickWithin needs mu.
func (q *Queue) tickWithin(delay time.Duration) {
	k, due := &q.keeper, time.Now().Add(delay)
	switch {
	case q.IsClosed() || !k.due.IsZero() && k.due.Before(due):
		return
	case k.timer == nil:
		k.timer = time.AfterFunc(delay, q.tick)
	default:
		k.timer.Reset(delay)
	}
	k.due = due
}

// beginSpan follows the first add after a tick.
func (q *Queue) beginSpan() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.keeper.adding.Swap(true) {
		q.ledger.beginSpan(time.Now())
		_ = q.saveLedger() // The next write reports a failure.
	}
}

// saveLedger needs mu.
func (q *Queue) saveLedger() error {
	q.flushSoon()
	return q.ledger.save()
}

// flushSoon needs mu.
func (q *Queue) flushSoon() {
	if !q.keeper.changed.Swap(true) {
		q.tickWithin(q.period())
	}
}

// passed follows a change by which the head may have moved.
func (q *Queue) passed() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushSoon()
	if q.role == roster.Producer && !q.IsClosed() {
		_ = q.release() // The tick tries again, and reports it.
	}
}

func (q *Queue) tick() {
	q.workMu.Lock()
	defer q.workMu.Unlock()
	if q.IsClosed() {
		return
	}
	q.roster.Doubt()
	q.mu.Lock()
	k := &q.keeper
	if k.due = (time.Time{}); k.changed.Swap(false) {
		k.pause = 0
	}
	var err error
	if q.role == roster.Producer {
		err = q.tidy()
	}
	q.mu.Unlock()

	awaits := false
	if err = errors.Join(err, q.flushNotes()); err == nil {
		awaits, err = q.awaitsOthers()
	}
	if errors.Is(err, segment.ErrFailed) {
		return // It is logged, and each later write reports it.
	}
	if err != nil {
		q.log.Options().Logger.Warn("shale: cannot give back a queue's space", "dir", q.Path(), "cause", err)
	}
	if awaits && q.role == roster.Producer && k.watch != nil {
		return
	}
	if awaits && q.role == roster.Producer { // The next look covers what came before the watch.
		k.watch, _ = disk.Watch(q.log.FS, q.Path(), q.stir) // Without one, it polls.
	} else {
		k.unwatch()
	}
	if awaits || err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		k.pause = min(max(2*k.pause, time.Second), maxPause)
		q.tickWithin(k.pause)
	}
}

// stir follows the sign of a consumer in another process, which takes the gate when it has left
// space to give back, and lets go of its own lock when it ends.
func (q *Queue) stir() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tickWithin(q.period())
}

// unwatch needs workMu, and waits for a call of stir.
func (k *keeper) unwatch() {
	if k.watch != nil {
		_ = k.watch.Close() // Nothing depends on it.
		k.watch = nil
	}
}

// awaitsOthers reports whether space hangs on another process.
func (q *Queue) awaitsOthers() (bool, error) {
	if q.role == roster.Consumer {
		return q.roster.Reclaim()
	}
	end := q.end()
	if q.head.Load() >= end || !q.roster.Shared() {
		return false, nil
	}
	q.log.Reclaim() // Or files that are on their way out would count.
	return q.log.Reclaimable(end), nil
}

// tidy ends the span, gives back what was removed, and drops what has expired. It needs mu.
func (q *Queue) tidy() error {
	q.keeper.adding.Store(false) // First, so that an item which the span misses begins the next.
	end := q.end()
	now := time.Now()
	changed := q.ledger.endSpan(end, now)
	if err := q.release(); err != nil {
		return err
	}
	if maxAge := q.opts.MaxAge; maxAge > 0 {
		if err := q.dropBefore(q.ledger.addedBy(now.Add(-maxAge))); err != nil {
			return err
		}
		if head := q.head.Load(); head < end {
			waited := now.Sub(time.Unix(0, q.ledger.Spans[q.ledger.spanOf(head)].To))
			q.tickWithin(min(maxAge, math.MaxInt64/2) - max(waited, 0))
		}
	}
	if q.ledger.forgetBefore(q.head.Load()); !changed {
		return nil
	}
	return q.ledger.save()
}
