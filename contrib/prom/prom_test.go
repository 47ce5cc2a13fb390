package prom_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/contrib/prom"
	"github.com/shale/shale/lease"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// opened returns what an Open gave, and closes it when the test ends.
func opened[C io.Closer](c C, err error) func(testing.TB) C {
	return func(t testing.TB) C {
		must(t, err)
		t.Cleanup(func() { must(t, c.Close()) })
		return c
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// scrape fetches the metrics over loopback, lints them, and checks that each of the lines is among them.
func scrape(t *testing.T, collectors []prometheus.Collector, lines ...string) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s, %v: %s", response.Status, err, body)
	}
	if problems, err := promlint.New(strings.NewReader(string(body))).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
	for _, line := range lines {
		if !strings.Contains(string(body), line+"\n") {
			t.Errorf("%s is missing from:\n%s", line, body)
		}
	}
}

func TestEachPackageIsScraped(t *testing.T) {
	l := opened(segment.Open(t.TempDir(), segment.Options{}))(t)
	q := opened(mmapqueue.Open(t.TempDir(), mmapqueue.Options{MaxItems: 2}))(t)
	j := opened(txjournal.Open(t.TempDir(), txjournal.Options{}))(t)
	s := opened(ttl.Open(t.TempDir(), ttl.Options{}))(t)
	leases := opened(lease.New(lease.Options{Memory: 900, Pools: []lease.Pool{{Name: "all", Slots: 3}}}))(t)
	hold := func(ctx context.Context, _ mmapqueue.ID, _ []mmapqueue.Item) error { <-ctx.Done(); return ctx.Err() }
	g := opened(mmapqueue.OpenGroup(t.TempDir(), hold, mmapqueue.GroupOptions{}))(t)
	aligner, publish := prom.Barrier("join")

	must(t, errors.Join(
		errOf(l.Append(nil)), errOf(q.Consumer("mail")), errOf(q.AddBatch([][]byte{{1, 2}, {3}})), q.Remove(1),
		j.Put(1, nil), errOf(j.Begin().Prepare(nil)), s.Set("k", nil, time.Hour), s.Touch("k"),
		errOf(leases.Enqueue(t.Context(), "query", 1)), g.Join("east"), errOf(g.Add("east", "key", nil)),
	))
	if _, err := q.Add(nil); !errors.Is(err, mmapqueue.ErrFull) {
		t.Fatal(err)
	}
	publish(barrier.Stats{Completed: 4, LastAlignment: time.Second / 2})
	scrape(t, []prometheus.Collector{
		prom.Log("wal", l), prom.Queue("events", q), prom.Group("peers", g), prom.Journal("orders", j),
		prom.TTL("sessions", s), prom.Lease("queries", leases), aligner,
	},
		`shale_log_next_record{name="wal"} 2`,
		`shale_log_syncs_total{name="wal"} 1`,
		`# TYPE shale_log_syncs_total counter`,
		`shale_queue_backlog_bytes{name="events"} 3`,
		`shale_queue_lag_items{consumer="",name="events"} 1`,
		`shale_queue_lag_items{consumer="mail",name="events"} 2`,
		`shale_queue_refused_items_total{name="events"} 1`,
		`shale_group_backlog_items{name="peers",node="east",queue="0"} 1`,
		`shale_journal_prepared_transactions{name="orders"} 1`,
		`shale_ttl_touches_total{name="sessions"} 1`,
		`shale_lease_slot_memory_bytes{name="queries",pool="all"} 300`,
		`shale_lease_running_queries{name="queries",pool="all"} 1`,
		`shale_barrier_last_alignment_seconds{name="join"} 0.5`,
	)
}

func TestNoNameAndNoClosedQueueFailsTheScrape(t *testing.T) {
	q := opened(mmapqueue.Open(t.TempDir(), mmapqueue.Options{}))(t)
	closed := opened(mmapqueue.Open(t.TempDir(), mmapqueue.Options{}))(t)
	must(t, errors.Join(errOf(q.Consumer("\xff")), errOf(q.Consumer(`"\xff"`)), errOf(q.Consumer("a\"} 1\nb")), closed.Close()))
	scrape(t, []prometheus.Collector{prom.Queue("\xfe", q), prom.Queue("closed", closed)},
		`shale_queue_up{name="closed"} 0`,
		`shale_queue_lag_items{consumer="\"\\xff\"",name="\"\\xfe\""} 0`,
		`shale_queue_lag_items{consumer="a\"} 1\nb",name="\"\\xfe\""} 0`,
	)
}
