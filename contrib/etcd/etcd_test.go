package etcd_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shale/shale/contrib/etcd"
	"github.com/shale/shale/lease"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/ttl/ttltest"
)

func TestBackendSuite(t *testing.T) {
	t.Parallel()
	client := newClient(t, common.address())
	ttltest.Run(t, ttltest.Config{
		New:   func(t *testing.T) ttl.Backend { return newBackend(t, client, newPrefix()) },
		TTL:   life,
		Slack: life,
	})
}

func apply(t *testing.T, b *etcd.Backend, writes ...ttl.Write) uint64 {
	t.Helper()
	revision, err := b.Apply(patient(t), ttl.Txn{Then: writes})
	must(t, err)
	return revision
}

func put(key string, size int, life time.Duration) ttl.Write {
	return ttl.Write{Key: key, Value: make([]byte, size), TTL: life}
}

func puts(n int) (writes []ttl.Write) {
	for i := range n {
		writes = append(writes, put(strconv.Itoa(i), 0, 0))
	}
	return writes
}

func read(t *testing.T, b *etcd.Backend, prefix string) []ttl.Entry {
	t.Helper()
	snapshot, err := b.Read(patient(t), ttl.Query{Key: prefix, Prefix: true})
	must(t, err)
	return snapshot.Entries
}

func observe(t *testing.T, b *etcd.Backend, prefix string) ttl.Stream {
	t.Helper()
	_, events, err := b.Observe(patient(t), ttl.Query{Key: prefix, Prefix: true})
	must(t, err)
	t.Cleanup(func() { must(t, events.Close()) })
	return events
}

func TestWhatEtcdCannotDoIsRefusedByName(t *testing.T) {
	t.Parallel()
	b, err := etcd.New(newClient(t, common.address()), etcd.Options{Prefix: newPrefix(), MaxTxnOps: 200})
	must(t, err)
	for _, c := range []struct {
		writes []ttl.Write
		want   error
		names  string
	}{
		{[]ttl.Write{put("a", 0, 2500*time.Millisecond)}, ttl.ErrInvalid, "whole seconds"},
		{[]ttl.Write{put("a", 0, time.Second)}, ttl.ErrInvalid, "minimum, 2s"},
		{[]ttl.Write{{Do: ttl.PutContainer, Key: "a"}}, ttl.ErrInvalid, "containers"},
		{puts(201), segment.ErrTooLarge, "MaxTxnOps"},
		{puts(129), segment.ErrTooLarge, "too many operations"},
		{[]ttl.Write{put("a", 1600<<10, 0)}, segment.ErrTooLarge, "request is too large"},
		{[]ttl.Write{put("a", 3<<20, 0)}, segment.ErrTooLarge, "larger than max"},
	} {
		_, err := b.Apply(patient(t), ttl.Txn{Then: c.writes})
		if !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.names) {
			t.Errorf("got %v, want %v that names %q", err, c.want, c.names)
		}
	}
	if n := len(read(t, b, "")); n != 0 {
		t.Errorf("the refused calls wrote %d keys", n)
	}
	apply(t, b, puts(128)...)

	opts := queueOptions(b, 1)
	opts.TTL = 1500 * time.Millisecond
	_, err = lease.New(opts)
	wantErr(t, "a queue with such a TTL", err, ttl.ErrInvalid)
	_, err = etcd.New(nil, etcd.Options{})
	wantErr(t, "no client", err, ttl.ErrInvalid)
}

func TestNoLeaseOutlivesItsKey(t *testing.T) {
	t.Parallel()
	client := newClient(t, ownServer(t, 0).address())
	b := newBackend(t, client, "")
	wantLeases := func(after string, want int) {
		t.Helper()
		resp, err := client.Leases(patient(t))
		must(t, err)
		if len(resp.Leases) != want {
			t.Fatalf("after %s there are %d leases, want %d", after, len(resp.Leases), want)
		}
	}
	a := put("a", 0, time.Hour)
	apply(t, b, a)
	apply(t, b, a)
	apply(t, b, ttl.Write{Do: ttl.Replace, Key: "a"})
	wantLeases("three writes of a key", 1)
	for _, txn := range []ttl.Txn{
		{If: []ttl.Cond{{Key: "a", Is: ttl.Absent}}, Then: []ttl.Write{a}},
		{Then: []ttl.Write{a, {Do: ttl.Replace, Key: "absent"}}},
		{Then: []ttl.Write{a, put("b", 0, time.Second)}},
		{Then: []ttl.Write{a, put("b", 3<<20, 0)}},
	} {
		_, err := b.Apply(patient(t), txn)
		if err == nil {
			t.Fatal("a Txn that must fail did not")
		}
		wantLeases(err.Error(), 1)
	}
	apply(t, b, put("a", 0, 0), put("b", 0, time.Hour))
	apply(t, b, ttl.Write{Do: ttl.Remove, Key: "b"})
	wantLeases("a write without a ttl and a removal", 0)

	foreign, err := client.Grant(patient(t), 3600)
	must(t, err)
	for _, key := range []string{"a", "foreign"} {
		_, err := client.Put(patient(t), key, "", clientv3.WithLease(foreign.ID))
		must(t, err)
	}
	apply(t, b, ttl.Write{Do: ttl.Remove, Key: "a"})
	if entries := read(t, b, ""); len(entries) != 1 {
		t.Fatalf("got %v, want the key that shared its lease with the removed one", entries)
	}
}

func TestRenewFindsAKeyThatIsBeingWrittenAgain(t *testing.T) {
	t.Parallel()
	b := newBackend(t, newClient(t, common.address()), newPrefix())
	apply(t, b, put("a", 0, time.Hour))
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		for ctx.Err() == nil {
			if err := b.Renew(t.Context(), "a"); err != nil {
				t.Error(err)
			}
		}
	})
	for range 30 {
		apply(t, b, put("a", 0, time.Hour))
	}
}

func TestASlowReaderIsToldThatItLagged(t *testing.T) {
	t.Parallel()
	b := newBackend(t, newClient(t, common.address()), newPrefix())
	slow, fast := observe(t, b, ""), observe(t, b, "")
	const writes = 22
	for range writes {
		apply(t, b, put("a", 1<<20, 0))
		_, err := fast.Next(patient(t))
		must(t, err)
	}
	for range writes {
		if _, err := slow.Next(patient(t)); err != nil {
			wantErr(t, "the slow reader", err, ttl.ErrLagged)
			return
		}
	}
	t.Fatal("all events were held for the slow reader")
}

func TestAClosedClientEndsEverything(t *testing.T) {
	t.Parallel()
	client := newClient(t, common.address())
	b := newBackend(t, client, newPrefix())
	events := observe(t, b, "")
	q, err := lease.New(queueOptions(b, 1))
	must(t, err)
	held, err := q.Enqueue(patient(t), "held", 0)
	must(t, err)
	waiter := enqueue(t, q, "waiter")

	must(t, client.Close())
	wantErr(t, "the waiter", (<-waiter).err, segment.ErrClosed)
	wantErr(t, "the holder", held.Err(), lease.ErrLost)
	must(t, q.Close())
	for err == nil {
		_, err = events.Next(patient(t))
	}
	wantErr(t, "Next", err, segment.ErrClosed)
	_, err = b.Apply(patient(t), ttl.Txn{})
	wantErr(t, "Apply", err, segment.ErrClosed)
	wantErr(t, "Renew", b.Renew(patient(t), "a"), segment.ErrClosed)
	_, _, err = b.Observe(patient(t), ttl.Query{Key: "a"})
	wantErr(t, "Observe", err, segment.ErrClosed)
}

func TestObserveEndsWithItsContext(t *testing.T) {
	t.Parallel()
	link := newLink(t, common)
	b := newBackend(t, newClient(t, link.address()), newPrefix())
	link.cut()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, _, err := b.Observe(ctx, ttl.Query{Key: "a"})
	wantErr(t, "Observe", err, context.DeadlineExceeded)
}

func TestAFullClusterRefusesQueriesAndTakesReleases(t *testing.T) {
	t.Parallel()
	s := ownServer(t, 1<<20)
	q := newQueue(t, s.address(), "", 2)
	held, err := q.Enqueue(patient(t), "held", 0)
	must(t, err)
	b := newBackend(t, newClient(t, s.address()), "")
	for err == nil {
		_, err = b.Apply(patient(t), ttl.Txn{Then: []ttl.Write{put("filler", 600<<10, 0)}})
	}
	wantErr(t, "Apply", err, segment.ErrNoSpace)
	_, err = q.Enqueue(patient(t), "late", 0)
	wantErr(t, "Enqueue", err, segment.ErrNoSpace)
	must(t, held.Release())
}
