package promises

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

const tailRecord = 40 // bytes

// unsyncedTail returns the files of a log that died with three records synced and three not,
// the name of its segment, and the offset of the first unsynced record.
func unsyncedTail(t *testing.T) (files map[string][]byte, name string, offset int) {
	d := newDisk(t)
	l := open(t, d.Path("log"), options(segment.SyncNever))
	appendNumbered(t, l, 3, tailRecord)
	check(t, l.Sync())
	appendNumbered(t, l, 3, tailRecord)
	files = d.Snapshot().Files()
	return files, segmentsOf(files)[0], format.Start + 3*format.RecordSize(tailRecord)
}

// wantRecovery opens files, finds the records before next, appends one, and finds that too.
func wantRecovery(t *testing.T, files map[string][]byte, next uint64) (logged string) {
	t.Helper()
	var messages bytes.Buffer
	opts := options(segment.SyncAlways)
	opts.Logger = slog.New(slog.NewTextHandler(&messages, nil))
	d := mount(t, simdisk.ImageOf(files))
	l := open(t, d.Path("log"), opts)
	wantNumbered(t, l, 1, next, tailRecord)
	appendNumbered(t, l, 1, tailRecord)
	after := mount(t, d.Snapshot().Synced())
	wantNumbered(t, open(t, after.Path("log"), options(segment.SyncAlways)), 1, next+1, tailRecord)
	check(t, l.Close())
	return messages.String()
}

func with(files map[string][]byte, name string, change func([]byte) []byte) map[string][]byte {
	files = maps.Clone(files)
	files[name] = change(slices.Clone(files[name]))
	return files
}

func TestTailTornAtAnyByteIsCutAndReported(t *testing.T) {
	files, name, start := unsyncedTail(t)
	size := format.RecordSize(tailRecord)
	for at := range 3 * size {
		next := uint64(4 + at/size)
		wantRecovery(t, with(files, name, func(b []byte) []byte { return b[:start+at] }), next)
		wantRecovery(t, with(files, name, func(b []byte) []byte { clear(b[start+at:]); return b }), next)
		logged := wantRecovery(t, with(files, name, func(b []byte) []byte { b[start+at] ^= 0x55; return b }), next)
		// Only a valid header tells a torn record from the bytes that a reused file held before.
		if at != min(max(at, 2*size), 2*size+format.RecordHeaderSize-1) && !strings.Contains(logged, "torn") {
			t.Fatalf("a tear at byte %d is reported as %q", at, logged)
		}
	}
}

func TestAnyLengthInTheTailIsATear(t *testing.T) {
	files, name, start := unsyncedTail(t)
	for _, length := range []uint32{0, 1, 1 << 16, 1 << 30, math.MaxInt32, math.MaxInt32 + 1, math.MaxUint32 - 15, math.MaxUint32} {
		wantRecovery(t, with(files, name, func(b []byte) []byte { binary.LittleEndian.PutUint32(b[start:], length); return b }), 4)
	}
}

func TestHalfMadeNewestFileIsReplaced(t *testing.T) {
	files, name, _ := unsyncedTail(t)
	for _, size := range []int{0, 1, format.Start - 1, format.Start, 64 << 10} {
		wantRecovery(t, with(files, strings.Replace(name, "1.seg", "2.seg", 1), func([]byte) []byte { return make([]byte, size) }), 7)
	}
}

func TestDamagedHeaderTakesNoRecordBehindTheMark(t *testing.T) {
	files, name, _ := unsyncedTail(t)
	for at := range format.Start {
		wantRecovery(t, with(files, name, func(b []byte) []byte { b[at] ^= 1; return b }), 7)
	}
}

func TestDamageAfterACrashIsNotTakenForATornTail(t *testing.T) {
	for _, crash := range []string{"kill", "power cut two seconds later"} {
		synctest.Test(t, func(t *testing.T) {
			d := newDisk(t)
			appendNumbered(t, open(t, d.Path("log"), options(segment.SyncAlways)), 6, tailRecord)
			files := d.Snapshot().Files()
			if crash != "kill" {
				time.Sleep(2 * time.Second)
				files = d.Snapshot().Synced().Files()
			}
			for seq := range uint64(6) {
				at := format.Start + int(seq)*format.RecordSize(tailRecord) + format.RecordHeaderSize
				damaged := mount(t, simdisk.ImageOf(with(files, segmentsOf(files)[0], func(b []byte) []byte { b[at]++; return b })))
				l := open(t, damaged.Path("log"), options(segment.SyncAlways))
				_, err := l.Get(seq + 1)
				wantErr(t, crash, err, segment.ErrCorrupt)
				if _, next := l.Bounds(); next != 7 {
					t.Fatalf("%s: damage to record %d ends the log before %d", crash, seq+1, next)
				}
			}
		})
	}
}

func TestOpenDeletesNothingAroundDamage(t *testing.T) {
	d := newDisk(t)
	l := open(t, d.Path("log"), options(segment.SyncAlways))
	appendNumbered(t, l, 10, 30<<10)
	check(t, l.Close())
	files := d.Snapshot().Files()
	for _, name := range segmentsOf(files) {
		before := with(files, name, func(b []byte) []byte { clear(b[:len(b)/2]); return b })
		damaged := mount(t, simdisk.ImageOf(before))
		check(t, open(t, damaged.Path("log"), options(segment.SyncAlways)).Close())
		after := damaged.Snapshot().Files()
		for _, kept := range segmentsOf(before) {
			if len(after[kept]) < 60<<10 || !bytes.HasPrefix(before[kept][format.Start:], after[kept][format.Start:]) {
				t.Fatalf("with %s damaged, Open changed the records of %s", name, kept)
			}
		}
	}
}

func TestFrontPastTheRecoveredEndStartsAnEmptyQueue(t *testing.T) {
	d := newDisk(t)
	s := queueSubject(segment.SyncNever)
	q, err := s.Open(d.Path("q"))
	check(t, err)
	_, err = q.AddBatch([][]byte{{1}, {2}, {3}})
	check(t, err)
	synced := d.Snapshot().Synced().Files()
	check(t, q.Remove(2))
	synced["q/consumer.cursor"] = d.Snapshot().Files()["q/consumer.cursor"]
	check(t, q.Close())

	q, err = s.Open(mount(t, simdisk.ImageOf(synced)).Path("q"))
	check(t, err)
	defer q.Close()
	seq, err := q.Add([]byte("new"))
	check(t, err)
	if item, err := q.Peek(); err != nil || seq != 3 || item.Seq != 3 || string(item.Data) != "new" || q.Len() != 1 {
		t.Fatalf("added %d, and the first of %d items is %d, %q, %v", seq, q.Len(), item.Seq, item.Data, err)
	}
}

func TestRemovedItemsStayRemovedWhereverTheHeadLies(t *testing.T) {
	dir, s := newDisk(t).Path("q"), queueSubject(segment.SyncAlways)
	for seq := uint64(1); seq <= 12; seq++ {
		for reopen := range 6 {
			q, err := s.Open(dir)
			check(t, err)
			_, err = q.Peek()
			wantErr(t, fmt.Sprint("reopen ", reopen, " at ", seq), err, mmapqueue.ErrEmpty)
			if reopen == 5 {
				added, err := q.Add(make([]byte, 16<<10-3*format.RecordHeaderSize)) // Four fill a file exactly.
				if check(t, err, q.Remove(added)); added != seq {
					t.Fatalf("item %d is numbered %d", seq, added)
				}
			}
			check(t, q.Close())
		}
	}
}

func TestLogGoesOnFromATruncationAtAnyRecord(t *testing.T) {
	const records, size = 9, 20 << 10
	for seq := uint64(1); seq <= records+1; seq++ {
		for _, end := range []string{"front", "back"} {
			d := newDisk(t)
			l := open(t, d.Path("log"), options(segment.SyncNever))
			appendNumbered(t, l, records, size)
			first, next := uint64(1), seq
			if end == "back" {
				check(t, l.TruncateBack(seq))
			} else {
				first, next = seq, records+1
				check(t, l.TruncateFront(seq), l.Sync())
			}
			l = open(t, mount(t, d.Snapshot().Synced()).Path("log"), options(segment.SyncNever))
			wantNumbered(t, l, first, next, size)
			appendNumbered(t, l, 1, size)
			wantNumbered(t, l, first, next+1, size)
		}
	}
}

func TestIntervalAndFrontAreDurableOnTime(t *testing.T) {
	for _, size := range []int{10, 30 << 10} { // Only the large records roll and reclaim files.
		synctest.Test(t, func(t *testing.T) {
			d, opts := newDisk(t), options(segment.SyncInterval)
			l := open(t, d.Path("log"), opts)
			wantAfter := func(wait time.Duration, first, next uint64) {
				time.Sleep(wait)
				synctest.Wait()
				wantNumbered(t, open(t, mount(t, d.Snapshot().Synced()).Path("log"), opts), first, next, size)
			}
			for seq := uint64(1); seq < 20; seq += 3 {
				appendNumbered(t, l, 3, size)
				wantAfter(100*time.Millisecond, max(seq, 2)-1, seq+3)
				check(t, l.TruncateFront(seq+2))
				wantAfter(time.Second, seq+2, seq+3)
			}
		})
	}
}

// Writers share flushes, while a reader and a follower note all that they are shown.
func TestNobodySeesWhatACrashCouldTakeBack(t *testing.T) {
	type pair struct {
		*segment.Log
		dir string
	}
	const writers = 4
	s := crashtest.Subject[pair]{
		Steps: 3,
		Open: func(dir string) (pair, error) {
			l, err := segment.Open(dir, options(segment.SyncAlways))
			return pair{l, dir}, err
		},
		Lane: func(key string) string { return key[:1] },
		Read: func(p pair) (crashtest.State, error) {
			state := crashtest.State{}
			return state, p.View(1, func(r segment.Record) bool { state[string(r.Data[:9])] = crashtest.Digest(r.Data); return true })
		},
		Step: func(p pair, r *crashtest.Run) error {
			_, from := p.Bounds()
			errs := make([]error, writers+2)
			var group sync.WaitGroup
			for i := range writers {
				data := append(fmt.Appendf(nil, "%d%08x", i, r.Uint32()), r.Bytes(r.IntN(20000))...)
				group.Go(func() {
					change := crashtest.State{string(data[:9]): crashtest.Digest(data)}
					errs[i] = r.Do(change, crashtest.Durable, func() error { _, err := p.Append(data); return err })
				})
			}
			look := func(l *segment.Log) (err error) {
				for range 8 {
					err = errors.Join(err, l.View(from, func(record segment.Record) bool { r.Saw(string(record.Data[:9])); return true }))
					runtime.Gosched()
				}
				return err
			}
			group.Go(func() { errs[writers] = look(p.Log) })
			group.Go(func() {
				follower, err := segment.Open(p.dir, readOnly)
				if err == nil {
					err = errors.Join(look(follower), follower.Close())
				}
				errs[writers+1] = err
			})
			group.Wait()
			return errors.Join(errs...)
		},
	}
	s.Cuts(t)
	s.Failures(t)
}

func TestOldManifestDoesNotHideRecordsFromAfterAReset(t *testing.T) {
	const size = 40 << 10
	d := newDisk(t)
	l := open(t, d.Path("log"), options(segment.SyncAlways))
	check(t, l.Reset(100))
	old := d.Snapshot().Files()["log/shale.manifest"]
	check(t, l.Reset(1))
	appendNumbered(t, l, 5, size)
	check(t, l.TruncateFront(3), l.Close())
	files := with(d.Snapshot().Files(), "log/shale.manifest", func([]byte) []byte { return old })
	wantNumbered(t, open(t, mount(t, simdisk.ImageOf(files)).Path("log"), options(segment.SyncAlways)), 3, 6, size)
}
