package main

import (
	"context"
	"fmt"
	"runtime"

	"golang.org/x/sync/semaphore"

	"github.com/shale/shale/lease"
)

const semaphoreNote note = "A semaphore has no pools, memory shares, timeout or list of holders, and a second release frees another slot."

func init() {
	turns := func(name string, target float64, c crowd) job {
		return job{name: "enqueue and release, " + name, target: target,
			entries: []entry{{shale, "", c.leaseRate}, {"x/sync/semaphore", semaphoreNote, c.semaphoreRate}}}
	}
	contended := func(clients, slots int) job {
		return turns(fmt.Sprintf("%d clients, %d at a time", clients, slots), 1, crowd{clients, slots})
	}
	register(70, "Lease", turns("alone", 0.5, crowd{1, 1}), contended(8, 1), contended(64, 4), contended(1000, 16))
}

// A crowd is clients that take turns in some slots, under a context that can be canceled.
type crowd struct{ clients, slots int }

// work yields, so that the slots fill up and the other clients queue, however few CPUs there are.
func (c crowd) work() {
	if c.clients > 1 {
		runtime.Gosched()
	}
}

func (c crowd) leaseRate(t trial) (_ float64, err error) {
	q, err := lease.New(lease.Options{Memory: 1 << 30, Pools: []lease.Pool{{Slots: c.slots}}})
	if err != nil {
		return 0, err
	}
	defer closing(q, &err)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return t.rate(c.clients, func(int) error {
		l, err := q.Enqueue(ctx, "query", 1)
		if err != nil {
			return err
		}
		c.work()
		return l.Release()
	})
}

func (c crowd) semaphoreRate(t trial) (float64, error) {
	s := semaphore.NewWeighted(int64(c.slots))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return t.rate(c.clients, func(int) error {
		if err := s.Acquire(ctx, 1); err != nil {
			return err
		}
		c.work()
		s.Release(1)
		return nil
	})
}
