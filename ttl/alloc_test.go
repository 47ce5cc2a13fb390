//go:build !race

// The race detector makes a sync.Pool drop some of what it is given.

package ttl_test

import (
	"testing"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

func TestSetAndTouchDoNotAllocate(t *testing.T) {
	s := openIn(t, t.TempDir(), ttl.Options{Storage: segment.Options{Sync: segment.SyncNever}})
	value := make([]byte, 256)
	if n := testing.AllocsPerRun(1000, func() {
		if err := s.Set("key", value, time.Hour); err != nil || s.Touch("key") != nil {
			t.Fatal(err)
		}
	}); n > 0 {
		t.Fatalf("%v allocations", n)
	}
}
