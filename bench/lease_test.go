package bench

import (
	"context"
	"runtime"
	"testing"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

func newLeaseQueue(b *testing.B, opts lease.Options, slots int) *lease.Queue {
	opts.Memory, opts.Pools = 1<<30, []lease.Pool{{Slots: slots}}
	q, err := lease.New(opts)
	check(b, err)
	b.Cleanup(func() { check(b, q.Close()) })
	return q
}

// takeTurns has the clients yield while they hold a slot, so that the others queue.
func takeTurns(b *testing.B, q *lease.Queue, clients int) {
	ctx := b.Context()
	together(b, clients, func(int) error {
		l, err := q.Enqueue(ctx, "query", 1)
		if err != nil {
			return err
		}
		runtime.Gosched()
		return l.Release()
	})
}

func BenchmarkLeaseAlone(b *testing.B) {
	q := newLeaseQueue(b, lease.Options{}, 1)
	b.ReportAllocs()
	together(b, 1, func(int) error {
		l, err := q.Enqueue(context.Background(), "query", 1)
		if err != nil {
			return err
		}
		return l.Release()
	})
}

func BenchmarkLeaseContended(b *testing.B) {
	each(b, "clients", []int{8, 64, 10_000}, func(b *testing.B, clients int) {
		takeTurns(b, newLeaseQueue(b, lease.Options{}, 4), clients)
	})
}

func BenchmarkLeaseShared(b *testing.B) {
	eachMode(b, "clients", []int{1, 64, 10_000}, func(b *testing.B, storage segment.Options, clients int) {
		store, err := ttl.Open(b.TempDir(), ttl.Options{Storage: storage})
		check(b, err)
		b.Cleanup(func() { check(b, store.Close()) })
		takeTurns(b, newLeaseQueue(b, lease.Options{Backend: store}, 4), clients)
	})
}
