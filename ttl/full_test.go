//go:build !race

// These take some 100,000 keys, which is too many for the race detector.

package ttl_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/shale/shale/segment"
)

// Compaction must win back the room that such deletes take, before they have used up the reserve.
// In small files its copies could waste more than it frees; in large ones the deletes could outrun it.
func TestALargeFullDiskOfSmallKeysEmpties(t *testing.T) {
	for _, c := range []struct{ disk, file int64 }{{10 << 20, 64 << 10}, {31 << 20, 1 << 20}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			opts := small(segment.SyncNever)
			opts.Storage.SegmentSize = c.file
			onFakeTime(t, opts, func(f *fixture) {
				f.must(f.watch.Close())
				f.disk.SetCapacity(c.disk)
				n := 0
				for f.s.Set(strconv.Itoa(n), nil, time.Hour) == nil {
					n++
				}
				f.disk.SetCapacity(f.disk.Used())
				for i := n - 1; i >= n*2/3; i-- {
					if err := f.s.Delete(strconv.Itoa(i)); err != nil {
						f.Fatalf("with %d of %d keys left: %v", i, n, err)
					}
				}
			})
		})
	}
}
