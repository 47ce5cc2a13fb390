package txjournal_test

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

// The writer never pauses, and the disk yields at each call, so the writer outruns compaction.
func TestChurnKeepsDiskAndWritesBounded(t *testing.T) {
	t.Parallel()
	const records, size, puts = 1500, 1 << 10, 8000
	for name, hot := range map[string]uint64{"uniform": records, "skewed": records / 100} {
		for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
			d := newDisk(t)
			j, data, rng := open(t, d.Path("j"), small(mode)), value(1, size), rand.New(rand.NewPCG(1, 1))
			forgotten, waiting := j.Begin(), j.Begin()
			must(t, forgotten.Put(records, value(2, 10_000)), waiting.Put(records+1, data))
			_, err := waiting.Prepare(nil)
			must(t, err)
			d.SetHook(func(simdisk.Call) error { runtime.Gosched(); return nil })
			var peak int64
			for i := range uint64(puts) {
				tx := j.Begin()
				if i >= records {
					i = rng.Uint64N(hot)
				}
				must(t, tx.Put(i, data))
				_, err := tx.CommitAsync()
				must(t, err)
				peak = max(peak, d.Used())
			}
			s := j.Stats()
			if limit := s.LiveBytes*5/2 + 16*smallFile; peak > limit {
				t.Errorf("%s, %v: %d live bytes took up to %d of disk, want at most %d", name, mode, s.LiveBytes, peak, limit)
			}
			if written := s.WrittenBytes + s.CopiedBytes; written > puts*size*22/10 {
				t.Errorf("%s, %v: %d bytes were written for %d", name, mode, written, puts*size)
			}
			if s.OpenTxs != 1 || s.PreparedTxs != 1 {
				t.Errorf("%d open and %d prepared transactions", s.OpenTxs, s.PreparedTxs)
			}
			must(t, forgotten.Commit(), j.View(records, func(txjournal.Record) {}), j.Close())
		}
	}
}

func TestAnIdleJournalShrinksAndFallsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		j := open(t, d.Path("j"), txjournal.Options{Storage: segment.Options{Sync: segment.SyncNever}})
		must(t, j.Put(0, nil))
		time.Sleep(time.Minute)
		if used := d.Used(); used >= 256<<10 {
			t.Errorf("a new journal takes %d bytes", used)
		}
		for id := range uint64(200) {
			must(t, j.Put(1+id, value(id, 50_000)))
		}
		for id := range uint64(200) {
			must(t, j.Delete(1+id))
		}
		time.Sleep(10 * time.Second)
		if used := d.Used(); used > 1<<20 {
			t.Errorf("one small record takes %d bytes", used)
		}
		d.SetHook(func(c simdisk.Call) error { t.Error("an idle journal calls", c); return nil })
		time.Sleep(time.Hour)
		d.SetHook(nil)
	})
}

func TestRecordsThatDieYoungAreNeitherCopiedNorFlushed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		j, data := open(t, d.Path("j"), small(segment.SyncNever)), value(1, 1000)
		var flushed atomic.Int64
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Flush" && strings.HasSuffix(c.Path, ".seg") {
				flushed.Add(int64(c.To - c.From))
			}
			return nil
		})
		for i := range uint64(2000) {
			must(t, j.Put(i%5, data))
			synctest.Wait()
		}
		if s := j.Stats(); s.CopiedBytes > s.WrittenBytes/100 || flushed.Load() > s.WrittenBytes/5 || len(s.Files) > 2 {
			t.Errorf("%d bytes were flushed: %+v", flushed.Load(), s)
		}
	})
}

func TestATransactionNeedNotFitInMemory(t *testing.T) {
	const size, puts = 64 << 10, 1000
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	dir, opts := crashtest.TempDir(t), txjournal.Options{Storage: segment.Options{Sync: segment.SyncNever}}
	j, before := open(t, dir, opts), heap()
	tx := j.Begin()
	for id := range uint64(puts) {
		must(t, tx.Put(id, value(id, size)))
	}
	whileOpen := heap()
	_, err := tx.Prepare(nil)
	must(t, err, j.Close())
	j = open(t, dir, opts)
	if grown := max(whileOpen, heap()) - before; grown > puts*size/20 {
		t.Errorf("a transaction of %d bytes takes %d of heap", puts*size, grown)
	}
	if must(t, j.Prepared()[0].Commit()); j.Len() != puts {
		t.Errorf("it has put %d records", j.Len())
	}
}

// Nobody else frees a byte here, and the deletes leave something live in every file.
func TestAJournalThatFillsItsDiskGetsOutAgainAndAgain(t *testing.T) {
	t.Parallel()
	const capacity = 6 << 20
	for _, c := range []struct {
		fileSize int64
		size     int
	}{{0, 4000}, {smallFile, 4000}, {0, 200}} {
		d, opts := newDisk(t), small(segment.SyncNever)
		d.SetCapacity(capacity)
		opts.Storage.SegmentSize = c.fileSize
		j, data, rng, next := open(t, d.Path("j"), opts), value(1, c.size), rand.New(rand.NewPCG(1, 1)), uint64(0)
		for round := range 4 {
			err := j.Put(next, data)
			for ; err == nil; err = j.Put(next, data) {
				next++
			}
			if live := j.Stats().LiveBytes; !errors.Is(err, segment.ErrNoSpace) || live < capacity*2/5 {
				t.Fatalf("%+v, round %d: %v, with %d live bytes", c, round, err, live)
			}
			if round%2 == 1 {
				must(t, j.Close())
				j = open(t, d.Path("j"), opts)
			}
			for id := range j.IDs() {
				if rng.IntN(2) == 0 {
					must(t, j.Delete(id))
				}
			}
		}
	}
}
