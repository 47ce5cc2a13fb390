package lease_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/ttl"
)

// A longLine is a query of the queue last, behind 100 of the queue first.
type longLine struct {
	first, last         *lease.Queue
	firstLink, lastLink *link
	ahead               []*call
	waiter              *call
}

// stir makes an event, which is when a queue may begin to doze.
func (l *longLine) stir(t *testing.T) {
	_, err := l.lastLink.Backend.Apply(t.Context(), ttl.Txn{Then: []ttl.Write{{Key: "/shale/lease/default/news"}}})
	must(t, err)
	synctest.Wait()
}

// onLongLine runs a test once the queue last has stopped following the keys.
func onLongLine(t *testing.T, slots int, test func(*testing.T, *longLine)) {
	synctest.Test(t, func(t *testing.T) {
		var l longLine
		store, opts := newStore(t), lease.Options{Pools: smallAndLarge(slots, 1, 1)}
		l.first, l.firstLink = join(t, store, opts)
		l.last, l.lastLink = join(t, store, opts)
		other, _ := join(t, store, opts)
		for i := range 100 {
			l.ahead = append(l.ahead, start(t, l.first, strconv.Itoa(i), 0))
		}
		l.waiter = start(t, l.last, "waiter", 0)
		must(t, start(t, other, "", 10).runs().Release())
		before := l.lastLink.events.Load()
		must(t, start(t, other, "", 10).runs().Release())
		must(t, other.Close())
		synctest.Wait()
		want(t, "events heard far back", l.lastLink.events.Load()-before, 0)
		test(t, &l)
	})
}

func TestAQueueFarBackRunsAtOnceWhenItsTurnComes(t *testing.T) {
	const slots = 3
	// Whichever two never end, they do not hide the others from it.
	for _, kept := range [][2]int{{0, 1}, {93, 94}, {93, 95}, {94, 95}, {98, 99}} {
		onLongLine(t, slots, func(t *testing.T, l *longLine) {
			for i, c := range l.ahead {
				if i != kept[0] && i != kept[1] {
					l.waiter.waits()
					must(t, c.runs().Release())
				}
			}
			l.waiter.runs()
		})
	}
}

func TestAQueueFarBackSeesThoseAheadDie(t *testing.T) {
	onLongLine(t, 1, func(t *testing.T, l *longLine) {
		l.firstLink.set(cut)
		time.Sleep(life - time.Millisecond)
		for range 50 { // Enough for a new doze, which outlasts the TTL.
			l.stir(t)
		}
		l.waiter.waits()
		time.Sleep(time.Millisecond)
		l.waiter.runs()
	})
}

func TestAQueueFarBackSeesOtherRoom(t *testing.T) {
	onLongLine(t, 1, func(t *testing.T, l *longLine) {
		start(t, l.last, "in another pool", 10).runs()
	})
	onLongLine(t, 1, func(t *testing.T, l *longLine) {
		must(t, l.last.SetPools(smallAndLarge(200, 1, 1)))
		l.stir(t)
		must(t, l.first.SetPools(smallAndLarge(200, 1, 1)))
		time.Sleep(life / 4)
		l.waiter.runs()
	})
}

func TestAQueueFarBackInALineThatStandsStillDoesNotPoll(t *testing.T) {
	onLongLine(t, 1, func(t *testing.T, l *longLine) {
		time.Sleep(life / 4)
		synctest.Wait()
		before := l.lastLink.count(0)
		for range 10 {
			l.stir(t)
			time.Sleep(life / 4)
		}
		synctest.Wait()
		want(t, "requests, which are the renewals", l.lastLink.count(0)-before, 10)
	})
}
