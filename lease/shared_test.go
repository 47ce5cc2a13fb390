package lease_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// life is the default TTL.
const life = 10 * time.Second

func newStore(t *testing.T) *ttl.Store {
	s, err := ttl.Open(t.TempDir(), ttl.Options{Storage: segment.Options{Sync: segment.SyncNever}})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func keys(t *testing.T, b ttl.Backend) []ttl.Entry {
	synctest.Wait()
	snapshot, err := b.Read(t.Context(), ttl.Query{Prefix: true})
	must(t, err)
	return snapshot.Entries
}

func remove(t *testing.T, b ttl.Backend, key string) {
	_, err := b.Apply(t.Context(), ttl.Txn{Then: []ttl.Write{{Do: ttl.Remove, Key: key}}})
	must(t, err)
	synctest.Wait()
}

// A fault is the state of a link.
type fault int

const (
	sound     fault = iota
	cut             // calls and streams fail
	silent          // calls hang, and events are held back
	noAnswers       // writes are made, and then reported to have failed
	noEvents        // events are held back
	lagged          // a stream ends at its next event
	slow            // each call takes a second
	faults
)

var errCut = errors.New("the link is cut")

// A link stands between a queue and its backend.
type link struct {
	ttl.Backend
	mu      sync.Mutex
	fault   fault
	changed chan struct{}
	calls   int
	events  atomic.Int64
}

// join returns a queue that reaches the backend through a link of its own.
func join(t *testing.T, b ttl.Backend, opts lease.Options) (*lease.Queue, *link) {
	l := &link{Backend: b, changed: make(chan struct{})}
	opts.Backend, opts.Logger = l, slog.New(slog.DiscardHandler)
	return newQueue(t, opts), l
}

func (l *link) set(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = f
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *link) count(n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls += n
	return l.calls
}

// pass waits while the link is silent or has the other fault, and returns the one that it has then.
func (l *link) pass(ctx context.Context, other fault) (fault, error) {
	for {
		l.mu.Lock()
		f, changed := l.fault, l.changed
		l.mu.Unlock()
		if f == cut {
			return f, errCut
		}
		if f != silent && f != other {
			return f, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return f, ctx.Err()
		}
	}
}

func (l *link) call(ctx context.Context, do func() error) error {
	l.count(1)
	f, err := l.pass(ctx, silent)
	if err != nil {
		return err
	}
	err = do()
	if f == slow {
		time.Sleep(time.Second)
	}
	if f == noAnswers {
		return errCut
	}
	return err
}

func (l *link) Apply(ctx context.Context, txn ttl.Txn) (revision uint64, err error) {
	err = l.call(ctx, func() (err error) {
		revision, err = l.Backend.Apply(ctx, txn)
		return err
	})
	return revision, err
}

func (l *link) Renew(ctx context.Context, key string) error {
	return l.call(ctx, func() error { return l.Backend.Renew(ctx, key) })
}

func (l *link) Observe(ctx context.Context, q ttl.Query) (ttl.Snapshot, ttl.Stream, error) {
	if err := l.call(ctx, func() error { return nil }); err != nil {
		return ttl.Snapshot{}, nil, err
	}
	snapshot, events, err := l.Backend.Observe(ctx, q)
	return snapshot, linkedStream{events, l}, err
}

type linkedStream struct {
	ttl.Stream
	link *link
}

func (s linkedStream) Next(ctx context.Context) (ttl.Event, error) {
	e, err := s.Stream.Next(ctx)
	if err != nil {
		return e, err
	}
	s.link.events.Add(1)
	f, err := s.link.pass(ctx, noEvents)
	if f == lagged {
		err = ttl.ErrLagged
	}
	return e, err
}

// onTwoQueues runs a test on fake time, on two queues that share one slot.
func onTwoQueues(t *testing.T, test func(t *testing.T, store *ttl.Store, x, y *lease.Queue, xLink *link)) {
	synctest.Test(t, func(t *testing.T) {
		store, opts := newStore(t), lease.Options{Memory: 100, Pools: slots(1)}
		x, xLink := join(t, store, opts)
		y, _ := join(t, store, opts)
		test(t, store, x, y, xLink)
	})
}

func TestQueuesShareTheirSlotsInOrder(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, y *lease.Queue, _ *link) {
		calls := []*call{start(t, x, "a", 0), start(t, y, "b", 0), start(t, x, "c", 0), start(t, y, "d", 0)}
		time.Sleep(10 * life)
		wantStats(t, x, "p: a | b* c d*")
		wantStats(t, y, "p: a* | b c* d")
		for _, c := range calls {
			must(t, c.runs().Err())
			want(t, "running", len(x.Stats().Pools[0].Running), 1)
			must(t, c.lease.Release())
		}
		must(t, errors.Join(x.Close(), y.Close()))
		want(t, "keys left", len(keys(t, store)), 0)
	})
}

func TestNamesAndStrangeKeysStayApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		must(t, store.Set("/shale/lease/a/not/1", nil, 0))
		must(t, store.Set("/shale/lease/a/"+strings.Repeat("c", 26)+"/ours", nil, 0))
		for _, name := range []string{"a", "a/" + strings.Repeat("b", 26), "ab"} {
			q, _ := join(t, store, lease.Options{Name: name, Pools: slots(1)})
			start(t, q, "\xff\"\n", 0).runs()
			start(t, q, strings.Repeat("x", 1025), 0).fails(segment.ErrTooLarge)
		}
		want(t, "keys", len(keys(t, store)), 8)
	})
}

func TestATicketThatCannotBeReadStillTakesASlot(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, _ *lease.Queue, _ *link) {
		member := "/shale/lease/default/" + strings.Repeat("m", 26)
		must(t, store.Set(member, []byte("{"), life))
		must(t, store.Set(member+"/1", []byte("{"), 0))
		waiter := start(t, x, "waiter", 0).waits()
		time.Sleep(life)
		waiter.runs()
	})
}

func TestAReleaseCostsTheWaitersNoRequest(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, y *lease.Queue, xLink *link) {
		held := start(t, y, "held", 0).runs()
		a, b := start(t, x, "a", 0), start(t, x, "b", 0)
		before := xLink.count(0)
		must(t, held.Release())
		a.runs()
		b.waits()
		want(t, "requests", xLink.count(0), before)
	})
}

func TestAHolderThatIsCutOffLearnsItFirst(t *testing.T) {
	for _, f := range []fault{cut, silent} {
		onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, y *lease.Queue, xLink *link) {
			held, other, own := start(t, x, "held", 0).runs(), start(t, y, "other", 0), start(t, x, "own", 0)
			xLink.set(f)
			time.Sleep(life*3/4 - 1)
			must(t, held.Err())
			time.Sleep(time.Nanosecond)
			other.waits()
			want(t, "lost", isClosed(held.Lost()), true)
			wantErr(t, held.Err(), lease.ErrLost)
			time.Sleep(life/4 - 1)
			other.waits()
			time.Sleep(time.Nanosecond)
			if other.runs().Fence() <= held.Fence() {
				t.Fatal("the fence did not rise")
			}
			want(t, "keys beside the dead member's", len(keys(t, store)), 2)

			wantErr(t, held.Release(), lease.ErrUnavailable)
			own.waits()
			xLink.set(sound)
			time.Sleep(life)
			wantStats(t, x, "p: other* | own")
			must(t, other.lease.Release())
			must(t, own.runs().Err())
		})
	}
}

func TestTheDeadlineCountsFromWhenTheRenewalBegan(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, _ *lease.Queue, xLink *link) {
		held := start(t, x, "held", 0).runs()
		xLink.set(slow)
		time.Sleep(life/4 + 1)
		xLink.set(cut)
		time.Sleep(life*3/4 - 2)
		must(t, held.Err())
		time.Sleep(time.Nanosecond)
		wantErr(t, held.Err(), lease.ErrLost)
	})
}

func TestALapseThatEndsInTimeKeepsEveryPlace(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, y *lease.Queue, xLink *link) {
		held, own := start(t, x, "held", 0).runs(), start(t, x, "own", 0)
		start(t, y, "other", 0)
		xLink.set(cut)
		<-held.Lost()
		xLink.set(sound)
		time.Sleep(2 * life)
		wantStats(t, y, "p: held* | own* other")
		wantErr(t, held.Err(), lease.ErrLost)
		must(t, held.Release())
		must(t, own.runs().Err())
	})
}

func TestAQueueThatHasLapsedAdmitsNobody(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, y *lease.Queue, xLink *link) {
		held, own := start(t, x, "held", 0).runs(), start(t, x, "own", 0)
		other := start(t, y, "other", 0)
		xLink.set(cut)
		time.Sleep(life)
		other.runs()
		wantErr(t, held.Release(), lease.ErrUnavailable)
		own.waits()
	})
}

func TestAWriteThatLandsLateLeaksNoSlot(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, y *lease.Queue, _ *link) {
		held := start(t, x, "held", 0).runs()
		ticket := keys(t, store)[2]
		must(t, held.Release())
		must(t, store.Set(ticket.Key, ticket.Value, 0))
		start(t, y, "next", 0).runs()
	})
}

func TestAWriteWithoutAnAnswerLeaksNoSlot(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, y *lease.Queue, xLink *link) {
		xLink.set(noAnswers)
		a := start(t, x, "a", 0).waits()
		xLink.set(sound)
		time.Sleep(time.Second)
		wantStats(t, y, "p: a* |")

		xLink.set(cut)
		wantErr(t, a.runs().Release(), lease.ErrUnavailable)
		b := start(t, y, "b", 0).waits()
		xLink.set(sound)
		time.Sleep(time.Second)
		must(t, b.runs().Release())
		want(t, "keys", len(keys(t, store)), 2)
	})
}

func TestNobodyRunsOnOldNews(t *testing.T) {
	for _, f := range []fault{noEvents, lagged} {
		onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, y *lease.Queue, xLink *link) {
			xLink.set(f)
			held := start(t, y, "held", 0).runs()
			waiter := start(t, x, "waiter", 0).waits()
			must(t, held.Release())
			if f == noEvents {
				xLink.set(sound)
			}
			waiter.runs()
		})
	}
}

func TestKeysRemovedByHand(t *testing.T) {
	for _, f := range []fault{sound, lagged} {
		for victim, name := range map[int]string{0: "member", 2: "held"} {
			t.Run(name+strconv.Itoa(int(f)), func(t *testing.T) {
				onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, y *lease.Queue, xLink *link) {
					held, a := start(t, x, "held", 0).runs(), start(t, x, "a", 0)
					start(t, x, "b", 0)
					xLink.set(f)
					remove(t, store, keys(t, store)[3].Key)
					wantStats(t, y, "p: held* | a* b*")
					remove(t, store, keys(t, store)[victim].Key)
					wantErr(t, held.Err(), lease.ErrLost)
					must(t, held.Release())
					a.runs()
					wantStats(t, y, "p: a* | b*")
				})
			})
		}
	}
}

func TestAnOutageIsNoTimeout(t *testing.T) {
	for _, f := range []fault{cut, silent} {
		onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, _ *lease.Queue, xLink *link) {
			xLink.set(f)
			waiter := start(t, x, "waiter", 0)
			time.Sleep(5 * time.Minute)
			waiter.fails(lease.ErrUnavailable)
			want(t, "matches a timeout", errors.Is(waiter.err, lease.ErrTimeout) || errors.Is(waiter.err, context.DeadlineExceeded), false)
			if _, err := lease.New(lease.Options{Backend: xLink}); err == nil {
				t.Fatal("New reached the backend")
			}
		})
	}
}

func TestAClosedBackendEndsTheQueue(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, _ *lease.Queue, _ *link) {
		held, waiter := start(t, x, "held", 0).runs(), start(t, x, "waiter", 0)
		must(t, store.Close())
		waiter.fails(segment.ErrClosed)
		wantErr(t, held.Err(), lease.ErrLost)
		start(t, x, "late", 0).fails(segment.ErrClosed)
		must(t, held.Release())
	})
}

func TestCloseKeepsAHeldSlotUntilItsReleaseOrItsTTL(t *testing.T) {
	for _, released := range []bool{true, false} {
		onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, y *lease.Queue, _ *link) {
			held := start(t, x, "held", 0).runs()
			start(t, x, "own", 0)
			other := start(t, y, "other", 0)
			must(t, x.Close())
			want(t, "lost", isClosed(held.Lost()), true)
			wantStats(t, y, "p: held* | other")
			if released {
				must(t, held.Release())
			} else {
				time.Sleep(life)
			}
			other.runs()
			want(t, "keys", len(keys(t, store)), 2)
		})
	}
}

func TestTheFewestSlotsHold(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, y *lease.Queue, _ *link) {
		must(t, x.SetPools(slots(3)))
		for _, id := range []string{"a", "b", "c"} {
			start(t, x, id, 0)
		}
		wantStats(t, x, "p: a | b c")
		must(t, y.SetPools(slots(2)))
		wantStats(t, x, "p: a b | c")
		want(t, "slots", x.Stats().Pools[0].Slots, 2)
		must(t, y.Close())
		wantStats(t, x, "p: a b c |")
	})
}

func TestTheOldSharesOfOtherQueuesCount(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, _ *ttl.Store, x, y *lease.Queue, _ *link) {
		held := start(t, y, "held", 0).runs()
		must(t, errors.Join(x.SetPools(smallAndLarge(2, 1, 2)), y.SetPools(smallAndLarge(2, 1, 2))))
		small, large := start(t, x, "small", 0).waits(), start(t, x, "large", 10).waits()
		must(t, held.Release())
		want(t, "memory", small.runs().Memory()+large.runs().Memory(), 75)
	})
}

func TestThoseWhoAwaitOnlyTheBackendAreNoWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, link := join(t, newStore(t), lease.Options{Pools: slots(3), MaxWaiters: 1})
		link.set(slow)
		for _, id := range []string{"a", "b", "c", "d"} {
			start(t, q, id, 0).waits()
		}
		start(t, q, "e", 0).fails(lease.ErrFull)
		time.Sleep(2 * time.Second)
		wantStats(t, q, "p: a b c | d")
		link.set(sound)
	})
}

func TestACrowdSharesItsWrites(t *testing.T) {
	onTwoQueues(t, func(t *testing.T, store *ttl.Store, x, _ *lease.Queue, xLink *link) {
		xLink.set(silent)
		var calls []*call
		for i := range 640 {
			calls = append(calls, start(t, x, strconv.Itoa(i), 0))
		}
		before := xLink.count(0)
		xLink.set(sound)
		want(t, "keys", len(keys(t, store)), 2+640)
		want(t, "requests", xLink.count(0)-before, 10)
		for _, c := range calls {
			must(t, c.runs().Release())
		}
	})
}
