package lease_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/segment"
)

var seeds = flag.Int("seeds", 10, "how many seeds each storm runs")

const stormMemory, stormSlots = 1200, 3

// A ledger checks each admission against the leases that are held, and not known to be lost.
type ledger struct {
	t      *testing.T
	mu     sync.Mutex
	held   map[*lease.Lease]bool
	fences map[uint64]bool
}

func (g *ledger) hold(l *lease.Lease) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held[l] = true
	running, memory := 0, int64(0)
	for other := range g.held {
		if !isClosed(other.Lost()) {
			memory += other.Memory()
			if other.Pool() == l.Pool() {
				running++
			}
		}
	}
	if running > stormSlots || memory > stormMemory || g.fences[l.Fence()] {
		g.t.Errorf("%d run in pool %s, %d bytes are in use, and fence %d was used before: %v", running, l.Pool(), memory, l.Fence(), g.fences[l.Fence()])
	}
	g.fences[l.Fence()] = true
}

func (g *ledger) drop(l *lease.Lease) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.held, l)
}

// storm runs queries on the queues, while their pools change and upset is called. Everything takes
// whole seconds, so that cancels, timeouts, releases and upsets fall on the same instant, and race.
func storm(t *testing.T, seed uint64, queues []*lease.Queue, upset func(*rand.Rand)) {
	g := &ledger{t: t, held: map[*lease.Lease]bool{}, fences: map[uint64]bool{}}
	allowed := func(err error, others ...error) {
		for _, other := range others {
			if errors.Is(err, other) {
				return
			}
		}
		if err != nil {
			t.Error(err)
		}
	}
	var wg sync.WaitGroup
	for worker := range max(18, len(queues)) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, uint64(worker)))
			seconds := func(n int) time.Duration { return time.Duration(rng.IntN(n)) * time.Second }
			for range 540 / max(18, len(queues)) {
				ctx, cancel := context.WithTimeout(t.Context(), seconds(12))
				l, err := queues[worker%len(queues)].Enqueue(ctx, "", float64(rng.IntN(20)))
				cancel()
				allowed(err, context.DeadlineExceeded, lease.ErrTimeout, lease.ErrUnavailable, segment.ErrClosed)
				if err != nil {
					continue
				}
				g.hold(l)
				time.Sleep(seconds(4))
				g.drop(l)
				wg.Go(func() { allowed(l.Release(), lease.ErrUnavailable) })
				allowed(l.Release(), lease.ErrUnavailable)
			}
		})
	}
	rng := rand.New(rand.NewPCG(seed, 99))
	for range 20 {
		time.Sleep(time.Duration(rng.IntN(12)) * time.Second)
		pools := smallAndLarge(1+rng.IntN(stormSlots), 1+rng.IntN(stormSlots), float64(1+rng.IntN(4)))
		allowed(queues[rng.IntN(len(queues))].SetPools(pools), segment.ErrClosed)
		upset(rng)
	}
	wg.Wait()
	if len(g.fences) == 0 {
		t.Error("nobody was admitted")
	}
}

// wantEverySlot checks that no slot and no memory was lost or gained.
func wantEverySlot(t *testing.T, q *lease.Queue) {
	must(t, q.SetPools(smallAndLarge(1, 1, 1)))
	wantStats(t, q, "small: |; large: |")
	for i, id := range []string{"a", "b", "c", "d"} {
		start(t, q, id, float64(i%2*10))
	}
	wantStats(t, q, "small: a | c; large: b | d")
}

func eachSeed(t *testing.T, seeds int, test func(*testing.T, uint64, lease.Options)) {
	for seed := range seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, uint64(seed), lease.Options{Memory: stormMemory, Pools: smallAndLarge(2, 2, 2), Timeout: 6 * time.Second})
			})
		})
	}
}

func TestStormOnALocalQueue(t *testing.T) {
	eachSeed(t, *seeds, func(t *testing.T, seed uint64, opts lease.Options) {
		q := newQueue(t, opts)
		storm(t, seed, []*lease.Queue{q}, func(*rand.Rand) {})
		wantEverySlot(t, q)
	})
}

func TestStormOnSharedQueues(t *testing.T) { stormShared(t, 3, *seeds) }

// With so many, those far back doze.
func TestStormOnManySharedQueues(t *testing.T) { stormShared(t, 70, *seeds/5) }

func stormShared(t *testing.T, members, seeds int) {
	eachSeed(t, seeds, func(t *testing.T, seed uint64, opts lease.Options) {
		store := newStore(t)
		queues, links := make([]*lease.Queue, members), make([]*link, members)
		for i := range queues {
			queues[i], links[i] = join(t, store, opts)
		}
		storm(t, seed, queues, func(rng *rand.Rand) {
			links[rng.IntN(len(links))].set(sound)
			links[rng.IntN(len(links))].set(fault(rng.IntN(int(faults))))
		})
		for _, l := range links {
			l.set(sound)
		}
		time.Sleep(2 * life)
		want(t, "keys", len(keys(t, store)), len(queues))
		wantEverySlot(t, queues[0])
	})
}

func TestStormWithClose(t *testing.T) {
	eachSeed(t, *seeds, func(t *testing.T, seed uint64, opts lease.Options) {
		store := newStore(t)
		x, _ := join(t, store, opts)
		y, _ := join(t, store, opts)
		for _, queues := range [][]*lease.Queue{{newQueue(t, opts)}, {x, y}} {
			time.AfterFunc(time.Duration(5+seed%40)*time.Second, func() {
				if err := queues[0].Close(); err != nil {
					t.Error(err)
				}
			})
			storm(t, seed, queues, func(*rand.Rand) {})
			wantStats(t, queues[0], "small: |; large: |")
		}
		want(t, "keys", len(keys(t, store)), 1)
		wantEverySlot(t, y)
	})
}
