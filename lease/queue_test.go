package lease_test

import (
	"context"
	"errors"
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/segment"
)

// bothKinds runs a test on fake time, on a local queue and on a shared one.
func bothKinds(t *testing.T, opts lease.Options, test func(*testing.T, *lease.Queue)) {
	t.Run("local", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newQueue(t, opts)) })
	})
	t.Run("shared", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			q, _ := join(t, newStore(t), opts)
			test(t, q)
		})
	})
}

func TestFirstComeFirstServed(t *testing.T) {
	bothKinds(t, lease.Options{Pools: slots(1)}, func(t *testing.T, q *lease.Queue) {
		l := start(t, q, "first", 0).runs()
		var calls []*call
		for i := range 100 {
			calls = append(calls, start(t, q, strconv.Itoa(i), float64(100-i)).waits())
		}
		for _, c := range calls {
			c.waits()
			must(t, l.Release())
			if c.runs().Fence() <= l.Fence() {
				t.Fatalf("fence %d follows %d", c.lease.Fence(), l.Fence())
			}
			l = c.lease
		}
		must(t, l.Err())
		want(t, "lost", isClosed(l.Lost()), false)
	})
}

func TestPoolsDoNotBorrow(t *testing.T) {
	pools := []lease.Pool{{Name: "small", MinCost: 5, Slots: 4}, {Name: "large", MinCost: 30e6, Slots: 2, Weight: 10}}
	bothKinds(t, lease.Options{Memory: 8 << 30, Reserve: 0.2, Pools: pools}, func(t *testing.T, q *lease.Queue) {
		want(t, "pool", start(t, q, "a", 30e6).runs().Pool(), "large")
		want(t, "memory", start(t, q, "b", math.Inf(1)).runs().Memory(), 2_863_311_530)
		start(t, q, "c", 30e6).waits()
		want(t, "pool", start(t, q, "d", 30e6-1).runs().Pool(), "small")
		want(t, "pool below the lowest MinCost", start(t, q, "e", 0).runs().Pool(), "small")
		time.Sleep(time.Second)
		wantStats(t, q, "small: d e |; large: a b | c")
		want(t, "waiter", q.Stats().Pools[1].Waiting[0], lease.Query{ID: "c", Cost: 30e6, Memory: 2_863_311_530, Waited: time.Second})
	})
}

func TestTimeout(t *testing.T) {
	bothKinds(t, lease.Options{Pools: smallAndLarge(1, 1, 1)}, func(t *testing.T, q *lease.Queue) {
		held := start(t, q, "held", 0).runs()
		start(t, q, "held", 10).runs()
		early := start(t, q, "early", 10)
		time.Sleep(time.Minute)
		late := start(t, q, "late", 0)
		time.Sleep(4*time.Minute - 1)
		early.waits()
		time.Sleep(time.Nanosecond)
		early.fails(lease.ErrTimeout)
		timeout, _ := errors.AsType[*lease.TimeoutError](early.err)
		want(t, "error", *timeout, lease.TimeoutError{ID: "early", Pool: "large", Waited: 5 * time.Minute})
		want(t, "message", early.err.Error(), `query "early" timed out after 5m0s in pool "large"`)
		time.Sleep(time.Minute - 1)
		late.waits()
		time.Sleep(time.Nanosecond)
		late.fails(lease.ErrTimeout)

		again := start(t, q, "again", 0)
		time.Sleep(5 * time.Minute)
		again.fails(lease.ErrTimeout)
		must(t, held.Release())
		start(t, q, "next", 0).runs()
		want(t, "timed out", q.Stats().TimedOut, 3)
		want(t, "admitted", q.Stats().Admitted, 3)
	})
}

func TestTheLongestTimeoutDoesNotOverflow(t *testing.T) {
	bothKinds(t, lease.Options{Pools: slots(1), Timeout: math.MaxInt64}, func(t *testing.T, q *lease.Queue) {
		start(t, q, "held", 0).runs()
		time.Sleep(time.Second)
		waiter := start(t, q, "waiter", 0)
		time.Sleep(time.Minute)
		waiter.waits()
	})
}

func TestCancel(t *testing.T) {
	bothKinds(t, lease.Options{Pools: slots(1)}, func(t *testing.T, q *lease.Queue) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := q.Enqueue(ended, "ended", 0)
		wantErr(t, err, context.Canceled)

		held, a, b := start(t, q, "held", 0), start(t, q, "a", 0), start(t, q, "b", 0)
		held.cancel()
		a.cancel()
		a.fails(context.Canceled)
		wantStats(t, q, "p: held | b")
		must(t, held.runs().Release())
		b.runs()
	})
}

func TestASecondReleaseFreesNothing(t *testing.T) {
	bothKinds(t, lease.Options{Memory: 7, Pools: slots(1)}, func(t *testing.T, q *lease.Queue) {
		first := start(t, q, "first", 0).runs()
		must(t, first.Release())
		must(t, first.Release())
		start(t, q, "second", 0).runs()
		start(t, q, "third", 0)
		must(t, first.Release())
		wantStats(t, q, "p: second | third")
		want(t, "memory after release", first.Memory(), 7)
	})
}

func TestASecondReleaseLeavesAWaiterAlone(t *testing.T) {
	bothKinds(t, lease.Options{Pools: smallAndLarge(1, 1, 1)}, func(t *testing.T, q *lease.Queue) {
		first := start(t, q, "first", 0).runs()
		start(t, q, "held", 10).runs()
		must(t, first.Release())
		start(t, q, "waiter", 10)
		must(t, first.Release())
		wantStats(t, q, "small: |; large: held | waiter")
	})
}

func TestMaxWaiters(t *testing.T) {
	bothKinds(t, lease.Options{Pools: smallAndLarge(1, 1, 1), MaxWaiters: 1}, func(t *testing.T, q *lease.Queue) {
		held := start(t, q, "a", 0).runs()
		start(t, q, "b", 0).waits()
		start(t, q, "refused", 0).fails(lease.ErrFull)
		start(t, q, "c", 10).runs()
		must(t, held.Release())
		start(t, q, "d", 0)
		wantStats(t, q, "small: b | d; large: c |")
		want(t, "refused", q.Stats().Refused, 1)
	})
}

func TestNobodyIsAdmittedUntilTheNewShareFits(t *testing.T) {
	bothKinds(t, lease.Options{Memory: 900, Pools: slots(3)}, func(t *testing.T, q *lease.Queue) {
		a, b := start(t, q, "a", 0).runs(), start(t, q, "b", 0).runs()
		must(t, q.SetMemoryPerNode(330))
		want(t, "new share", q.DefaultQueryMemory(0), 110)
		c := start(t, q, "c", 0).waits()
		must(t, a.Release())
		c.waits()
		must(t, q.SetMemoryPerNode(450))
		want(t, "the waiter's share", c.runs().Memory(), 150)
		want(t, "the old share", b.Memory(), 300)
		d := start(t, q, "d", 0).waits()
		must(t, b.Release())
		d.runs()
	})
}

func TestAnOldShareThatIsReleasedAdmitsToEveryPool(t *testing.T) {
	bothKinds(t, lease.Options{Memory: 900, Pools: slots(1)}, func(t *testing.T, q *lease.Queue) {
		all := start(t, q, "all", 0).runs()
		must(t, q.SetPools(smallAndLarge(2, 1, 1)))
		calls := []*call{start(t, q, "a", 0).waits(), start(t, q, "b", 0).waits(), start(t, q, "c", 10).waits()}
		must(t, all.Release())
		for _, c := range calls {
			c.runs()
		}
	})
}

func TestSetPools(t *testing.T) {
	bothKinds(t, lease.Options{Pools: smallAndLarge(1, 1, 1)}, func(t *testing.T, q *lease.Queue) {
		a, b := start(t, q, "a", 0).runs(), start(t, q, "b", 10).runs()
		c := start(t, q, "c", 10)
		time.Sleep(time.Minute)
		d := start(t, q, "d", 0)
		start(t, q, "e", 10)

		must(t, q.SetPools(slots(1)))
		wantStats(t, q, "p: a b | c d e")
		must(t, a.Release())
		wantStats(t, q, "p: b | c d e")
		want(t, "the old lease's pool", b.Pool(), "large")
		time.Sleep(4 * time.Minute)
		c.fails(lease.ErrTimeout)

		must(t, q.SetPools(slots(2)))
		want(t, "the new lease's pool", d.runs().Pool(), "p")
		must(t, q.SetPools(smallAndLarge(1, 1, 1)))
		wantStats(t, q, "small: d |; large: b | e")
	})
}

func TestClose(t *testing.T) {
	bothKinds(t, lease.Options{Pools: slots(1)}, func(t *testing.T, q *lease.Queue) {
		held, waiter := start(t, q, "held", 0).runs(), start(t, q, "waiter", 0)
		must(t, q.Close())
		waiter.fails(segment.ErrClosed)
		must(t, held.Release())
		start(t, q, "late", 0).fails(segment.ErrClosed)
		wantErr(t, q.SetMemoryPerNode(1), segment.ErrClosed)
		wantErr(t, q.SetPools(slots(2)), segment.ErrClosed)
		must(t, q.Close())
		wantStats(t, q, "p: |")
	})
}

func TestDisabled(t *testing.T) {
	bothKinds(t, lease.Options{Disabled: true, Memory: 10, Pools: slots(1), MaxWaiters: 1}, func(t *testing.T, q *lease.Queue) {
		want(t, "Enabled", q.Enabled(), false)
		for _, id := range []string{"a", "b", "c"} {
			want(t, "memory", start(t, q, id, 0).runs().Memory(), 10)
		}
		must(t, start(t, q, "d", 0).runs().Release())
		wantStats(t, q, "p: a b c |")
		must(t, q.Close())
		start(t, q, "late", 0).fails(segment.ErrClosed)
	})
}

func TestALocalLeaseAllocatesNothing(t *testing.T) {
	if testing.CoverMode() != "" {
		t.Skip("the counters keep Enqueue from being inlined")
	}
	q := newQueue(t, lease.Options{})
	want(t, "allocations", testing.AllocsPerRun(100, func() {
		l, err := q.Enqueue(t.Context(), "id", 1)
		must(t, err)
		must(t, l.Release())
	}), 0)
}
