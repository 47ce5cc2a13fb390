package txjournal_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

// eachFileSize runs a test on fake time, with files of one small size and with files that double.
func eachFileSize(t *testing.T, test func(*testing.T, txjournal.Options)) {
	for _, size := range []int64{smallFile, 0} {
		opts := small(segment.SyncNever)
		opts.Storage.SegmentSize = size
		t.Run(fmt.Sprint("files of ", size), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { test(t, opts) })
		})
	}
}

// fill writes until the disk has not a byte left, and returns how many writes it took.
func fill(t *testing.T, d *simdisk.Disk, capacity int64, write func(n uint64) error) (n uint64) {
	t.Helper()
	d.SetCapacity(capacity)
	for ; ; n++ {
		if err := write(n); errors.Is(err, segment.ErrNoSpace) {
			synctest.Wait()
			d.SetCapacity(d.Used())
			return n
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

// The oldest file holds every Put, so its copy is as large as the whole journal.
func TestAFullDiskOfUpdatesEmpties(t *testing.T) {
	eachFileSize(t, func(t *testing.T, opts txjournal.Options) {
		const records = 200
		d := newDisk(t)
		j := open(t, d.Path("j"), opts)
		waiting, err := j.Begin().Prepare(nil)
		must(t, err)
		fill(t, d, 2<<20, func(n uint64) error {
			if n < records {
				return j.Put(n, nil)
			}
			return j.Update(n%records, value(n, 1000))
		})
		for id := range uint64(records - 2) {
			if err := j.Delete(id); err != nil {
				t.Fatalf("with %d records left: %v", j.Len(), err)
			}
			time.Sleep(time.Second)
		}
		must(t, waiting.Abort(), j.Put(0, value(0, 200_000)))
	})
}

// The crash leaves the reserve's room free, and no reserve. The deletes must not use it all up.
func TestAFullDiskEmptiesAfterACrash(t *testing.T) {
	eachFileSize(t, func(t *testing.T, opts txjournal.Options) {
		d := newDisk(t)
		j := open(t, d.Path("j"), opts)
		records := fill(t, d, 2<<20, func(n uint64) error { return j.Put(n, nil) })
		must(t, j.Delete(0))
		synctest.Wait()
		crashed := d.Snapshot().Mount()
		t.Cleanup(func() { must(t, crashed.Close()) })
		crashed.SetCapacity(d.Used())
		j = open(t, crashed.Path("j"), opts)
		for id := records - 1; id > records/2; id-- {
			if err := j.Delete(id); err != nil {
				t.Fatalf("with %d of %d records left: %v", j.Len(), records, err)
			}
		}
	})
}

func TestAnIdleJournalOnASmallDiskFallsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, opts := newDisk(t), small(segment.SyncNever)
		opts.Storage.SegmentSize = 0
		j := open(t, d.Path("j"), opts)
		records := fill(t, d, 8<<20, func(n uint64) error { return j.Put(n, value(n, 10_000)) })
		for id := range records / 4 {
			must(t, j.Delete(id))
		}
		for id := range records {
			_ = j.Put(records-1-id%10, value(id, 10_000))
		}
		time.Sleep(10 * time.Second)
		before := j.Stats()
		time.Sleep(10 * time.Second)
		if copied := j.Stats().CopiedBytes - before.CopiedBytes; copied > 0 {
			t.Errorf("an idle journal of %d live bytes has copied %d", before.LiveBytes, copied)
		}
	})
}

// Each is decided in another file than it lies in, so its copy has a recount that is longer than itself.
func TestCompactionOfTinyTransactionsComesToAnEnd(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		j := open(t, d.Path("j"), small(segment.SyncNever))
		for id := range uint64(8000) {
			tx := j.Begin()
			_ = tx.Put(id, nil) // Prepare reports it.
			_, err := tx.Prepare(nil)
			must(t, err)
		}
		var syncs atomic.Int64
		d.SetHook(func(c simdisk.Call) error {
			if c.IsSync() && syncs.Add(1) > 2000 {
				t.Error("it goes round and round")
				return simdisk.ErrIO
			}
			return nil
		})
		for _, p := range j.Prepared() {
			must(t, p.Commit())
		}
		time.Sleep(10 * time.Second)
	})
}

func TestCompactKeepsNoDeadFileForReuse(t *testing.T) {
	d, secret := newDisk(t), []byte("what was deleted")
	j := open(t, d.Path("j"), txjournal.Options{Storage: segment.Options{Sync: segment.SyncNever}})
	must(t, j.Put(1, value(1, 100)), j.Put(2, bytes.Repeat(secret, 20_000)), j.Put(3, nil), j.Compact(t.Context()))
	must(t, j.Delete(2), j.Compact(t.Context()))
	for name, content := range d.Snapshot().Files() {
		if bytes.Contains(content, secret) {
			t.Errorf("%s holds it", name)
		}
	}
}

// The loop keeps the space of each file that is dropped under it, so copies would only use up the reserve.
func TestAFullDiskEmptiesFromALoop(t *testing.T) {
	eachFileSize(t, func(t *testing.T, opts txjournal.Options) {
		d := newDisk(t)
		j := open(t, d.Path("j"), opts)
		fill(t, d, 4<<20, func(n uint64) error { return j.Put(n, value(n, 1000)) })
		for r, err := range j.Records() {
			if must(t, err); r.ID%2 == 0 {
				must(t, j.Delete(r.ID))
				synctest.Wait()
			}
		}
		time.Sleep(5 * time.Second)
		must(t, j.Put(0, value(0, 200_000)))
	})
}

func TestAFullDiskEmptiesAfterTooManyDeletesAtOnce(t *testing.T) {
	eachFileSize(t, func(t *testing.T, opts txjournal.Options) {
		d := newDisk(t)
		j := open(t, d.Path("j"), opts)
		records := fill(t, d, 2<<20, func(n uint64) error { return j.Put(n, nil) })
		tx := j.Begin()
		for id := range records {
			_ = tx.Delete(id) // Commit reports it.
		}
		wantErr(t, tx.Commit(), segment.ErrNoSpace)
		for id := range records / 2 {
			if err := j.Delete(records - 1 - id); err != nil {
				t.Fatalf("with %d of %d records left: %v", j.Len(), records, err)
			}
		}
	})
}

// The oldest file holds every Put, and the records that stay are far larger than the reserve.
func TestAFullDiskTakesPutsOnceAThirdOfItsUpdatesAreGone(t *testing.T) {
	for size, capacity := range map[int]int64{1000: 3 << 20, 4: 1 << 20} {
		eachFileSize(t, func(t *testing.T, opts txjournal.Options) {
			const records = 30
			d := newDisk(t)
			j := open(t, d.Path("j"), opts)
			fill(t, d, capacity, func(n uint64) error {
				if n < records {
					return j.Put(n, nil)
				}
				return j.Update(n%records, value(n, size))
			})
			for id := range uint64(records / 3) {
				must(t, j.Delete(id))
			}
			time.Sleep(5 * time.Second)
			must(t, j.Put(0, value(0, 30_000)))
			before, err := readState(j)
			must(t, err, j.Close())
			after, err := readState(open(t, d.Path("j"), opts))
			if must(t, err); !maps.Equal(before, after) {
				t.Error("a reopen has changed the records")
			}
		})
	}
}

// The files die at once, and their deletes, which must be written again, are more than the reserve holds.
func TestAFullDiskDropsAHugeTransactionOfDeletesInSteps(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		j := open(t, d.Path("j"), small(segment.SyncNever))
		tx := j.Begin()
		for id := range uint64(80_000) {
			_ = tx.Delete(1<<20 + id) // Prepare reports it.
		}
		p, err := tx.Prepare(nil)
		must(t, err)
		fill(t, d, d.Used()+1<<20, func(n uint64) error { return j.Put(n, value(n, 1000)) })
		must(t, p.Commit())
		time.Sleep(5 * time.Second)
		must(t, j.Put(0, value(0, 100_000)))
	})
}

// The decisions free nothing here, and the copies are longer than what was prepared.
func TestAFullDiskDecidesAllThatIsPrepared(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		j := open(t, d.Path("j"), small(segment.SyncNever))
		must(t, j.Put(1, nil))
		fill(t, d, 2<<20, func(uint64) error {
			tx := j.Begin()
			_ = tx.Update(1, nil) // Prepare reports it.
			_, err := tx.Prepare(nil)
			return err
		})
		for _, p := range j.Prepared() {
			must(t, p.Commit())
		}
	})
}
