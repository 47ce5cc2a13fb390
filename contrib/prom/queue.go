package prom

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shale/shale/mmapqueue"
)

// Queue returns the collector of the metrics shale_queue_*. Those of each consumer have the label
// "consumer", which is empty for the unnamed one.
func Queue(name string, q *mmapqueue.Queue) prometheus.Collector {
	c := &collector{subsystem: "queue", name: name}
	send := queueTables(c)
	c.collect = func(to chan<- prometheus.Metric) { send(to, q) }
	return c
}

// Group returns the collector of the metrics shale_group_*: those of [Queue] for each of the group's
// queues, with the labels "node" and "queue".
func Group(name string, g *mmapqueue.Group) prometheus.Collector {
	c := &collector{subsystem: "group", name: name}
	send := queueTables(c, "node", "queue")
	c.collect = func(to chan<- prometheus.Metric) {
		for _, node := range g.Nodes() {
			queues, _ := g.Queues(node) // The node has gone since.
			for _, q := range queues {
				send(to, q, node, strconv.Itoa(q.ID().Number))
			}
		}
	}
	return c
}

func backlogMetrics(prefix, whose string) []metric[mmapqueue.Backlog] {
	type backlog = mmapqueue.Backlog
	return []metric[backlog]{
		{prefix + "items", "Items that " + whose + " has yet to remove.", func(b backlog) float64 { return float64(b.Items) }},
		{prefix + "bytes", "Payloads of the items that " + whose + " has yet to remove.", func(b backlog) float64 { return float64(b.Bytes) }},
		{prefix + "age_seconds", "Age of the oldest item that " + whose + " has yet to remove.", func(b backlog) float64 { return b.Age.Seconds() }},
	}
}

func queueTables(c *collector, labels ...string) func(chan<- prometheus.Metric, *mmapqueue.Queue, ...string) {
	type stats = mmapqueue.Stats
	health := newTable(c, up, labels...)
	backlog := newTable(c, backlogMetrics("backlog_", "some consumer"), labels...)
	lag := newTable(c, backlogMetrics("lag_", "the consumer"), append(slices.Clip(labels), "consumer")...)
	figures := newTable(c, append([]metric[stats]{
		{"disk_bytes", "Size of all files.", func(s stats) float64 { return float64(s.DiskBytes) }},
		{"added_items_total", "Items added.", func(s stats) float64 { return float64(s.Added) }},
		{"removed_items_total", "Items that all consumers have removed.", func(s stats) float64 { return float64(s.Removed) }},
		{"dropped_items_total", "Items dropped by a limit of size or age.", func(s stats) float64 { return float64(s.Dropped) }},
		{"refused_items_total", "Items refused because the queue was full.", func(s stats) float64 { return float64(s.Refused) }},
	}, syncMetrics(func(s stats) (int64, time.Duration) { return s.Syncs, s.SyncTime })...), labels...)
	return func(to chan<- prometheus.Metric, q *mmapqueue.Queue, values ...string) {
		s, err := q.Stats()
		if health.send(to, err, values...); err != nil {
			return
		}
		backlog.send(to, s.Backlog, values...)
		figures.send(to, s, values...)
		for _, consumer := range s.Consumers {
			lag.send(to, consumer.Backlog, append(slices.Clip(values), consumer.Name)...)
		}
	}
}
