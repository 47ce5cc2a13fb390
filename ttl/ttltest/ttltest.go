// Package ttltest checks that an implementation of [ttl.Backend] keeps that interface's promises,
// and that a [ttl.Node] works on it.
package ttltest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/ttl"
)

// Config describes the backend under test.
type Config struct {
	// New returns a backend for one check, and frees it in t.Cleanup. The backends may share their
	// keys, since each check keeps beneath a path of its own, which must be unused.
	New func(t *testing.T) ttl.Backend
	// TTL is the one ttl that the checks use. The default is 2 seconds.
	TTL time.Duration
	// Slack is how late the backend may expire a key or deliver an event. With 0 it must be exact,
	// which takes FakeTime.
	Slack time.Duration
	// FakeTime runs each check, and its New, in a bubble of [testing/synctest]. Otherwise the checks
	// take real time, about 4 TTL each at most, and run in parallel.
	FakeTime bool
}

// Run runs each check as a subtest.
func Run(t *testing.T, cfg Config) {
	cfg.TTL = cmp.Or(cfg.TTL, 2*time.Second)
	if cfg.New == nil || cfg.Slack <= 0 && !cfg.FakeTime {
		t.Fatal("ttltest: Config needs New, and Slack unless time is faked")
	}
	for _, check := range slices.Concat(backendChecks, nodeChecks) {
		t.Run(check.name, func(t *testing.T) {
			run := func(t *testing.T) {
				check.run(&env{T: t, Config: cfg, b: cfg.New(t), ctx: t.Context(), root: "/" + check.name})
			}
			if cfg.FakeTime {
				synctest.Test(t, run)
				return
			}
			t.Parallel()
			run(t)
		})
	}
}

type check struct {
	name string
	run  func(*env)
}

// An env is what one check works with.
type env struct {
	*testing.T
	Config
	b    ttl.Backend
	ctx  context.Context
	root string
}

func (e *env) key(name string) string { return e.root + "/" + name }

func (e *env) all() ttl.Query { return ttl.Query{Key: e.key(""), Prefix: true} }

func (e *env) put(name, value string, life time.Duration) ttl.Write {
	return ttl.Write{Key: e.key(name), Value: []byte(value), TTL: life}
}

func (e *env) remove(name string) ttl.Write { return ttl.Write{Do: ttl.Remove, Key: e.key(name)} }

func (e *env) replace(name, value string) ttl.Write {
	return ttl.Write{Do: ttl.Replace, Key: e.key(name), Value: []byte(value)}
}

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) wantErr(what string, err, want error) {
	e.Helper()
	if !errors.Is(err, want) {
		e.Fatalf("%s: got error %v, want %v", what, err, want)
	}
}

func (e *env) apply(writes ...ttl.Write) uint64 {
	e.Helper()
	revision, err := e.b.Apply(e.ctx, ttl.Txn{Then: writes})
	e.must(err)
	return revision
}

func (e *env) read(q ttl.Query) ttl.Snapshot {
	e.Helper()
	s, err := e.b.Read(e.ctx, q)
	e.must(err)
	return s
}

// show writes entries as "name=value name=value".
func (e *env) show(entries []ttl.Entry) string {
	var parts []string
	for _, entry := range entries {
		parts = append(parts, strings.TrimPrefix(entry.Key, e.key(""))+"="+string(entry.Value))
	}
	return strings.Join(parts, " ")
}

// want compares all the check's entries, by key.
func (e *env) want(want string) {
	e.Helper()
	entries := e.read(e.all()).Entries
	slices.SortFunc(entries, func(a, b ttl.Entry) int { return cmp.Compare(a.Key, b.Key) })
	if got := e.show(entries); got != want {
		e.Fatalf("the backend holds %q, want %q", got, want)
	}
}

func (e *env) observe(q ttl.Query) (ttl.Snapshot, ttl.Stream) {
	e.Helper()
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel() // The stream must outlive it.
	s, events, err := e.b.Observe(ctx, q)
	e.must(err)
	e.Cleanup(func() { e.must(events.Close()) })
	return s, events
}

// next returns the next event, which must come by the given time plus the slack.
func (e *env) next(events ttl.Stream, by time.Time) ttl.Event {
	e.Helper()
	ctx, cancel := context.WithDeadline(e.ctx, by.Add(e.Slack+time.Nanosecond))
	defer cancel()
	event, err := events.Next(ctx)
	if err != nil {
		e.Fatalf("waiting for an event: %v", err)
	}
	return event
}

// expect takes the next event, which is already due.
func (e *env) expect(events ttl.Stream, op ttl.Op, name, value string) ttl.Event {
	e.Helper()
	got := e.next(events, time.Now())
	if got.Op != op || got.Key != e.key(name) || string(got.Value) != value {
		e.Fatalf("got %v %q = %q, want %v %q = %q", got.Op, got.Key, got.Value, op, e.key(name), value)
	}
	return got
}

// expectExpiry takes the next event, which must end the key between the two times, but for the slack.
func (e *env) expectExpiry(events ttl.Stream, name string, earliest, latest time.Time) ttl.Event {
	e.Helper()
	got := e.next(events, latest)
	if !got.Op.Gone() || got.Key != e.key(name) {
		e.Fatalf("got %v %q, want the end of %q", got.Op, got.Key, e.key(name))
	}
	if early := time.Until(earliest); early > 0 {
		e.Fatalf("%q went %v early", got.Key, early)
	}
	return got
}

// expectSilence fails if an event comes within d.
func (e *env) expectSilence(events ttl.Stream, d time.Duration) {
	e.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, d)
	defer cancel()
	if got, err := events.Next(ctx); !errors.Is(err, context.DeadlineExceeded) {
		e.Fatalf("got %v %q and error %v, want no event", got.Op, got.Key, err)
	}
}
