package etcd_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/shale/shale/lease"
)

// An acquire waits for the only slot.
type acquire func(context.Context) (release func() error, err error)

// BenchmarkAdmission passes one slot round among its waiters. They are spread over a number of clients,
// each with a connection of its own, which stand for processes.
func BenchmarkAdmission(b *testing.B) {
	for _, c := range []struct{ waiters, clients int }{{10, 1}, {10, 10}, {100, 100}, {1000, 1}, {1000, 10}, {1000, 100}} {
		for _, system := range []struct {
			name string
			open func(b *testing.B, client *clientv3.Client, prefix string, waiters int) []acquire
		}{{"shale", queueWaiters}, {"Mutex", mutexWaiters}} {
			b.Run(fmt.Sprintf("waiters=%d/clients=%d/%s", c.waiters, c.clients, system.name), func(b *testing.B) {
				prefix := newPrefix()
				var waiters []acquire
				for range c.clients {
					waiters = append(waiters, system.open(b, newClient(b, common.address()), prefix, c.waiters/c.clients)...)
				}
				passRound(b, waiters)
			})
		}
	}
}

func queueWaiters(b *testing.B, client *clientv3.Client, prefix string, n int) []acquire {
	opts := queueOptions(newBackend(b, client, prefix), 1)
	opts.TTL = time.Minute
	q, err := lease.New(opts)
	must(b, err)
	b.Cleanup(func() { must(b, q.Close()) })
	return slices.Repeat([]acquire{func(ctx context.Context) (func() error, error) {
		l, err := q.Enqueue(ctx, "query", 0)
		return l.Release, err
	}}, n)
}

// mutexWaiters gives each waiter a session, since a Mutex is held by its session.
func mutexWaiters(b *testing.B, client *clientv3.Client, prefix string, n int) (waiters []acquire) {
	for range n {
		session, err := concurrency.NewSession(client)
		must(b, err)
		b.Cleanup(func() { must(b, session.Close()) })
		m := concurrency.NewMutex(session, prefix)
		waiters = append(waiters, func(ctx context.Context) (func() error, error) {
			return func() error { return m.Unlock(context.Background()) }, m.Lock(ctx)
		})
	}
	return waiters
}

// passRound reports the admissions a second, and the time from a release to the next admission.
// It counts from the second round on, when the waiters stand in the order that they keep.
func passRound(b *testing.B, waiters []acquire) {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var (
		mu       sync.Mutex
		admitted int
		released time.Time
		gaps     []time.Duration
		wg       sync.WaitGroup
	)
	count := func() {
		mu.Lock()
		defer mu.Unlock()
		switch admitted++; {
		case admitted == len(waiters):
			b.ResetTimer()
		case admitted > len(waiters) && len(gaps) < b.N:
			if gaps = append(gaps, time.Since(released)); len(gaps) == b.N {
				b.StopTimer()
				cancel()
			}
		}
		released = time.Now()
	}
	for _, wait := range waiters {
		wg.Go(func() {
			for ctx.Err() == nil {
				release, err := wait(ctx)
				if err == nil {
					count()
					err = release()
				}
				if err != nil && ctx.Err() == nil {
					b.Error(err)
					cancel()
				}
			}
		})
	}
	wg.Wait()
	if !b.Failed() {
		slices.Sort(gaps)
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "admissions/s")
		b.ReportMetric(gaps[b.N/2].Seconds()*1e6, "p50-µs")
		b.ReportMetric(gaps[b.N*99/100].Seconds()*1e6, "p99-µs")
	}
}
