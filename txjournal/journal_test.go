package txjournal_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

func TestEdgesAreLegal(t *testing.T) {
	dir := newDisk(t).Path("j")
	j := open(t, dir, small(segment.SyncAlways))
	if _, ok := j.HighestID(); ok {
		t.Error("a new journal has a highest id")
	}
	large := value(1, 5*smallFile)
	must(t, j.Compact(t.Context()), j.Begin().Commit(), j.Put(0, nil), j.Update(0, nil), j.Put(7, large), j.Update(7, large),
		j.Put(math.MaxUint64, nil), j.Delete(math.MaxUint64), j.Compact(t.Context()), j.Close())

	j = open(t, dir, small(segment.SyncNever))
	for _, want := range []txjournal.Record{{Data: []byte{}, Updates: [][]byte{{}}}, {ID: 7, Data: large, Updates: [][]byte{large}}} {
		if got, err := j.Get(want.ID); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("record %d: %.20q, %v", want.ID, got.Data, err)
		}
	}
	if id, _ := j.HighestID(); id != math.MaxUint64 {
		t.Errorf("the highest id is %d after its record was compacted away", id)
	}
}

func TestBadCallsAreRefusedAndTheJournalGoesOn(t *testing.T) {
	j := open(t, newDisk(t).Path("j"), small(segment.SyncAlways))
	_, err := j.Get(1)
	for _, err := range []error{err, j.Update(1, nil), j.Delete(1), j.View(1, nil)} {
		wantErr(t, err, segment.ErrNotFound)
	}

	huge := make([]byte, 1<<30+1) // Never touched.
	tx := j.Begin()
	must(t, tx.Put(1, value(1, smallFile)))
	_, err = j.Begin().Prepare(huge)
	for _, err := range []error{err, j.Put(1, huge), tx.Update(1, huge), tx.Put(2, nil), tx.Commit()} {
		wantErr(t, err, segment.ErrTooLarge)
	}

	committed, rolledBack, prepared := j.Begin(), j.Begin(), j.Begin()
	rolledBack.Rollback()
	p, err := prepared.Prepare(nil)
	must(t, err, committed.Commit())
	for _, tx := range []*txjournal.Tx{tx, committed, rolledBack, prepared} {
		tx.Rollback()
		_, prepareErr := tx.Prepare(nil)
		_, asyncErr := tx.CommitAsync()
		for _, err := range []error{tx.Put(1, nil), tx.Update(1, nil), tx.Delete(1), tx.Commit(), prepareErr, asyncErr} {
			wantErr(t, err, txjournal.ErrTxDone)
		}
	}
	must(t, j.Prepared()[0].Abort())
	wantErr(t, p.Commit(), txjournal.ErrTxDone)
	for _, err := range p.Ops() {
		wantErr(t, err, txjournal.ErrTxDone)
	}

	must(t, j.Put(3, nil))
	if s := j.Stats(); s.Records != 1 || s.OpenTxs+s.PreparedTxs != 0 || s.LiveBytes > 100 {
		t.Errorf("the refused calls have left %+v", s)
	}
}

func TestOpenRefuses(t *testing.T) {
	dir := t.TempDir()
	log, err := segment.Open(filepath.Join(dir, "log"), segment.Options{})
	must(t, err, log.Close())
	open(t, filepath.Join(dir, "busy"), txjournal.Options{})
	for name, want := range map[string]error{"log": segment.ErrFormat, "busy": segment.ErrLocked, "none": fs.ErrNotExist} {
		_, err := txjournal.Open(filepath.Join(dir, name), txjournal.Options{Storage: segment.Options{ReadOnly: name == "none"}})
		wantErr(t, err, want)
	}
}

func TestReadOnlyAndClosedJournalsRefuse(t *testing.T) {
	dir := t.TempDir()
	closed := open(t, dir, txjournal.Options{})
	_, err := closed.Begin().Prepare(nil)
	must(t, err, closed.Put(1, nil), closed.Close(), closed.Close())
	_, err = closed.Get(2)
	wantErr(t, err, segment.ErrClosed)
	wantErr(t, closed.ViewAll(nil), segment.ErrClosed)

	follower := open(t, dir, txjournal.Options{Storage: segment.Options{ReadOnly: true}})
	for want, j := range map[error]*txjournal.Journal{segment.ErrClosed: closed, segment.ErrReadOnly: follower} {
		tx := j.Begin()
		_ = tx.Put(1, nil) // Commit reports it.
		for _, err := range []error{j.Put(1, nil), j.Update(1, nil), j.Delete(2), tx.Commit(), j.Prepared()[0].Commit(), j.Sync(), j.Compact(t.Context())} {
			wantErr(t, err, want)
		}
	}
}

func TestNobodySeesACommitBeforeItIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		j := open(t, d.Path("j"), small(segment.SyncAlways))
		must(t, j.Put(1, nil))
		synctest.Wait()
		device := make(chan struct{})
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Flush" {
				<-device
			}
			return nil
		})
		tx := j.Begin()
		must(t, tx.Delete(1), tx.Put(2, nil))
		ticket, err := tx.CommitAsync()
		must(t, err)
		var wg sync.WaitGroup
		var updateErr, deleteErr error
		wg.Go(func() { updateErr = j.Update(2, nil) })
		wg.Go(func() { deleteErr = j.Delete(1) })
		synctest.Wait()
		ids := slices.Collect(j.IDs())
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		waitErr := j.WaitDurable(ctx, ticket)

		close(device)
		wg.Wait()
		wantErr(t, waitErr, context.Canceled)
		wantErr(t, deleteErr, segment.ErrNotFound)
		must(t, updateErr, j.WaitDurable(t.Context(), ticket))
		if after := slices.Collect(j.IDs()); fmt.Sprint(ids, after) != "[1] [2]" {
			t.Errorf("the ids were %v before the flush and %v after it", ids, after)
		}
	})
}

// Each of these answers tells its caller that an earlier write is safe.
func TestNoAnswerRestsOnAWriteThatIsNotDurable(t *testing.T) {
	for name, ask := range map[string]func(*testing.T, *txjournal.Journal, *txjournal.Prepared){
		"a second decision": func(t *testing.T, _ *txjournal.Journal, p *txjournal.Prepared) {
			if err := p.Commit(); !errors.Is(err, txjournal.ErrTxDone) {
				t.Error(err)
			}
		},
		"the ticket of an empty commit": func(t *testing.T, j *txjournal.Journal, _ *txjournal.Prepared) {
			ticket, err := j.Begin().CommitAsync()
			if err = errors.Join(err, j.WaitDurable(t.Context(), ticket)); err != nil {
				t.Error(err)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDisk(t)
			j := open(t, d.Path("j"), small(segment.SyncAlways))
			p, err := j.Begin().Prepare(nil)
			must(t, err)
			synctest.Wait()
			device := make(chan struct{})
			d.SetHook(func(c simdisk.Call) error {
				if c.Op == "Flush" {
					<-device
				}
				return nil
			})
			var wg sync.WaitGroup
			var answered atomic.Bool
			wg.Go(func() { err = p.Commit() })
			synctest.Wait()
			wg.Go(func() { ask(t, j, p); answered.Store(true) })
			if synctest.Wait(); answered.Load() {
				t.Errorf("%s did not wait for the flush", name)
			}
			close(device)
			wg.Wait()
			must(t, err)
		})
	}
}

func TestCommitAsyncBecomesVisibleByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := open(t, newDisk(t).Path("j"), small(segment.SyncAlways))
		tx := j.Begin()
		must(t, tx.Put(1, nil))
		_, err := tx.CommitAsync()
		synctest.Wait()
		must(t, err, j.View(1, func(txjournal.Record) {}))
	})
}

func TestRecordsAreOfOneMomentWhateverTheLoopDoes(t *testing.T) {
	const records = 100
	j := open(t, crashtest.TempDir(t), small(segment.SyncNever))
	for id := range uint64(records) {
		must(t, j.Put(id*37%records, value(id*37%records, 5000)), j.Update(id*37%records, nil))
	}
	next := uint64(0)
	for r, err := range j.Records() {
		must(t, err)
		if r.ID != next || !bytes.Equal(r.Data, value(next, 5000)) || len(r.Updates) != 1 {
			t.Fatalf("got record %d as %.8q, want %d as it was", r.ID, r.Data, next)
		}
		next++
		must(t, j.Put(records-next, value(999, 9000)), j.Put(records+next, nil))
		if next%20 == 1 {
			must(t, j.Compact(t.Context()))
		}
	}
	if next != records {
		t.Errorf("got %d records of %d", next, records)
	}
	wantErr(t, j.ViewAll(func(txjournal.Record) bool { return j.Close() == nil }), segment.ErrClosed)
}

// Each writer moves money among accounts of its own, so any state that holds a part of a
// transaction, or that compaction has set back, shows in a total or in the writer's own books.
func TestTransfersBesideCompactionAndReaders(t *testing.T) {
	const writers, each = 4, 8
	for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
		dir := t.TempDir()
		j := open(t, dir, small(mode))
		for id := range uint64(writers * each) {
			must(t, j.Put(id, amount(0, nil)))
		}
		follower := open(t, dir, txjournal.Options{Storage: segment.Options{ReadOnly: true}})
		ctx, done := context.WithCancel(t.Context())
		var readers, working sync.WaitGroup
		for _, reader := range []*txjournal.Journal{j, follower} {
			readers.Go(func() {
				for ctx.Err() == nil {
					runtime.Gosched()
					total, n := int64(0), 0
					err := reader.ViewAll(func(r txjournal.Record) bool { total += balanceOf(r); n++; return true })
					overtaken := reader == follower && errors.Is(err, segment.ErrNotFound)
					if !overtaken && (err != nil || total != 0 || n != writers*each) {
						t.Errorf("%v: %d accounts hold %d: %v", mode, n, total, err)
						return
					}
				}
			})
		}
		var books [writers * each]int64
		for w := range uint64(writers) {
			working.Go(func() {
				rng := rand.New(rand.NewPCG(w, 1))
				for range 100 {
					from, to, tx := w*each+rng.Uint64N(each), w*each+rng.Uint64N(each), j.Begin()
					books[from]--
					err := tx.Put(from, amount(books[from], make([]byte, rng.IntN(12_000))))
					books[to]++
					if err = errors.Join(err, tx.Update(to, amount(1, nil)), tx.Commit()); err != nil {
						t.Error(err)
					}
				}
			})
		}
		working.Wait()
		done()
		readers.Wait()
		if j.Stats().CopiedBytes == 0 {
			t.Error("compaction never ran")
		}
		must(t, j.Close())
		for _, j := range []*txjournal.Journal{follower, open(t, dir, small(mode))} {
			for id, want := range books {
				if r, err := j.Get(uint64(id)); err != nil || balanceOf(r) != want {
					t.Fatalf("%v: account %d is off its books: %v", mode, id, err)
				}
			}
		}
	}
}

// spoil flips a bit of the first copy of text in the journal's files.
func spoil(t *testing.T, dir string, text []byte) (path string) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.seg")) // The pattern is sound.
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		if at := bytes.Index(data, text); at >= 0 {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			must(t, err)
			_, err = f.WriteAt([]byte{text[0] ^ 1}, int64(at))
			must(t, err, f.Close())
			return path
		}
	}
	t.Fatalf("%q is in no file", text)
	return ""
}

func TestDamageUnderAnOpenJournalStaysLocal(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir, small(segment.SyncNever))
	must(t, j.Put(1, []byte("replaced")), j.Put(1, nil), j.Put(2, []byte("rotten")), j.Put(3, nil))
	spoil(t, dir, []byte("replaced"))
	spoil(t, dir, []byte("rotten"))
	var seen []string
	for r, err := range j.Records() {
		seen = append(seen, fmt.Sprint(r.ID, errors.Is(err, segment.ErrCorrupt)))
	}
	if got := strings.Join(seen, ", "); got != "1 false, 2 true, 3 false" {
		t.Errorf("Records gave %s", got)
	}
	wantErr(t, j.Compact(t.Context()), segment.ErrCorrupt)
	must(t, j.Delete(2), j.Compact(t.Context()), j.Close())
	if n := open(t, dir, txjournal.Options{}).Len(); n != 2 {
		t.Errorf("%d records are left", n)
	}
}

// damagedJournal has lost the start of a transaction over several files, and holds record 99.
func damagedJournal(t *testing.T) (dir, file string) {
	dir = t.TempDir()
	j := open(t, dir, small(segment.SyncAlways))
	tx := j.Begin()
	for id := range uint64(5) {
		must(t, tx.Put(id, value(id, 40_000)))
	}
	must(t, tx.Commit(), j.Put(99, nil))
	for tally, err := range j.Tallies() {
		if err != nil || !tally.Committed || len(tally.Counts) != 5 || tally.Counts[4] != (txjournal.FileCount{File: tally.File, Count: 1}) {
			t.Errorf("the commit is %+v, %v", tally, err)
		}
	}
	must(t, j.Close())
	return dir, spoil(t, dir, value(0, 16))
}

func TestSalvageKeepsTheDamagedFile(t *testing.T) {
	dir, file := damagedJournal(t)
	before, err := os.ReadFile(file)
	must(t, err)
	opts := small(segment.SyncAlways)
	opts.Salvage, opts.Storage.ReadOnly = true, true
	dry := open(t, dir, opts)
	if r := dry.Report(); len(r.Dropped) != 1 || len(r.Kept) != 0 {
		t.Errorf("a dry run reports %+v", r)
	}
	must(t, dry.Close())
	_, err = txjournal.Open(dir, txjournal.Options{})
	if damage, ok := errors.AsType[*segment.CorruptError](err); !ok || damage.File != file {
		t.Fatalf("Open: %v, want damage in %s", err, file)
	}

	opts.Storage.ReadOnly = false
	j := open(t, dir, opts)
	r := j.Report()
	if j.Len() != 1 || len(r.Dropped) != 1 || r.Dropped[0].Reason != txjournal.Voided || len(r.Dropped[0].Ops) != 4 || r.Damage[0].File != file {
		t.Fatalf("%d records, and the report %+v", j.Len(), r)
	}
	if kept, err := os.ReadFile(r.Kept[0]); err != nil || !bytes.Equal(kept, before) {
		t.Errorf("the copy differs from the damaged file: %v", err)
	}
}

func TestSalvageCanBeCutAtEachStep(t *testing.T) {
	dir, _ := damagedJournal(t)
	files := map[string][]byte{}
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		files["j/"+e.Name()], err = os.ReadFile(filepath.Join(dir, e.Name()))
		must(t, err)
	}
	opts := small(segment.SyncNever)
	opts.Salvage = true
	salvage := func(d *simdisk.Disk) {
		j := open(t, d.Path("j"), opts)
		if ids := slices.Collect(j.IDs()); !slices.Equal(ids, []uint64{99}) {
			t.Fatalf("the salvage holds %v", ids)
		}
		must(t, j.Close())
		if !slices.ContainsFunc(slices.Collect(maps.Keys(d.Snapshot().Files())), func(name string) bool { return strings.HasSuffix(name, ".damaged") }) {
			t.Fatal("the damaged file is gone")
		}
		must(t, d.Close())
	}
	d := simdisk.ImageOf(files).Mount()
	var mu sync.Mutex
	var images []*simdisk.Image
	d.SetHook(func(simdisk.Call) error {
		mu.Lock()
		defer mu.Unlock()
		images = append(images, d.Snapshot())
		return nil
	})
	salvage(d)
	rng := rand.New(rand.NewPCG(1, 1))
	for _, image := range slices.Compact(images) {
		salvage(image.Mount())
		salvage(image.Cut(rng).Mount())
	}
}
