package promises

import (
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

// onFirst runs do before the first call of the disk that has the given name and suffix.
func onFirst(d *simdisk.Disk, op, suffix string, do func() error) {
	var met atomic.Bool
	d.SetHook(func(c simdisk.Call) error {
		if c.Op == op && strings.HasSuffix(c.Path, suffix) && !met.Swap(true) {
			return do()
		}
		return nil
	})
}

func TestWritersShareFlushesOnOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const writers, each = 16, 100
	l := open(t, newDisk(t).Path("log"), segment.Options{})
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for range each {
				if _, err := l.Append(nil); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	stats, err := l.Stats()
	if check(t, err); stats.Syncs > writers*each/2 {
		t.Fatalf("%d appends took %d flushes", writers*each, stats.Syncs)
	}
}

// While one flush is under way, the records of those who wait for the next are only in the process.
func TestAnAsyncAppendBehindWaitingWritersSurvivesAKill(t *testing.T) {
	for name, size := range map[string]int{"in the same file": 10, "in the next file": 100 << 10} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDisk(t)
				l := open(t, d.Path("log"), options(segment.SyncAlways))
				appendNumbered(t, l, 1, 10)
				onFirst(d, "Flush", ".seg", func() error { time.Sleep(time.Millisecond); return nil })
				for seq := range uint64(2) {
					go func() { _, _ = l.Append(numbered(2+seq, 10)) }()
					synctest.Wait()
				}
				_, err := l.AppendAsync(numbered(4, size))
				check(t, err)

				after := open(t, mount(t, d.Snapshot()).Path("log"), options(segment.SyncAlways))
				if _, next := after.Bounds(); next != 5 {
					t.Errorf("the log ends before record %d", next)
				}
				check(t, l.Sync())
			})
		})
	}
}

func TestAFailedWriteIsNeverAcknowledged(t *testing.T) {
	d := newDisk(t)
	l := open(t, d.Path("log"), options(segment.SyncAlways))
	appendNumbered(t, l, 3, 10)
	onFirst(d, "Write", ".seg", func() error { return simdisk.ErrIO })
	_, err := l.Append(numbered(4, 10))
	wantErr(t, "the append", err, segment.ErrFailed)
	_, err = l.AppendAsync(numbered(5, 10))
	wantErr(t, "the next", err, segment.ErrFailed)
	wantNumbered(t, l, 1, 4, 10)
	wantErr(t, "close", l.Close(), segment.ErrFailed)
	wantNumbered(t, open(t, d.Path("log"), options(segment.SyncAlways)), 1, 4, 10)
}

func TestZerosAheadOfTheWriterNeverHitItsRecords(t *testing.T) {
	const records, size = 50, 1000
	d := newDisk(t)
	l := open(t, d.Path("log"), options(segment.SyncAlways))
	begun, done := make(chan struct{}), make(chan struct{})
	onFirst(d, "Blank", ".seg", func() error {
		close(begun)
		select {
		case <-done:
		case <-time.After(100 * time.Millisecond): // The writer waits for the zeros, as it should.
		}
		return nil
	})
	appendNumbered(t, l, 1, size)
	<-begun
	appendNumbered(t, l, records-1, size)
	close(done)
	check(t, l.Close())
	wantNumbered(t, open(t, d.Path("log"), readOnly), 1, records+1, size)
}

func TestATrickleLeavesTheHugePagesOfABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), segment.Options{Sync: segment.SyncNever})
		appendNumbered(t, l, 100, 64<<10)
		var last atomic.Pointer[simdisk.Call]
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Flush" && isSegment(c.Path) {
				last.Store(&c)
			}
			return nil
		})
		for range 100 {
			appendNumbered(t, l, 1, 10)
			check(t, l.Sync())
			synctest.Wait()
		}
		if c := last.Load(); c.To > 4<<10 {
			t.Fatalf("the last flush is still far into a large file: %v", c)
		}
		_, err := l.Get(100)
		check(t, err)
	})
}

func TestAFollowerDoesNotVouchForAMarkThatIsNotFlushed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncNever))
		appendNumbered(t, l, 10, 30<<10)
		follower := open(t, d.Path("log"), readOnly)
		onFirst(d, "Flush", "manifest", func() error { time.Sleep(time.Millisecond); return nil })
		check(t, l.TruncateFront(11)) // The mark steps over the dead files.
		synctest.Wait()
		check(t, follower.WaitDurable(t.Context(), 1))

		after := open(t, mount(t, d.Snapshot().Synced()).Path("log"), options(segment.SyncNever))
		if _, next := after.Bounds(); next == 1 {
			t.Fatal("after a power cut, record 1 can be written again")
		}
	})
}

func TestReadersWhoComeBackKeepTheirFilesMapped(t *testing.T) {
	if ^uint(0)>>32 == 0 {
		t.Skip("a 32-bit program keeps four files mapped")
	}
	synctest.Test(t, func(t *testing.T) {
		const files = 100
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncNever))
		appendNumbered(t, l, files, 60<<10)
		readAll := func() {
			for i := range uint64(files) {
				_, err := l.Get(1 + i*37%files)
				check(t, err)
			}
		}
		for range 30 {
			readAll()
		}
		synctest.Wait()
		calls := countCalls(d)
		if readAll(); calls.Load() > files/2 {
			t.Fatalf("a round of reads still calls the disk %d times", calls.Load())
		}
	})
}

func TestATrickleKeepsTheRoomThatAFullDiskCannotReplace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), segment.Options{Sync: segment.SyncNever})
		appendNumbered(t, l, 1, 2<<20) // It gets a file of 8 MiB.
		synctest.Wait()
		d.SetCapacity(8<<20 + 200<<10)
		for range 100 {
			appendNumbered(t, l, 1, 10)
			check(t, l.Sync())
			synctest.Wait()
		}
		appendNumbered(t, l, 16, 64<<10)
	})
}

// A compaction moves the mark over dead files, which are never flushed. Whatever stores the manifest
// meanwhile, as a roll does, must not put the old mark back.
func TestARollDoesNotUndoALeapOverDeadFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 40 << 10 // one to a file
		d := newDisk(t)
		l, err := engine.Open(d.Path("log"), engine.Options(options(segment.SyncNever)), engine.Config{Kind: format.Log})
		check(t, err)
		defer l.Close()
		add := func(seq uint64) { _, err := l.Append(numbered(seq, size)); check(t, err) }
		add(1)
		add(2)
		synctest.Wait()
		var cut *simdisk.Image
		rolled := false
		d.SetHook(func(c simdisk.Call) error {
			switch {
			case !flushes(c, "shale.manifest"):
			case !rolled:
				rolled = true
				add(3)
			case cut == nil && l.Stats().Durable > 2:
				cut = d.Snapshot().Synced()
			}
			return nil
		})
		check(t, l.DropBefore(2))
		d.SetHook(nil)
		after := open(t, mount(t, cut).Path("log"), options(segment.SyncNever))
		wantNumbered(t, after, 2, 4, size)
	})
}
