package promises

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/bits"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

var (
	churnFiles = flag.Int("churn", 50, "how many files of 1 MiB the churn test goes through")
	large      = flag.Bool("large", false, "also write a store past 4 GiB, and a record of 1 GiB")
)

const mib = 1 << 20

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestCostStaysFlatUnderChurn(t *testing.T) {
	for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
		t.Run(mode.String(), func(t *testing.T) {
			dir := crashtest.TempDir(t)
			q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: segment.Options{Sync: mode, SegmentSize: mib}})
			check(t, err)
			defer q.Close()
			items := make([][]byte, 60)
			for i := range items {
				items[i] = make([]byte, 4<<10)
			}
			heap, goroutines := heapInUse(), runtime.NumGoroutine()
			for round := range 4 * *churnFiles {
				_, err := q.AddBatch(items)
				check(t, err)
				if round >= 8 { // Two files are the backlog.
					read, err := q.Read(t.Context(), 0, mmapqueue.Limit{Items: len(items)})
					check(t, err, q.Remove(read[len(read)-1].Seq))
				}
				if round%40 == 39 {
					eventually(t, func() error {
						u, grown, more := crashtest.Measure(dir), heapInUse()-heap, runtime.NumGoroutine()-goroutines
						if u.Disk > 8*mib || u.Resident > 8*mib || u.Mappings > 12 || u.Descriptors > 14 || grown > mib || more > 4 {
							return fmt.Errorf("after %d files: %+v, %d more bytes of heap, %d more goroutines", round/4, u, grown, more)
						}
						return nil
					})
				}
			}
		})
	}
}

// eventually gives the background the time that a loaded machine may need.
func eventually(t *testing.T, holds func() error) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); holds() != nil && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	check(t, holds())
}

func TestMemoryDoesNotGrowWithTheBacklog(t *testing.T) {
	const records, size = 1000, 16 << 10 // four to a file
	dir := crashtest.TempDir(t)
	l := open(t, dir, options(segment.SyncNever))
	wantFew := func(when string) {
		// The cache holds 32 and one more for 8 misses, beside the tail, the spare, the manifest and those on their way out.
		if u := crashtest.Measure(dir); u.Mappings > 56 || u.Descriptors > 56 {
			t.Fatalf("%s: %+v", when, u)
		}
	}
	for range records / 500 {
		appendNumbered(t, l, 500, size-48)
		wantFew("while writing")
	}
	wantNumbered(t, l, 1, records+1, size-48)
	wantFew("after a scan")
	for seq := uint64(1); seq <= records; seq += 7 {
		_, err := l.Get(seq*31%records + 1)
		check(t, err)
	}
	wantFew("after reads at random")
	check(t, l.TruncateFront(records+1))
	eventually(t, func() error {
		if u := crashtest.Measure(dir); u.Disk > 256<<10 || u.Mapped > 256<<10 {
			return fmt.Errorf("drained: %+v", u)
		}
		return nil
	})
}

func countCalls(d *simdisk.Disk) *atomic.Int64 {
	calls := new(atomic.Int64)
	d.SetHook(func(simdisk.Call) error { calls.Add(1); return nil })
	return calls
}

func TestOpenReadsTheTailAndNotTheHistory(t *testing.T) {
	callsToOpen := func(files int) (calls int64) {
		synctest.Test(t, func(t *testing.T) {
			d := newDisk(t)
			appendNumbered(t, open(t, d.Path("log"), options(segment.SyncAlways)), files, 60<<10)
			time.Sleep(2 * time.Second)
			d = mount(t, d.Snapshot().Synced())
			counter := countCalls(d)
			open(t, d.Path("log"), options(segment.SyncAlways))
			calls = counter.Load()
		})
		return calls
	}
	if few, many := callsToOpen(3), callsToOpen(300); many > few {
		t.Fatalf("Open calls the disk %d times for 3 files, and %d times for 300", few, many)
	}
}

func TestIdleStoreIsSmallAndSilent(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
		synctest.Test(t, func(t *testing.T) {
			d := newDisk(t)
			goroutines := runtime.NumGoroutine()
			l := open(t, d.Path("log"), segment.Options{Sync: mode})
			appendNumbered(t, l, 10, 100)
			time.Sleep(5 * time.Second)
			calls := countCalls(d)
			time.Sleep(time.Hour)
			if more := runtime.NumGoroutine() - goroutines; d.Used() >= 256<<10 || calls.Load() > 0 || more > 0 {
				t.Fatalf("%d bytes, %d calls to the disk in an hour, %d goroutines", d.Used(), calls.Load(), more)
			}
		})
	})
}

func TestThousandStoresAreOpenAtOnce(t *testing.T) {
	dir := crashtest.TempDir(t)
	for i := range 1000 {
		appendNumbered(t, open(t, fmt.Sprint(dir, "/", i), segment.Options{Sync: segment.SyncNever}), 1, 100)
	}
	if u := crashtest.Measure(dir); u.Disk > 1000*256<<10 || u.Descriptors > 3000 {
		t.Fatalf("%+v", u)
	}
}

func TestStoreLargerThanTheAddressSpace(t *testing.T) {
	if !*large {
		t.Skip("it writes 5 GiB: run with -large, also with GOARCH=386")
	}
	const records = 5 << 10
	dir := crashtest.TempDir(t)
	l := open(t, dir, segment.Options{Sync: segment.SyncNever})
	appendNumbered(t, l, records, mib)
	check(t, l.Close())
	l = open(t, dir, segment.Options{})
	wantNumbered(t, l, 1, records+1, mib)
	for seq := uint64(1); seq <= records; seq += 61 {
		if data, err := l.Get(seq); err != nil || data[mib-1] != numbered(seq, 1)[0] {
			t.Fatalf("record %d: %v", seq, err)
		}
	}
}

func TestRecordAtTheLimitComesBack(t *testing.T) {
	if !*large || bits.UintSize == 32 {
		t.Skip("it needs 3 GiB of memory: run with -large on a 64-bit system")
	}
	dir := crashtest.TempDir(t)
	l := open(t, dir, segment.Options{})
	appendNumbered(t, l, 1, 1<<30)
	check(t, l.Close())
	wantNumbered(t, open(t, dir, segment.Options{}), 1, 2, 1<<30)
}

func unless(err error, expected ...error) error {
	for _, e := range expected {
		if errors.Is(err, e) {
			return nil
		}
	}
	return err
}

func TestCloseRacesWithEachCallOfALog(t *testing.T) {
	data := numbered(0, 9000)
	same := func(got []byte, err error) error {
		if err == nil && string(got) != string(data) {
			return errors.New("wrong bytes")
		}
		return unless(err, segment.ErrNotFound)
	}
	first := func(l *segment.Log) uint64 { first, _ := l.Bounds(); return first }
	next := func(l *segment.Log) uint64 { _, next := l.Bounds(); return next }
	inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
		var turns atomic.Int64
		logSubject(mode).CloseRaces(t,
			func(l *segment.Log) error { _, err := l.Append(data); return err },
			func(l *segment.Log) error { _, err := l.AppendBatch([][]byte{data, data}); return err },
			func(l *segment.Log) error {
				last, err := l.AppendAsync(data)
				if err == nil {
					err = l.WaitDurable(context.Background(), last)
				}
				return unless(err, segment.ErrNotFound)
			},
			(*segment.Log).Sync,
			func(l *segment.Log) error { return same(l.Get(first(l))) },
			func(l *segment.Log) (err error) {
				for record, readErr := range l.Records(first(l)) {
					err = errors.Join(err, same(record.Data, readErr))
				}
				return err
			},
			func(l *segment.Log) (wrong error) {
				err := l.View(first(l), func(r segment.Record) bool { runtime.Gosched(); wrong = same(r.Data, nil); return wrong == nil })
				return errors.Join(wrong, unless(err, segment.ErrNotFound))
			},
			func(l *segment.Log) error {
				return unless(l.Wait(context.Background(), next(l)+20), segment.ErrNotFound)
			},
			func(l *segment.Log) error { return unless(l.TruncateFront(max(next(l), 20)-19), segment.ErrNotFound) },
			func(l *segment.Log) error {
				switch turns.Add(1) % 16 {
				case 0:
					return l.Reset(next(l))
				case 4, 8, 12:
					return unless(l.TruncateBack(next(l)-1), segment.ErrNotFound)
				}
				return nil
			})
	})
}

func TestCloseRacesWithEachCallOfAQueue(t *testing.T) {
	data := make([]byte, 9000)
	queueSubject(segment.SyncAlways).CloseRaces(t,
		func(q *mmapqueue.Queue) error { _, err := q.Add(data); return err },
		func(q *mmapqueue.Queue) error { _, err := q.AddBatch([][]byte{data, data}); return err },
		func(q *mmapqueue.Queue) error { _, err := q.Peek(); return unless(err, mmapqueue.ErrEmpty) },
		func(q *mmapqueue.Queue) error { _, err := q.PeekWait(context.Background()); return err },
		(*mmapqueue.Queue).Sync,
		func(q *mmapqueue.Queue) error {
			items, err := q.Read(context.Background(), 0, mmapqueue.Limit{Items: 8, Linger: time.Hour})
			if err != nil {
				return err
			}
			return q.Remove(items[len(items)-1].Seq)
		})
}
