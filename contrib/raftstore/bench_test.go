package raftstore_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/shale/shale/contrib/raftstore"
)

// A rig is a store that a benchmark appends to.
type rig struct {
	*raftstore.Store
	batch []*raft.Log
	last  uint64
}

// newRig returns a store that holds about that many bytes of entries, and at least one batch.
func newRig(b *testing.B, size, batch, bytes int) *rig {
	s, err := raftstore.Open(b.TempDir(), raftstore.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, s.Close()) })
	r, data := &rig{Store: s}, make([]byte, size)
	for range batch {
		r.batch = append(r.batch, &raft.Log{Term: 1, Data: data})
	}
	for range 1 + bytes/(batch*(size+64)) {
		require.NoError(b, r.append())
	}
	b.ReportAllocs()
	return r
}

func (r *rig) append() error {
	for _, e := range r.batch {
		r.last++
		e.Index = r.last
	}
	return r.StoreLogs(r.batch)
}

func loop(b *testing.B, op func() error) {
	for b.Loop() {
		if err := op(); err != nil {
			b.Fatal(err)
		}
	}
}

var sizes = []int{0, 128, 4 << 10, 1 << 20, 16 << 20}

func BenchmarkStoreLogs(b *testing.B) {
	for _, size := range sizes {
		for _, batch := range []int{1, 64} {
			if size*batch <= 64<<20 {
				b.Run(fmt.Sprintf("size=%d/batch=%d", size, batch), func(b *testing.B) {
					b.SetBytes(int64(size * batch))
					loop(b, newRig(b, size, batch, 0).append)
				})
			}
		}
	}
}

func BenchmarkGetLog(b *testing.B) {
	for _, size := range sizes {
		b.Run(fmt.Sprintf("size=%d", size), func(b *testing.B) {
			r := newRig(b, size, 1+1<<20/(size+64), 128<<20)
			var e raft.Log
			b.Run("random", func(b *testing.B) { loop(b, func() error { return r.GetLog(1+rand.Uint64N(r.last), &e) }) })
			b.Run("ascending", func(b *testing.B) {
				var i uint64
				loop(b, func() error { i++; return r.GetLog(1+i%r.last, &e) })
			})
		})
	}
}

// BenchmarkDeleteRange times the append of 64 entries, and the deletion of as many or of all.
func BenchmarkDeleteRange(b *testing.B) {
	for _, end := range []string{"front", "back", "whole"} {
		for _, mib := range []int{1, 256} {
			b.Run(fmt.Sprintf("%s/MiB=%d", end, mib), func(b *testing.B) {
				r, first := newRig(b, 4<<10, 64, mib<<20), uint64(1)
				loop(b, func() error {
					if err := r.append(); err != nil {
						return err
					}
					switch end {
					case "front":
						first += 64
						return r.DeleteRange(0, first-1)
					case "back":
						r.last -= 64
						return r.DeleteRange(r.last+1, r.last+64)
					}
					r.last += 1000 // as after a snapshot from the leader
					return r.DeleteRange(0, r.last)
				})
			})
		}
	}
}

func BenchmarkStable(b *testing.B) {
	r, key := newRig(b, 0, 1, 0), []byte("CurrentTerm")
	b.Run("Set", func(b *testing.B) { loop(b, func() error { return r.SetUint64(key, rand.Uint64()) }) })
	b.Run("Get", func(b *testing.B) { loop(b, func() error { _, err := r.GetUint64(key); return err }) })
}
