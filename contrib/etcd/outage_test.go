package etcd_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/ttl"
)

type admission struct {
	*lease.Lease
	err error
	at  time.Time
}

// enqueue starts a query, and returns once it waits.
func enqueue(t *testing.T, q *lease.Queue, id string) <-chan admission {
	t.Helper()
	result := make(chan admission, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	go func() {
		l, err := q.Enqueue(ctx, id, 0)
		result <- admission{l, err, time.Now()}
	}()
	awaitWaiter(t, q, id)
	return result
}

func awaitWaiter(t *testing.T, q *lease.Queue, id string) {
	t.Helper()
	eventually(t, id+" waits", func() bool {
		return slices.ContainsFunc(q.Stats().Pools[0].Waiting, func(w lease.Query) bool { return w.ID == id })
	})
}

func TestACompactedWatchSaysSoAndStrandsNoWaiter(t *testing.T) {
	t.Parallel()
	s := ownServer(t, 0)
	link, client := newLink(t, s), newClient(t, s.address())
	direct, linked := newBackend(t, client, ""), newBackend(t, newClient(t, link.address()), "")
	events := observe(t, linked, "a")

	holder := newQueue(t, s.address(), "", 1)
	held, err := holder.Enqueue(patient(t), "held", 0)
	must(t, err)
	opts := queueOptions(linked, 1)
	opts.TTL = time.Hour // so that only the watch can bring the news
	q, err := lease.New(opts)
	must(t, err)
	defer q.Close()
	waiter := enqueue(t, q, "waiter")
	awaitWaiter(t, holder, "waiter")

	link.cut()
	must(t, held.Release())
	apply(t, direct, put("a", 0, 0))
	_, err = client.Compact(patient(t), int64(apply(t, direct, put("a", 0, 0))), clientv3.WithCompactPhysical())
	must(t, err)
	link.mend()

	_, err = events.Next(patient(t))
	wantErr(t, "the watch", err, ttl.ErrLagged)
	must(t, (<-waiter).err)
}

func TestARestartLosesNoEventAndStrandsNoWaiter(t *testing.T) {
	t.Parallel()
	s := ownServer(t, 0)
	link := newLink(t, s)
	b := newBackend(t, newClient(t, link.address()), "")
	events := observe(t, b, "n")
	node, err := ttl.StartNode(b, "/node", []byte("data"), ttl.NodeOptions{TTL: life})
	must(t, err)
	defer node.Close()
	must(t, node.WaitCreated(patient(t)))

	holder, other := newQueue(t, link.address(), "", 1), newQueue(t, link.address(), "", 1)
	held, err := holder.Enqueue(patient(t), "held", 0)
	must(t, err)
	first := enqueue(t, other, "first")
	awaitWaiter(t, holder, "first")

	link.cut()
	s.stop()
	second := enqueue(t, other, "second")
	must(t, s.start())
	direct := newBackend(t, newClient(t, s.address()), "")
	for i := range 3 {
		apply(t, direct, put("n"+strconv.Itoa(i), 0, 0))
	}
	link.mend()

	for i := range 3 {
		e, err := events.Next(patient(t))
		if err != nil || e.Key != "n"+strconv.Itoa(i) {
			t.Fatalf("event %d: got %+v and error %v", i, e, err)
		}
	}
	fence := held.Fence()
	_ = held.Release() // If it cannot be done yet, it is done later.
	for _, waiter := range []<-chan admission{first, second} {
		a := <-waiter
		must(t, a.err)
		if a.Fence() <= fence {
			t.Fatalf("fence %d follows %d", a.Fence(), fence)
		}
		fence = a.Fence()
		must(t, a.Release())
	}
	eventually(t, "the node is kept again", func() bool {
		_, err := node.Health()
		return err == nil && len(read(t, direct, "/node")) == 2
	})
}

func TestAMemberThatIsCutOffFromItsCluster(t *testing.T) {
	t.Parallel()
	servers := ownCluster(t)
	// The leader is the hard case, as it can answer a renewal without asking the others.
	var minority, majority *server
	for _, s := range servers {
		if s.etcd.Server.Leader() == s.etcd.Server.MemberID() {
			minority = s
		} else {
			majority = s
		}
	}
	b := newBackend(t, newClient(t, minority.address()), "")
	events := observe(t, b, "a")
	holder, other := newQueue(t, minority.address(), "", 1), newQueue(t, majority.address(), "", 1)
	held, err := holder.Enqueue(patient(t), "held", 0)
	must(t, err)
	waiter := enqueue(t, other, "waiter")
	awaitWaiter(t, holder, "waiter")
	stranded := enqueue(t, holder, "stranded")

	for _, s := range servers {
		if s != minority {
			minority.etcd.Server.CutPeer(s.etcd.Server.MemberID())
			s.etcd.Server.CutPeer(minority.etcd.Server.MemberID())
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := b.Apply(ctx, ttl.Txn{If: []ttl.Cond{{Key: "a", Is: ttl.Absent}}}); err == nil {
		t.Fatal("the minority vouched for a condition")
	}
	a := <-waiter
	must(t, a.err)
	wantErr(t, "the holder", held.Err(), lease.ErrLost)
	_, err = events.Next(patient(t))
	wantErr(t, "the watch", err, rpctypes.ErrNoLeader)
	wantErr(t, "Release", held.Release(), lease.ErrUnavailable)

	for _, s := range servers {
		if s != minority {
			minority.etcd.Server.MendPeer(s.etcd.Server.MemberID())
			s.etcd.Server.MendPeer(minority.etcd.Server.MemberID())
		}
	}
	awaitWaiter(t, other, "stranded")
	if len(stranded) > 0 {
		t.Fatal("a query in the minority did not wait for the majority's slot")
	}
	must(t, a.Release())
	must(t, (<-stranded).err)
}
