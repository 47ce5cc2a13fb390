package ttl_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// small gives many rolls and compactions for few bytes.
func small(mode segment.SyncMode) ttl.Options {
	return ttl.Options{Storage: segment.Options{Sync: mode, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}}
}

// A fixture is a store on a simulated disk, with a watch on all its keys.
type fixture struct {
	*testing.T
	disk  *simdisk.Disk
	dir   string
	s     *ttl.Store
	watch *ttl.Watcher
	start time.Time
}

func onFakeTime(t *testing.T, opts ttl.Options, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, disk: simdisk.New(), start: time.Now()}
		f.dir = f.disk.Path("store")
		f.open(opts)
		test(f)
	})
}

func (f *fixture) open(opts ttl.Options) {
	f.Helper()
	s, err := ttl.Open(f.dir, opts)
	f.must(err)
	f.Cleanup(func() { _ = s.Close() }) // Some tests make the disk fail.
	f.s, f.watch = s, s.Watch("")
}

// follower opens the same folder read-only.
func (f *fixture) follower() *fixture {
	f.Helper()
	g := *f
	g.open(ttl.Options{Storage: segment.Options{ReadOnly: true}})
	return &g
}

// at sleeps until ms after the start, and until all that is then due is done.
func (f *fixture) at(ms int) *fixture {
	time.Sleep(time.Until(f.start.Add(time.Duration(ms) * time.Millisecond)))
	synctest.Wait()
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(got, want string) {
	f.Helper()
	if got != want {
		f.Fatalf("at %v:\n got %q\nwant %q", time.Since(f.start), got, want)
	}
}

func (f *fixture) wantErr(err, want error, naming string) {
	f.Helper()
	if !errors.Is(err, want) || err != nil && !strings.Contains(err.Error(), naming) {
		f.Fatalf("got error %v, want %v naming %q", err, want, naming)
	}
}

func (f *fixture) set(key, value string, ms int) {
	f.Helper()
	f.must(f.s.Set(key, []byte(value), time.Duration(ms)*time.Millisecond))
}

func (f *fixture) apply(writes ...ttl.Write) uint64 {
	f.Helper()
	revision, err := f.s.Apply(f.Context(), ttl.Txn{Then: writes})
	f.must(err)
	return revision
}

// want compares the whole store with "key=value key=value".
func (f *fixture) want(want string) {
	f.Helper()
	var got []string
	for r, err := range f.s.List("") {
		f.must(err)
		got = append(got, r.Key+"="+string(r.Value))
	}
	f.equal(strings.Join(got, " "), want)
}

// events takes the events so far, as "created key=value, expired key".
func (f *fixture) events() string {
	f.Helper()
	synctest.Wait()
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	var got []string
	for {
		e, err := f.watch.Next(ended)
		if err != nil {
			f.wantErr(err, context.Canceled, "")
			return strings.Join(got, ", ")
		}
		text := e.Op.String() + " " + e.Key
		if !e.Op.Gone() {
			text += "=" + string(e.Value)
		}
		got = append(got, text)
	}
}

func (f *fixture) wantEvents(want string) {
	f.Helper()
	f.equal(f.events(), want)
}
