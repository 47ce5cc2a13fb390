package ttl_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/ttl/ttltest"
)

func openIn(t *testing.T, dir string, opts ttl.Options) *ttl.Store {
	t.Helper()
	s, err := ttl.Open(dir, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// flat is a store as etcd would be, without containers.
type flat struct{ *ttl.Store }

func (flat) HasContainers() bool { return false }

func (f flat) Apply(ctx context.Context, txn ttl.Txn) (uint64, error) {
	for _, w := range txn.Then {
		if w.Do == ttl.PutContainer {
			return 0, ttl.ErrInvalid
		}
	}
	return f.Store.Apply(ctx, txn)
}

func TestBackend(t *testing.T) {
	for name, open := range map[string]func(*testing.T) ttl.Backend{
		"durable":  func(t *testing.T) ttl.Backend { return openIn(t, t.TempDir(), ttl.Options{}) },
		"unsynced": func(t *testing.T) ttl.Backend { return openIn(t, t.TempDir(), small(segment.SyncNever)) },
		"flat":     func(t *testing.T) ttl.Backend { return flat{openIn(t, t.TempDir(), ttl.Options{})} },
	} {
		t.Run(name, func(t *testing.T) { ttltest.Run(t, ttltest.Config{New: open, FakeTime: true}) })
	}
}

func (f *fixture) wantLeft(key string, ms int) {
	f.Helper()
	left, err := f.s.TimeLeft(key)
	f.must(err)
	f.equal(left.String(), (time.Duration(ms) * time.Millisecond).String())
}

func (f *fixture) wantGone(key string) {
	f.Helper()
	_, err := f.s.Get(key)
	f.wantErr(err, segment.ErrNotFound, key)
}

// crash goes on from what a power cut would leave at worst.
func (f *fixture) crash(opts ttl.Options) {
	f.Helper()
	image := f.disk.Snapshot().Synced()
	_ = f.s.Close() // It belongs to the disk that is left behind.
	f.disk = image.Mount()
	f.dir = f.disk.Path("store")
	f.open(opts)
}

// stallSyncs holds up each flush until the function that it returns is called.
func (f *fixture) stallSyncs() (release func()) {
	gate := make(chan struct{})
	f.disk.SetHook(func(c simdisk.Call) error {
		if c.IsSync() {
			<-gate
		}
		return nil
	})
	return sync.OnceFunc(func() { close(gate) })
}

func TestGoneAtTheDeadline(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.set("a", "1", 1000)
		f.set("kept", "", 0)
		f.at(400).must(f.s.Touch("a"))
		f.wantLeft("kept", 0)
		f.at(1399).wantLeft("a", 1)
		time.Sleep(time.Millisecond) // The reaper has not had its turn.
		f.wantGone("a")
		f.wantErr(f.s.Touch("a"), segment.ErrNotFound, `"a"`)
		f.wantErr(f.s.Delete("a"), segment.ErrNotFound, `"a"`)
		f.wantEvents("created a=1, created kept=, expired a")
	})
}

func TestANewKeyKeepsNoContainerWhoseTimeIsUp(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.setNode()
		f.s.HoldTheReaper()
		f.at(10_000).set("/n/b", "", 0)
		f.want("/n/b=")
	})
}

func TestEachReadWritesTheExpiriesThatItMeets(t *testing.T) {
	for _, read := range []func(*fixture){
		func(f *fixture) { f.want("") },
		func(f *fixture) { f.wantGone("/n") },
		func(f *fixture) { f.must(f.s.Compact(f.Context())) },
	} {
		onFakeTime(t, ttl.Options{}, func(f *fixture) {
			f.setNode()
			for i := range 600 { // More than one batch.
				f.set(fmt.Sprint("/n/", i), "", 1000)
			}
			f.s.HoldTheReaper()
			read(f.at(10_000))
			f.crash(ttl.Options{Grace: time.Hour})
			f.want("")
		})
	}
}

func TestCreateAndCompareAndSet(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		first, err := f.s.Create("a", []byte("1"), time.Second)
		f.must(err)
		_, err = f.s.Create("a", nil, 0)
		f.wantErr(err, ttl.ErrConflict, `"a"`)
		f.must(f.s.Touch("a"))
		second, err := f.s.CompareAndSet("a", []byte("2"), time.Second, first)
		f.must(err)
		_, err = f.s.CompareAndSet("a", nil, 0, first)
		f.wantErr(err, ttl.ErrConflict, `"a"`)
		f.at(1000).want("")
		_, err = f.s.CompareAndSet("a", nil, 0, second)
		f.wantErr(err, ttl.ErrConflict, `"a"`)
		_, err = f.s.CompareAndSet("a", []byte("3"), 0, 0)
		f.must(err)
		f.want("a=3")
	})
}

func TestChildren(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		for _, key := range []string{"/a", "/a/x", "/a/x!", "/a/x/1", "/a/x/2", "/a/x0", "/a/implied/1", "/a/", "/ab", "loose"} {
			f.set(key, "", 0)
		}
		for path, want := range map[string]string{"/": "a ab", "/a": "implied x x! x0", "/a/x": "1 2", "/none": ""} {
			names, err := f.s.Children(path)
			f.must(err)
			f.equal(strings.Join(names, " "), want)
		}
	})
}

func TestRefusals(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.wantErr(f.s.Set("a", nil, -1), ttl.ErrInvalid, "ttl -1ns")
		f.wantErr(f.s.Set("a", nil, ttl.MaxTTL+1), ttl.ErrInvalid, "34 years")
		f.wantErr(f.s.Set("", nil, 0), ttl.ErrInvalid, "key is empty")
		longest := strings.Repeat("k", ttl.MaxKeyBytes)
		f.wantErr(f.s.Set(longest+"k", nil, 0), segment.ErrTooLarge, "key")
		big, value := ttl.Txn{}, make([]byte, 1<<20)
		for i := range 1024 {
			big.Then = append(big.Then, ttl.Write{Key: fmt.Sprint(i), Value: value})
		}
		_, err := f.s.Apply(f.Context(), big)
		f.wantErr(err, segment.ErrTooLarge, "1 GiB")
		_, err = f.s.Children("a/")
		f.wantErr(err, ttl.ErrInvalid, "path")
		for opts, name := range map[ttl.Options]string{{Grace: -1}: "Grace", {WatchBuffer: -1}: "WatchBuffer"} {
			_, err := ttl.Open(f.disk.Path("other"), opts)
			f.wantErr(err, ttl.ErrInvalid, name)
		}
		f.must(f.s.Set(longest, nil, ttl.MaxTTL))
		f.crash(ttl.Options{})
		f.want(longest + "=")

		f.must(f.s.Close())
		_, err = segment.Open(f.dir, segment.Options{})
		f.wantErr(err, segment.ErrFormat, "TTL")
		_, err = f.s.Watch("").Next(f.Context())
		f.wantErr(err, segment.ErrClosed, "")
	})
}

func TestDeadlinesAndTouchesSurviveACrash(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		for _, key := range []string{"plain", "touched", "rewritten"} {
			f.set(key, "", 1000)
		}
		f.at(300).must(errors.Join(f.s.Touch("touched"), f.s.Touch("rewritten")))
		f.at(400).set("rewritten", "", 5000)
		f.at(500).crash(ttl.Options{})
		f.wantLeft("plain", 500)
		f.wantLeft("touched", 800)
		f.wantLeft("rewritten", 4900)
		f.must(f.s.Close())
		f.at(1300).open(ttl.Options{})
		f.want("rewritten=")
	})
}

func TestGraceRevivesOnlyWhatNobodySawExpire(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.set("seen", "", 100)
		for _, key := range []string{"renewed", "left"} {
			f.set(key, "", 1000)
		}
		f.set("long", "", 9000)
		time.Sleep(100 * time.Millisecond)
		f.wantGone("seen")
		f.crash(ttl.Options{Grace: time.Hour})
		f.wantGone("seen")
		f.must(f.s.Close())

		f.at(5000).open(ttl.Options{Grace: 500 * time.Millisecond})
		f.set("new", "", 100)
		f.at(5499).must(f.s.Touch("renewed"))
		f.want("left= long= renewed=")
		f.at(5500).want("long= renewed=")
		f.wantLeft("long", 3500)
	})
}

func TestAStepOfTheWallClock(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		onFakeTime(t, ttl.Options{}, func(f *fixture) {
			f.set("a", "", 1000)
			f.s.SetWallClock(func(t time.Time) int64 { return t.Add(step).UnixNano() })
			f.at(999).wantLeft("a", 1)
			f.at(1000).want("")
			if step > 0 { // To the next run, the clock was set back.
				f.set("b", "", 1000)
				f.crash(ttl.Options{})
				f.wantLeft("b", 1000)
			}
		})
	}
}

func TestRevisionsAscendThroughAPowerCut(t *testing.T) {
	onFakeTime(t, small(segment.SyncNever), func(f *fixture) {
		var last uint64
		for range 3 {
			for range 3 {
				revision := f.apply(ttl.Write{Key: "a"})
				if revision <= last {
					f.Fatalf("revision %d after %d", revision, last)
				}
				last = revision
			}
			f.crash(small(segment.SyncNever))
		}
	})
}

// Each call here could tell of a write that a crash may still take back.
func TestNobodySeesAWriteBeforeItIsDurable(t *testing.T) {
	ctx := context.Background()
	for name, call := range map[string]func(*fixture){
		"Get":           func(f *fixture) { _, _ = f.s.Get("/new") },
		"Get of a gone": func(f *fixture) { _, _ = f.s.Get("/old") },
		"TimeLeft":      func(f *fixture) { _, _ = f.s.TimeLeft("/new") },
		"Children":      func(f *fixture) { _, _ = f.s.Children("/") },
		"Read":          func(f *fixture) { _, _ = f.s.Read(ctx, ttl.Query{Key: "/other"}) },
		"Create":        func(f *fixture) { _, _ = f.s.Create("/new", nil, 0) },
		"Touch":         func(f *fixture) { _ = f.s.Touch("/old") },
		"Next":          func(f *fixture) { _, _ = f.watch.Next(ctx) },
		"List": func(f *fixture) {
			for _, err := range f.s.List("/old") {
				f.Error("the key is listed", err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, ttl.Options{}, func(f *fixture) {
				f.set("/old", "", 0)
				f.set("/other", "1", 0)
				f.events()
				release := f.stallSyncs()
				defer release()
				go func() {
					_, _ = f.s.Apply(ctx, ttl.Txn{Then: []ttl.Write{{Key: "/new"}, {Do: ttl.Remove, Key: "/old"}}})
				}()
				synctest.Wait()
				value, err := f.s.Get("/other") // It has no need to wait.
				f.must(err)
				f.equal(string(value), "1")
				returned := make(chan bool, 1)
				go func() { call(f); returned <- true }()
				if synctest.Wait(); len(returned) > 0 {
					f.Error("it returned before the flush")
				}
				release()
				<-returned
			})
		})
	}
}

func TestAKeyWithATouchInFlightDoesNotExpire(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.set("a", "", 100)
		f.at(90).events()
		time.AfterFunc(30*time.Millisecond, f.stallSyncs())
		f.must(f.s.Touch("a"))
		f.at(189).wantEvents("")
		f.at(190).wantEvents("expired a")
	})
}

func TestAnExpiryThatCannotBeWrittenIsNotShown(t *testing.T) {
	onFakeTime(t, small(segment.SyncAlways), func(f *fixture) {
		f.set("a", "", 1000)
		f.set("b", "", 2000)
		f.set("kept", "", 0)
		f.at(900).events()
		waitsForB := f.s.Watch("b")
		f.disk.SetHook(func(simdisk.Call) error { return simdisk.ErrIO })
		f.at(3000)
		for _, key := range []string{"a", "b"} {
			_, err := f.s.Get(key)
			f.wantErr(err, segment.ErrFailed, "")
		}
		for _, w := range []*ttl.Watcher{f.watch, waitsForB, f.s.Watch("b")} {
			_, err := w.Next(f.Context())
			f.wantErr(err, segment.ErrFailed, "")
		}
		f.wantLeft("kept", 0)
	})
}

func TestAnIdleStoreWakesOnlyForADeadline(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		for i := range 2000 {
			f.set(fmt.Sprint(i), "", 100_000+i)
		}
		f.at(90_000)
		for i := range 2000 {
			f.must(f.s.Touch(fmt.Sprint(i)))
		}
		f.at(100_000) // The first of the old deadlines finds that all have moved.
		var readings atomic.Int64
		f.s.SetWallClock(func(t time.Time) int64 { readings.Add(1); return t.UnixNano() })
		f.at(189_999).equal(fmt.Sprint(readings.Load()), "0")
		f.at(200_000).want("")
		readings.Store(0)
		f.at(900_000).equal(fmt.Sprint(readings.Load()), "0")
	})
}

func TestSpaceComesBackThoughNobodyReads(t *testing.T) {
	onFakeTime(t, small(segment.SyncNever), func(f *fixture) {
		f.must(f.watch.Close())
		value := strings.Repeat("v", 1000)
		var peak int64
		for i := range 10_000 { // 200 are live at a time.
			f.at(i).set(fmt.Sprint(i), value, 200)
			peak = max(peak, f.disk.Used())
		}
		if floor := f.at(60_000).disk.Used(); peak > 2<<20 || floor > 512<<10 {
			f.Fatalf("10 MB went through: the files took up to %d bytes, and %d at the end", peak, floor)
		}
	})
}

func TestATouchWritesNoValueAndTouchesDoNotPileUp(t *testing.T) {
	onFakeTime(t, small(segment.SyncNever), func(f *fixture) {
		f.set("a", strings.Repeat("v", 10_000), 1000)
		f.must(f.s.Touch("a"))
		before := f.s.Stats()
		for range 1000 {
			f.must(f.s.Touch("a"))
		}
		after := f.s.Stats()
		if written := after.WrittenBytes - before.WrittenBytes; written > 64*1000 || after.LiveBytes != before.LiveBytes {
			f.Fatalf("1,000 touches wrote %d bytes, and took live bytes from %d to %d", written, before.LiveBytes, after.LiveBytes)
		}
		f.set("b", "", 0)
		f.must(f.s.Delete("b"))
		st := f.at(1000).s.Stats()
		f.equal(fmt.Sprint(st.Records, st.Expiring, st.Watchers, st.Puts, st.Touches, st.Deletes, st.Expiries), "0 0 1 2 1001 1 1")
		if st.LiveBytes > 64 {
			f.Fatalf("an empty store has %d live bytes", st.LiveBytes)
		}
	})
}

// Writers keep ten keys equal, while files roll and are compacted under the readers.
func TestSnapshotsAreOfOneMoment(t *testing.T) {
	for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
		dir := t.TempDir()
		writer := openIn(t, dir, small(mode))
		follower := openIn(t, dir, ttl.Options{Storage: segment.Options{ReadOnly: true}})
		var writers, readers sync.WaitGroup
		writing, done := context.WithCancel(t.Context())
		for w := range 4 {
			writers.Go(func() {
				for i := range 100 {
					var txn ttl.Txn
					for k := range 10 {
						txn.Then = append(txn.Then, ttl.Write{Key: fmt.Sprint(k), Value: fmt.Appendf(nil, "%d %0500d", w, i)})
					}
					if _, err := writer.Apply(writing, txn); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for _, s := range []*ttl.Store{writer, follower} {
			readers.Go(func() {
				for writing.Err() == nil && !t.Failed() {
					got, err := s.Read(t.Context(), ttl.Query{Prefix: true})
					if err != nil || len(got.Entries)%10 != 0 || slices.ContainsFunc(got.Entries, func(e ttl.Entry) bool {
						return e.Revision != got.Revision || !bytes.Equal(e.Value, got.Entries[0].Value)
					}) {
						t.Errorf("%v: a torn snapshot of %d entries, or error %v", mode, len(got.Entries), err)
					}
				}
			})
		}
		writers.Wait()
		done()
		readers.Wait()
	}
}

// Such a snapshot is listed first, and mended under the lock.
func TestALargeSnapshotIsOfOneMoment(t *testing.T) {
	onFakeTime(t, small(segment.SyncNever), func(f *fixture) {
		for i := range 1000 {
			f.set(fmt.Sprintf("%03d", i), "old", 0)
		}
		readings := 0
		f.s.SetWallClock(func(t time.Time) int64 {
			if readings++; readings == 3 { // The first page is listed.
				f.s.Unlocked(func() {
					f.apply(ttl.Write{Key: "001", Value: []byte("new")}, ttl.Write{Do: ttl.Remove, Key: "002"},
						ttl.Write{Key: "003+", Value: []byte("new")}, ttl.Write{Key: "999", Value: []byte("new")})
				})
			}
			return t.UnixNano()
		})
		got, err := f.s.Read(f.Context(), ttl.Query{Prefix: true})
		f.must(err)
		var want []ttl.Entry
		for _, r := range f.records() {
			want = append(want, r.Entry)
		}
		slices.SortFunc(want, func(a, b ttl.Entry) int { return cmp.Compare(a.Created, b.Created) })
		if got.Revision != 1001 || !reflect.DeepEqual(got.Entries, want) {
			f.Fatalf("revision %d: got %v, want %v", got.Revision, got.Entries, want)
		}
	})
}

func TestGetBesideWritesGivesAWholeValueThatIsNotOlder(t *testing.T) {
	s := openIn(t, t.TempDir(), small(segment.SyncNever))
	var written atomic.Int64
	var wg sync.WaitGroup
	defer wg.Wait()
	const last = 3000
	wg.Go(func() {
		defer written.Store(last)
		for i := range int64(last) {
			err := s.Set("a", fmt.Appendf(nil, "%01000d", i), 0)
			if written.Store(i); err == nil && i%3 == 0 {
				err = s.Delete("a")
			}
			if err != nil {
				t.Error(err)
			}
		}
	})
	for before := int64(0); before < last; before = written.Load() {
		value, err := s.Get("a")
		if n, _ := strconv.ParseInt(string(value), 10, 64); err == nil && (n < before || len(value) != 1000) {
			t.Fatalf("got %q after write %d", value, before)
		} else if err != nil && (!errors.Is(err, segment.ErrNotFound) || !strings.Contains(err.Error(), `key "a"`)) {
			t.Fatal(err)
		}
	}
}

func listed(records ...ttl.Record) iter.Seq2[ttl.Record, error] {
	return func(yield func(ttl.Record, error) bool) {
		for _, r := range records {
			if !yield(r, nil) {
				return
			}
		}
	}
}

func (f *fixture) records() (all []ttl.Record) {
	for r, err := range f.s.List("") {
		f.must(err)
		all = append(all, r)
	}
	return all
}

func TestRestore(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.node("/a/n", "data")
		for i := range 600 {
			f.set(fmt.Sprint(i%400), fmt.Sprint(i), i%2*1000)
		}
		f.must(f.s.Delete("0"))
		want, revision := f.at(700).records(), f.s.Stats().Revision
		g := *f
		g.dir = f.disk.Path("copy")
		f.must(ttl.Restore(g.dir, segment.Options{}, revision, f.s.List("")))
		f.wantErr(ttl.Restore(g.dir, segment.Options{}, 0, listed()), fs.ErrExist, "copy")
		g.open(ttl.Options{})
		if got := g.records(); len(got) != 402 || !reflect.DeepEqual(got, want) {
			f.Fatalf("got %v, want %v", got, want)
		}
		g.wantLeft("/a/n/touch", 800)
		g.equal(fmt.Sprint(g.apply(ttl.Write{Key: "x"})), fmt.Sprint(revision+1))

		entry := ttl.Entry{Key: "k", Revision: 2, Created: 1}
		for naming, records := range map[string][]ttl.Record{
			"twice":     {{Entry: entry}, {Entry: entry}},
			"revision":  {{Entry: ttl.Entry{Key: "k"}}},
			"deadline":  {{Entry: entry, TTL: 1}},
			"container": {{Entry: entry, TTL: 1, Deadline: f.start, Container: true}},
			"empty":     {{}},
		} {
			f.wantErr(ttl.Restore(f.disk.Path(naming), segment.Options{}, 0, listed(records...)), ttl.ErrInvalid, naming)
		}
	})
}
