package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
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

var scale = flag.Int("scale", 1, "make the stores that are read or opened this many times as large")

// eachSize runs a benchmark on records of each size from nothing to 16 MiB, and on a mix of sizes.
// The number of records is a power of two, so that a mask picks one.
func eachSize(b *testing.B, run func(b *testing.B, records [][]byte)) {
	on := func(name string, records func() [][]byte) {
		b.Run("size="+name, func(b *testing.B) {
			all := records()
			b.ReportAllocs()
			b.SetBytes(int64(meanSize(all)))
			run(b, all)
		})
	}
	for _, size := range []int{0, 16, 128, 1000, 4 << 10, 64 << 10, 1 << 20, 16 << 20} {
		on(strconv.Itoa(size), func() [][]byte { return payloads(min(16, 16<<20/max(size, 1)), size) })
	}
	on("mixed", func() [][]byte {
		records, rng := payloads(1024, 16<<10), rand.New(rand.NewPCG(3, 4))
		for i := range records {
			records[i] = records[i][:rng.IntN(1<<rng.IntN(15)+1)] // Each power of two is about as likely.
		}
		return records
	})
}

func meanSize(records [][]byte) (size int) {
	for _, r := range records {
		size += len(r)
	}
	return size / len(records)
}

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
