package mmapqueue

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

func TestSenselessOptionsAreRefusedByName(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "q")
	for name, opts := range map[string]Options{
		"MaxItems": {MaxItems: -1}, "MaxDiskBytes": {MaxDiskBytes: 1000}, "MaxAge": {MaxAge: -1},
		"DropOldest": {DropOldest: true}, "ConsumeOnly": {Storage: readOnly.Storage, ConsumeOnly: true},
		"SegmentSize": {Storage: segment.Options{SegmentSize: 1}, MaxDiskBytes: 1 << 20},
	} {
		if _, err := Open(dir, opts); err == nil || !strings.Contains(err.Error(), "option "+name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	wantErr(t, errOf(Open(dir, consumeOnly)), fs.ErrNotExist)
	wantErr(t, errOf(Open(dir, readOnly)), fs.ErrNotExist)
	wantErr(t, errOf(os.Stat(dir)), fs.ErrNotExist)
}

func TestAQueueDescribesItself(t *testing.T) {
	dir := filepath.Join(crashtest.TempDir(t), "events")
	q := open(t, dir, Options{})
	free, err := q.UsableSpace()
	if q.Path() != dir || q.Name() != "events" || q.ID() != (ID{}) || q.IsClosed() || !q.HasPermission() || free <= 0 || err != nil {
		t.Errorf("%q %q %v %t %t %d %v", q.Path(), q.Name(), q.ID(), q.IsClosed(), q.HasPermission(), free, err)
	}
	wantErr(t, errOf(Open(dir, Options{})), segment.ErrLocked)
	check(t, q.Close())
	reopened := open(t, dir, Options{})
	check(t, reopened.Close(), os.RemoveAll(dir))
	if !q.IsClosed() || q.HasPermission() || reopened.StoreID() != q.StoreID() || open(t, dir, Options{}).StoreID() == q.StoreID() {
		t.Error("a closed, removed or new queue is not told from the first")
	}
}

func TestEachCallAfterCloseSaysSo(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q, ctx := open(t, d.Path("q"), Options{MaxItems: 1}), t.Context()
		fill(t, q, 1, 10)
		named := consumer(t, q, "named")
		check(t, q.Close())
		errs := []error{
			errOf(q.Add(nil)), errOf(q.AddBatch(nil)), errOf(q.AddAsync(nil)), errOf(q.AddWait(ctx, nil)), q.Sync(), q.WaitDurable(ctx, 1),
			errOf(q.Stats()), errOf(q.SetAside("old")), errOf(q.Consumer("new")), q.DeleteConsumer("named"),
		}
		for _, c := range []*Consumer{&q.unnamed, named} {
			errs = append(errs, errOf(c.Peek()), errOf(c.PeekWait(ctx)), errOf(c.Read(ctx, 0, Limit{})), c.Remove(1), c.Seek(1),
				c.View(0, nil), c.Process(ctx, nil, ProcessOptions{}))
		}
		for _, err := range errs {
			wantErr(t, err, segment.ErrClosed)
		}
	})
}

func TestRemoveNamesItsItem(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		wantErr(t, errOf(q.Peek()), ErrEmpty)
		fill(t, q, 5, 10)
		check(t, q.Remove(0), q.Remove(3), q.Remove(2))
		wantErr(t, q.Remove(6), segment.ErrNotFound)
		wantErr(t, q.Remove(math.MaxUint64), segment.ErrNotFound)
		wantItems(t, &q.unnamed, 4, 5)
	})
}

func TestEachPeekGivesACopyOfItsOwn(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q, rng := open(t, d.Path("q"), Options{Storage: unsynced, MaxItems: 200, DropOldest: true}), rand.New(rand.NewPCG(1, 2))
		consumer(t, q, "slow")
		for next := uint64(1); next < 5000; {
			for range rng.IntN(3) {
				fill(t, q, 1, []int{0, 1, 50, 50, 50, 900, 3000}[rng.IntN(7)])
			}
			head := q.head.Load()
			next = max(next, head)
			item, err := q.Peek()
			if errors.Is(err, ErrEmpty) && next == q.end() {
				continue
			}
			if check(t, err); item.Seq != next || !slices.Equal(item.Data, payload(next, len(item.Data))) {
				t.Fatalf("got item %d as %.20q, want item %d", item.Seq, item.Data, next)
			}
			clear(item.Data[:cap(item.Data)])
			switch op := rng.IntN(100); {
			case op == 0:
				next = head + rng.Uint64N(q.end()-head)
				check(t, q.unnamed.Seek(next))
			case op < 85:
				check(t, q.Remove(next))
				next++
			}
		}
	})
}

func TestReadersStepOverWhatARepairHasLeftOut(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		log, err := engine.Open(d.Path("q"), engine.Options{}, engine.Config{Kind: format.Queue})
		check(t, err)
		check(t, errOf(log.Append(nil)), log.Skip(3), errOf(log.Append(nil)), log.Skip(2), log.Close())
		q := open(t, d.Path("q"), Options{})
		for _, want := range []uint64{1, 5} {
			item, err := q.Peek()
			if check(t, err, q.Remove(item.Seq)); item.Seq != want {
				t.Fatalf("got item %d, want %d", item.Seq, want)
			}
		}
		wantErr(t, errOf(q.Peek()), ErrEmpty)
		if q.Len() != 0 {
			t.Errorf("Len is %d", q.Len())
		}
		waiting := start(t, func() error { return errOf(q.PeekWait(t.Context())) })
		check(t, errOf(q.Add(nil)), <-waiting)
	})
}

func TestReadKeepsToItsLimit(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		fill(t, q, 5, 10)
		for limit, want := range map[Limit]int{{}: 4, {Items: 2}: 2, {Bytes: 1}: 1, {Bytes: 30}: 3, {Bytes: 29}: 2} {
			if items, err := q.Read(t.Context(), 2, limit); err != nil || len(items) != want || items[0].Seq != 2 {
				t.Errorf("%+v: %d items, %v; want %d", limit, len(items), err, want)
			}
		}
		var items []Item
		lingering := start(t, func() (err error) {
			items, err = q.Read(t.Context(), 5, Limit{Items: 9, Linger: time.Minute})
			return err
		})
		fill(t, q, 2, 10)
		if check(t, <-lingering); len(items) != 3 {
			t.Errorf("lingered for %d items, want 3", len(items))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, errOf(q.Read(ctx, 8, Limit{})), context.DeadlineExceeded)
	})
}

func TestItemsGoOnBehindDamageAndViewStopsAtIt(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		fill(t, q, 3, 10)
		q = open(t, damaged(t, d, payload(2, 10)).Path("q"), Options{Storage: durable})
		var seen []uint64
		for item, err := range q.Items(0) {
			if seen = append(seen, item.Seq); item.Seq == 0 {
				wantErr(t, err, segment.ErrCorrupt)
			}
			fill(t, q, 1, 10) // The loop ends all the same.
		}
		wantErr(t, q.View(0, func(item Item) bool { seen = append(seen, item.Seq); return true }), segment.ErrCorrupt)
		if want := []uint64{1, 0, 3, 1}; !slices.Equal(seen, want) {
			t.Errorf("saw %v, want %v", seen, want)
		}
	})
}

func TestAnAsyncAddIsDurableOnceWaitedFor(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: unsynced})
		last, err := q.AddAsync(payload(1, 10), payload(2, 10))
		before := q.Durable()
		if check(t, err, q.WaitDurable(t.Context(), last)); last != 2 || before != 1 || q.Durable() != 3 {
			t.Errorf("added up to %d; durable before %d, then before %d", last, before, q.Durable())
		}
		wantItems(t, &open(t, mount(t, d.Snapshot().Synced()).Path("q"), Options{Storage: durable}).unnamed, 1, 2)
	})
}

func TestAddAndRemoveAllocateNothing(t *testing.T) {
	q, data := open(t, t.TempDir(), Options{Storage: unsynced, MaxItems: 100, MaxDiskBytes: 1 << 20, MaxAge: time.Hour}), make([]byte, 8)
	if allocs := testing.AllocsPerRun(1000, func() {
		if seq, err := q.Add(data); err != nil || q.Remove(seq) != nil {
			t.Fail()
		}
	}); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestAReadOnlyQueueFollowsAndChangesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		fill(t, q, 10, 20<<10)
		watcher := open(t, d.Path("q"), readOnly)
		check(t, consumer(t, q, "a").Remove(2), q.Remove(6))
		fill(t, q, 2, 10)
		wantItems(t, consumer(t, watcher, "a"), 3, 12)
		wantItems(t, &watcher.unnamed, 7, 12)
		check(t, q.Close(), watcher.Close())

		before := d.Snapshot().Files()
		watcher = open(t, d.Path("q"), readOnly)
		check(t, errOf(watcher.Peek()), errOf(watcher.Stats()))
		wantErr(t, errOf(watcher.Consumer("b")), segment.ErrNotFound)
		for _, err := range []error{
			errOf(watcher.Add(nil)), watcher.Remove(7), watcher.Sync(), watcher.DeleteConsumer("a"), consumer(t, watcher, "a").Seek(5),
			errOf(watcher.SetAside("old")), watcher.Process(t.Context(), nil, ProcessOptions{}),
		} {
			wantErr(t, err, segment.ErrReadOnly)
		}
		if check(t, watcher.Close()); !maps.EqualFunc(before, d.Snapshot().Files(), slices.Equal) {
			t.Error("the files have changed")
		}
	})
}

func TestSetAsideMovesTheItemsAndReplacesAnEarlierCopy(t *testing.T) {
	dir := filepath.Join(crashtest.TempDir(t), "q")
	q := open(t, dir, Options{Storage: unsynced, MaxDiskBytes: 512 << 10})
	beside := consumer(t, open(t, dir, consumeOnly), "beside")
	for first := uint64(1); first < 100; first += 30 { // The quota would not hold two rounds.
		fill(t, q, 30, 10<<10)
		check(t, q.Remove(first+4), beside.Remove(first+1))
		peeked, err := q.Peek()
		check(t, err)
		aside, err := q.SetAside("old")
		if check(t, err); aside != filepath.Join(filepath.Dir(dir), "old_q") {
			t.Fatalf("set aside in %q", aside)
		}
		wantItems(t, beside, first+30, first+29)
		check(t, q.Remove(peeked.Seq))

		copied := open(t, aside, Options{})
		wantItems(t, &copied.unnamed, first+2, first+29)
		check(t, copied.Remove(first+9))
		wantErr(t, errOf(q.SetAside("old")), segment.ErrLocked)
		check(t, copied.Close())
	}
	fill(t, q, 1, 10)
	wantItems(t, &q.unnamed, 121, 121)
}

func TestSetAsideRefusesAndLosesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		fill(t, q, 3, 10)
		log, err := segment.Open(d.Path("log_q"), segment.Options{})
		check(t, err, log.Close(), open(t, d.Path("read_q"), Options{}).Close())
		consumer(t, open(t, d.Path("read_q"), consumeOnly), "reader")
		wantErr(t, errOf(q.SetAside("log")), segment.ErrFormat)
		wantErr(t, errOf(q.SetAside("read")), segment.ErrLocked)
		for _, prefix := range []string{"", "../x", `a\b`, strings.Repeat("x", 2000)} {
			if _, err := q.SetAside(prefix); err == nil {
				t.Errorf("took the prefix %.20q", prefix)
			}
		}
		d.SetCapacity(d.Used())
		wantErr(t, errOf(q.SetAside("old")), segment.ErrNoSpace)
		d.SetCapacity(math.MaxInt64)
		fill(t, q, 1, 10)
		wantItems(t, &q.unnamed, 1, 4)
	})
}
