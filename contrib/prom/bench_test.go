package prom_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shale/shale/contrib/prom"
	"github.com/shale/shale/lease"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// BenchmarkGather reads the metrics of a store that holds little, and of one that holds much.
func BenchmarkGather(b *testing.B) {
	unsynced, data := segment.Options{Sync: segment.SyncNever}, make([]byte, 128)
	for _, kind := range []struct {
		name string
		open func(*testing.B) (c prometheus.Collector, add func(i int) error)
	}{
		{"Log", func(b *testing.B) (prometheus.Collector, func(int) error) {
			l := opened(segment.Open(b.TempDir(), unsynced))(b)
			return prom.Log("", l), func(int) error { return errOf(l.Append(data)) }
		}},
		{"Queue", func(b *testing.B) (prometheus.Collector, func(int) error) {
			q := opened(mmapqueue.Open(b.TempDir(), mmapqueue.Options{Storage: unsynced}))(b)
			return prom.Queue("", q), func(int) error { return errOf(q.Add(data)) }
		}},
		{"Journal", func(b *testing.B) (prometheus.Collector, func(int) error) {
			j := opened(txjournal.Open(b.TempDir(), txjournal.Options{Storage: unsynced}))(b)
			return prom.Journal("", j), func(i int) error { return j.Put(uint64(i), data) }
		}},
		{"TTL", func(b *testing.B) (prometheus.Collector, func(int) error) {
			s := opened(ttl.Open(b.TempDir(), ttl.Options{Storage: unsynced}))(b)
			return prom.TTL("", s), func(i int) error { return s.Set(strconv.Itoa(i), data, time.Hour) }
		}},
		{"Lease", func(b *testing.B) (prometheus.Collector, func(int) error) {
			q := opened(lease.New(lease.Options{Disabled: true}))(b)
			return prom.Lease("", q), func(int) error { return errOf(q.Enqueue(b.Context(), "query", 0)) }
		}},
	} {
		for _, n := range []int{10, 10_000, 1_000_000} {
			b.Run(kind.name+"/"+strconv.Itoa(n), func(b *testing.B) {
				c, add := kind.open(b)
				for i := range n {
					must(b, add(i))
				}
				registry := prometheus.NewRegistry()
				registry.MustRegister(c)
				for b.Loop() {
					must(b, errOf(registry.Gather()))
				}
			})
		}
	}
}
