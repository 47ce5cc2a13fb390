package lease_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/shale/shale/lease"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func newQueue(t *testing.T, opts lease.Options) *lease.Queue {
	t.Helper()
	q, err := lease.New(opts)
	must(t, err)
	t.Cleanup(func() {
		if err := q.Close(); !errors.Is(err, lease.ErrUnavailable) {
			must(t, err)
		}
	})
	return q
}

func slots(n int) []lease.Pool { return []lease.Pool{{Name: "p", Slots: n}} }

// smallAndLarge are two pools that part at cost 10.
func smallAndLarge(small, large int, weight float64) []lease.Pool {
	return []lease.Pool{{Name: "large", MinCost: 10, Slots: large, Weight: weight}, {Name: "small", Slots: small}}
}

// A call is an Enqueue in a goroutine of its own.
type call struct {
	t      *testing.T
	id     string
	cancel context.CancelFunc
	done   chan struct{}
	lease  *lease.Lease
	err    error
}

// start returns when the call has ended, or waits.
func start(t *testing.T, q *lease.Queue, id string, cost float64) *call {
	ctx, cancel := context.WithCancel(t.Context())
	c := &call{t: t, id: id, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.lease, c.err = q.Enqueue(ctx, id, cost)
	}()
	synctest.Wait()
	return c
}

func (c *call) ended() bool {
	synctest.Wait()
	return isClosed(c.done)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (c *call) waits() *call {
	c.t.Helper()
	if c.ended() {
		c.t.Fatalf("%s does not wait: error %v", c.id, c.err)
	}
	return c
}

func (c *call) fails(want error) {
	c.t.Helper()
	if !c.ended() {
		c.t.Fatalf("%s still waits", c.id)
	}
	wantErr(c.t, c.err, want)
}

func (c *call) runs() *lease.Lease {
	c.t.Helper()
	c.fails(nil)
	return c.lease
}

// wantStats compares who runs and waits, written as "pool: running | waiting; ...".
// A star marks a query of another queue.
func wantStats(t *testing.T, q *lease.Queue, expected string) {
	t.Helper()
	synctest.Wait()
	ids := func(queries []lease.Query) (s string) {
		for _, u := range queries {
			s += " " + u.ID
			if u.Remote {
				s += "*"
			}
		}
		return s
	}
	var pools []string
	for _, p := range q.Stats().Pools {
		pools = append(pools, p.Name+":"+ids(p.Running)+" |"+ids(p.Waiting))
	}
	want(t, "stats", strings.Join(pools, "; "), expected)
}
