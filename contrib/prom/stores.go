package prom

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// Log returns the collector of the metrics shale_log_*.
func Log(name string, l *segment.Log) prometheus.Collector {
	type stats = segment.Stats
	c := &collector{subsystem: "log", name: name}
	health, figures := newTable(c, up), newTable(c, append([]metric[stats]{
		{"first_record", "Number of the first record.", func(s stats) float64 { return float64(s.First) }},
		{"next_record", "Number after the last record that can be read.", func(s stats) float64 { return float64(s.Next) }},
		{"unsynced_records", "Records that a power cut could take.", func(s stats) float64 { return float64(s.Next - min(max(s.Durable, s.First), s.Next)) }},
		{"disk_bytes", "Size of all files.", func(s stats) float64 { return float64(s.DiskBytes) }},
	}, syncMetrics(func(s stats) (int64, time.Duration) { return s.Syncs, s.SyncTime })...))
	c.collect = func(to chan<- prometheus.Metric) {
		s, err := l.Stats()
		if health.send(to, err); err == nil {
			figures.send(to, s)
		}
	}
	return c
}

// space is what a journal and a TTL store say of their files.
type space struct{ live, dead, written, copied int64 }

func spaceMetrics[S any](of func(S) space) []metric[S] {
	return []metric[S]{
		{"live_bytes", "Bytes in the files that are still needed.", func(s S) float64 { return float64(of(s).live) }},
		{"dead_bytes", "Bytes in the files that compaction can give back.", func(s S) float64 { return float64(of(s).dead) }},
		{"written_bytes_total", "Bytes written for callers.", func(s S) float64 { return float64(of(s).written) }},
		{"copied_bytes_total", "Bytes written by compaction.", func(s S) float64 { return float64(of(s).copied) }},
	}
}

// Journal returns the collector of the metrics shale_journal_*.
func Journal(name string, j *txjournal.Journal) prometheus.Collector {
	type stats = txjournal.Stats
	return simple("journal", name, j.Stats, slices.Concat([]metric[stats]{
		{"records", "Live records.", func(s stats) float64 { return float64(s.Records) }},
		{"open_transactions", "Open transactions that have reached a file.", func(s stats) float64 { return float64(s.OpenTxs) }},
		{"prepared_transactions", "Transactions that wait for a decision.", func(s stats) float64 { return float64(s.PreparedTxs) }},
		{"files", "Segment files.", func(s stats) float64 { return float64(len(s.Files)) }},
	},
		spaceMetrics(func(s stats) space { return space{s.LiveBytes, s.DeadBytes, s.WrittenBytes, s.CopiedBytes} }),
		syncMetrics(func(s stats) (int64, time.Duration) { return s.Syncs, s.SyncTime }),
	))
}

// TTL returns the collector of the metrics shale_ttl_*.
func TTL(name string, store *ttl.Store) prometheus.Collector {
	type stats = ttl.Stats
	return simple("ttl", name, store.Stats, slices.Concat([]metric[stats]{
		{"keys", "Keys that are present.", func(s stats) float64 { return float64(s.Records) }},
		{"expiring_keys", "Keys that have a ttl.", func(s stats) float64 { return float64(s.Expiring) }},
		{"watchers", "Open watches.", func(s stats) float64 { return float64(s.Watchers) }},
		{"revision", "The latest revision.", func(s stats) float64 { return float64(s.Revision) }},
		{"puts_total", "Keys written.", func(s stats) float64 { return float64(s.Puts) }},
		{"touches_total", "Ttls started again.", func(s stats) float64 { return float64(s.Touches) }},
		{"deletes_total", "Keys deleted.", func(s stats) float64 { return float64(s.Deletes) }},
		{"expiries_total", "Keys that expired.", func(s stats) float64 { return float64(s.Expiries) }},
		{"lagged_watchers_total", "Watches that fell behind and were ended.", func(s stats) float64 { return float64(s.Lagged) }},
	},
		spaceMetrics(func(s stats) space { return space{s.LiveBytes, s.DeadBytes, s.WrittenBytes, s.CopiedBytes} }),
		syncMetrics(func(s stats) (int64, time.Duration) { return s.Syncs, s.SyncTime }),
	))
}
