package prom

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/lease"
)

// Lease returns the collector of the metrics shale_lease_*. Those of each pool have the label "pool".
func Lease(name string, q *lease.Queue) prometheus.Collector {
	type stats = lease.Stats
	type pool = lease.PoolStats
	c := &collector{subsystem: "lease", name: name}
	whole := newTable(c, []metric[stats]{
		{"memory_bytes", "Memory that may be handed out.", func(s stats) float64 { return float64(s.Memory) }},
		{"admitted_total", "Queries admitted.", func(s stats) float64 { return float64(s.Admitted) }},
		{"timed_out_total", "Queries that waited too long.", func(s stats) float64 { return float64(s.TimedOut) }},
		{"refused_total", "Queries refused because too many waited.", func(s stats) float64 { return float64(s.Refused) }},
	})
	pools := newTable(c, []metric[pool]{
		{"slots", "Queries that may run at once.", func(p pool) float64 { return float64(p.Slots) }},
		{"slot_memory_bytes", "Memory of one slot.", func(p pool) float64 { return float64(p.Memory) }},
		{"running_queries", "Queries that hold a lease.", func(p pool) float64 { return float64(len(p.Running)) }},
		{"waiting_queries", "Queries that wait for one.", func(p pool) float64 { return float64(len(p.Waiting)) }},
		{"longest_wait_seconds", "How long the first of this process's waiting queries has waited.", longestWait},
	}, "pool")
	c.collect = func(to chan<- prometheus.Metric) {
		s := q.Stats()
		whole.send(to, s)
		for _, p := range s.Pools {
			pools.send(to, p, p.Name)
		}
	}
	return c
}

func longestWait(p lease.PoolStats) float64 {
	var longest time.Duration
	for _, query := range p.Waiting {
		longest = max(longest, query.Waited)
	}
	return longest.Seconds()
}

// Barrier returns the collector of the metrics shale_barrier_*. An Aligner or a Tracker belongs to one
// goroutine, so a scrape cannot ask it: that goroutine passes its Stats to publish now and then.
func Barrier(name string) (c prometheus.Collector, publish func(barrier.Stats)) {
	type stats = barrier.Stats
	var latest atomic.Pointer[stats]
	latest.Store(new(stats))
	return simple("barrier", name, func() stats { return *latest.Load() }, []metric[stats]{
		{"completed_checkpoints_total", "Checkpoints that completed.", func(s stats) float64 { return float64(s.Completed) }},
		{"aborted_checkpoints_total", "Checkpoints that were aborted.", func(s stats) float64 { return float64(s.Aborted) }},
		{"last_alignment_seconds", "Alignment time of the last checkpoint that completed.", func(s stats) float64 { return s.LastAlignment.Seconds() }},
		{"held_items", "Items held back.", func(s stats) float64 { return float64(s.HeldItems) }},
		{"held_bytes", "Payloads of the items held back.", func(s stats) float64 { return float64(s.HeldBytes) }},
		{"memory_bytes", "Memory that counts against the limit.", func(s stats) float64 { return float64(s.MemoryBytes) }},
		{"disk_bytes", "Size of the spill files.", func(s stats) float64 { return float64(s.DiskBytes) }},
		{"spilled_bytes_total", "Bytes written to spill files.", func(s stats) float64 { return float64(s.SpilledBytes) }},
	}), func(s stats) { latest.Store(&s) }
}
