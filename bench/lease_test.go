package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// newLeaseQueue adds the pool that the queries of cost 1 go to.
func newLeaseQueue(b *testing.B, opts lease.Options, slots int) *lease.Queue {
	opts.Memory, opts.Pools = 1<<30, append(opts.Pools, lease.Pool{Slots: slots})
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
	each(b, "clients", []int{8, 64, 1000, 10_000}, func(b *testing.B, clients int) {
		each(b, "slots", []int{4, 16}, func(b *testing.B, slots int) {
			takeTurns(b, newLeaseQueue(b, lease.Options{}, slots), clients)
		})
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

// eachKind runs a benchmark on the options of a local queue, and of a shared one.
func eachKind(b *testing.B, name string, values []int, run func(*testing.B, lease.Options, int)) {
	b.Run("local", func(b *testing.B) {
		each(b, name, values, func(b *testing.B, v int) { run(b, lease.Options{}, v) })
	})
	b.Run("shared", func(b *testing.B) {
		each(b, name, values, func(b *testing.B, v int) {
			run(b, lease.Options{Backend: filledTTL(b, b.TempDir(), unsynced, 0)}, v)
		})
	})
}

func BenchmarkLeasePools(b *testing.B) {
	eachKind(b, "pools", []int{1, 30, 1000}, func(b *testing.B, opts lease.Options, pools int) {
		for i := range pools - 1 {
			opts.Pools = append(opts.Pools, lease.Pool{Name: strconv.Itoa(i), MinCost: float64(2 + i), Slots: 1})
		}
		takeTurns(b, newLeaseQueue(b, opts, 4), 64)
	})
}

// BenchmarkLeaseGiveUp times waits that end without a lease, 10,000 at a time.
func BenchmarkLeaseGiveUp(b *testing.B) {
	for _, by := range []string{"timeout", "context"} {
		b.Run(by, func(b *testing.B) {
			eachKind(b, "waiters", []int{10_000}, func(b *testing.B, opts lease.Options, waiters int) {
				patience := time.Millisecond
				if by == "timeout" {
					opts.Timeout, patience = 10*time.Millisecond, time.Hour
				}
				q := newLeaseQueue(b, opts, 1)
				held, err := q.Enqueue(b.Context(), "held", 1)
				check(b, err)
				together(b, waiters, func(int) error {
					ctx, cancel := context.WithTimeout(b.Context(), patience)
					defer cancel()
					if _, err := q.Enqueue(ctx, "query", 1); !errors.Is(err, lease.ErrTimeout) && !errors.Is(err, context.DeadlineExceeded) {
						return fmt.Errorf("a query did not give up: %w", err)
					}
					return nil
				})
				check(b, held.Release())
			})
		})
	}
}
