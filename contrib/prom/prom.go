// Package prom publishes the Stats of shale's packages to Prometheus.
//
// Each function returns a collector for one store, queue or handler, to be registered:
//
//	prometheus.MustRegister(prom.Queue("events", q))
//
// The name becomes the label "name", so it must differ between two of one kind. Stats are read at each
// scrape, and cost nothing in between. Unregister a collector before closing what it reads.
package prom

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
)

// A metric is one figure of a Stats of type S.
type metric[S any] struct {
	name, help string
	value      func(S) float64
}

// A table is metrics that have the same labels.
type table[S any] struct {
	metrics []metric[S]
	descs   []*prometheus.Desc
}

// A collector holds the descriptions of its tables, and a function that sends them.
type collector struct {
	subsystem, name string
	descs           []*prometheus.Desc
	collect         func(chan<- prometheus.Metric)
}

func (c *collector) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		to <- desc
	}
}

func (c *collector) Collect(to chan<- prometheus.Metric) { c.collect(to) }

func newTable[S any](c *collector, metrics []metric[S], labels ...string) table[S] {
	t := table[S]{metrics: metrics}
	for _, m := range metrics {
		name := prometheus.BuildFQName("shale", c.subsystem, m.name)
		t.descs = append(t.descs, prometheus.NewDesc(name, m.help, labels, prometheus.Labels{"name": label(c.name)}))
	}
	c.descs = append(c.descs, t.descs...)
	return t
}

func (t table[S]) send(to chan<- prometheus.Metric, stats S, labels ...string) {
	values := make([]string, len(labels))
	for i, text := range labels {
		values[i] = label(text)
	}
	for i, m := range t.metrics {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(m.name, "_total") {
			kind = prometheus.CounterValue
		}
		to <- prometheus.MustNewConstMetric(t.descs[i], kind, m.value(stats), values...)
	}
}

// label quotes a name that is not UTF-8, which would fail the scrape. One that begins with a quote is
// quoted too, so that no two names give one label.
func label(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

// simple returns the collector of one table, whose stats cannot fail.
func simple[S any](subsystem, name string, stats func() S, metrics []metric[S]) *collector {
	c := &collector{subsystem: subsystem, name: name}
	t := newTable(c, metrics)
	c.collect = func(to chan<- prometheus.Metric) { t.send(to, stats()) }
	return c
}

// up keeps one store that cannot be read from failing the scrape of all else.
var up = []metric[error]{{"up", "1 if the stats could be read, else 0.", func(err error) float64 {
	if err != nil {
		return 0
	}
	return 1
}}}

func syncMetrics[S any](syncs func(S) (int64, time.Duration)) []metric[S] {
	return []metric[S]{
		{"syncs_total", "Flushes of records to the device.", func(s S) float64 { n, _ := syncs(s); return float64(n) }},
		{"sync_seconds_total", "Time that those flushes took.", func(s S) float64 { _, d := syncs(s); return d.Seconds() }},
	}
}
