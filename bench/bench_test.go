package bench

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/shale/shale/segment"
)

var (
	syncModes    = []segment.SyncMode{segment.SyncAlways, segment.SyncInterval, segment.SyncNever}
	recordSizes  = []int{16, 128, 4 << 10, 64 << 10}
	writerCounts = []int{2, 8, 64, 512}
	unsynced     = segment.Options{Sync: segment.SyncNever}
)

// eachMode runs a benchmark in every sync mode, once for each of the values.
func eachMode(b *testing.B, name string, values []int, run func(*testing.B, segment.Options, int)) {
	for _, mode := range syncModes {
		b.Run(mode.String(), func(b *testing.B) {
			each(b, name, values, func(b *testing.B, v int) { run(b, segment.Options{Sync: mode}, v) })
		})
	}
}

// each runs a benchmark once for each of the values.
func each(b *testing.B, name string, values []int, run func(*testing.B, int)) {
	for _, v := range values {
		b.Run(fmt.Sprintf("%s=%d", name, v), func(b *testing.B) {
			b.ReportAllocs()
			run(b, v)
		})
	}
}

// payloads returns n records of random bytes.
func payloads(n, size int) [][]byte {
	source := rand.NewChaCha8([32]byte{})
	records := make([][]byte, n)
	for i := range records {
		records[i] = make([]byte, size)
		_, _ = source.Read(records[i]) // Never fails.
	}
	return records
}

// together shares b.N calls of op among exactly that many goroutines, which RunParallel cannot do.
func together(b *testing.B, goroutines int, op func(i int) error) {
	var wg sync.WaitGroup
	b.ResetTimer()
	for g := range goroutines {
		wg.Go(func() {
			for i := g; i < b.N; i += goroutines {
				if err := op(i); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	b.StopTimer()
}

// check is small enough to be inlined, and so costs a timed loop nothing.
func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}
