package compat_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

var create = flag.Bool("create", false, "write the stores of the current format version that are missing")

var storage = segment.Options{SegmentSize: 64 << 10}

// filler is large enough that two of them take two files.
var filler = []byte(strings.Repeat("filler ", 6000))

// A store is written once, and must then always read as want.
type store struct {
	write func(t *testing.T, dir string) error
	read  func(t *testing.T, dir string) (lines []string)
	want  []string
}

var stores = map[string]store{
	"log": {writeLog, readLog, []string{`2 ""`, `3 filler`, `4 filler`, `5 "\x00\xff after the cut"`}},
	"queue": {writeQueue, readQueue, []string{
		`unnamed: 3 filler`, `unnamed: 4 filler`, `audit: 2 "second"`, `audit: 3 filler`, `audit: 4 filler`, "added 4, removed 1",
	}},
	"killed-queue": {writeKilledQueue, readQueue, []string{
		`unnamed: 3 "third"`, `audit: 2 "second"`, `audit: 3 "third"`, "added 3, removed 1",
	}},
	"journal": {writeJournal, readJournal, []string{
		`0 "zero" ["one" "two"]`, `5 filler []`, `6 filler []`, `prepared "xid": put 7 "seven"`, `prepared "xid": delete 0 ""`, "highest 9",
	}},
	"ttl": {writeTTL, readTTL, []string{`/kept filler, 0s left`, `/set "new", 59m0s left`, `/touched "old", 1h0m0s left`}},
}

func TestStoredDataKeepsOpening(t *testing.T) {
	for version := 1; version <= format.Version; version++ {
		for kind, s := range stores {
			stored := filepath.Join("testdata", fmt.Sprint("v", version), kind)
			t.Run(stored, func(t *testing.T) {
				// Time is faked, so that a deadline is as far away as when it was written.
				if _, err := os.Stat(stored); *create && version == format.Version && err != nil {
					synctest.Test(t, func(t *testing.T) { must(t, s.write(t, stored)) })
				}
				dir := t.TempDir()
				must(t, os.CopyFS(dir, os.DirFS(stored)))
				report, err := admin.Verify(t.Context(), dir, admin.Options{})
				if must(t, err); len(report.Problems) > 0 {
					t.Error(report.Problems)
				}
				synctest.Test(t, func(t *testing.T) {
					if got := s.read(t, dir); !slices.Equal(got, s.want) {
						t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(s.want, "\n"))
					}
				})
			})
		}
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func show(data []byte) string {
	if slices.Equal(data, filler) {
		return "filler"
	}
	return fmt.Sprintf("%q", data)
}

func writeLog(t *testing.T, dir string) error {
	log, err := segment.Open(dir, storage)
	must(t, err)
	return errors.Join(
		errorOf(log.AppendBatch([][]byte{[]byte("dropped in front"), nil, filler})),
		errorOf(log.AppendBatch([][]byte{filler, []byte("dropped behind")})),
		log.TruncateFront(2), log.TruncateBack(5), errorOf(log.Append([]byte("\x00\xff after the cut"))), log.Close())
}

func readLog(t *testing.T, dir string) (lines []string) {
	log, err := segment.Open(dir, segment.Options{})
	must(t, err)
	first, _ := log.Bounds()
	for r, err := range log.Records(first) {
		must(t, err)
		lines = append(lines, fmt.Sprint(r.Seq, " ", show(r.Data)))
	}
	must(t, log.Close())
	return lines
}

func writeQueue(t *testing.T, dir string) error {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: storage})
	must(t, err)
	audit, err := q.Consumer("audit")
	must(t, err)
	return errors.Join(
		errorOf(q.AddBatch([][]byte{[]byte("first"), []byte("second"), filler})), errorOf(q.Add(filler)),
		q.Remove(2), audit.Remove(1), q.Close())
}

// writeKilledQueue copies a queue that is open, so its records lie behind the mark and its cursors
// have steps.
func writeKilledQueue(t *testing.T, dir string) error {
	live := t.TempDir()
	q, err := mmapqueue.Open(live, mmapqueue.Options{Storage: segment.Options{Sync: segment.SyncNever}})
	must(t, err)
	audit, err := q.Consumer("audit")
	must(t, err, errorOf(q.AddBatch([][]byte{[]byte("first"), []byte("second"), []byte("third")})))
	must(t, q.Remove(1), q.Remove(2), audit.Remove(1))
	synctest.Wait()
	return errors.Join(os.CopyFS(dir, os.DirFS(live)), q.Close())
}

func readQueue(t *testing.T, dir string) (lines []string) {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{})
	must(t, err)
	for _, name := range []string{"unnamed", "audit"} {
		c, err := q.Consumer(strings.TrimPrefix(name, "unnamed"))
		must(t, err)
		for item, err := range c.Items(0) {
			must(t, err)
			lines = append(lines, fmt.Sprintf("%s: %d %s", name, item.Seq, show(item.Data)))
		}
	}
	stats, err := q.Stats()
	must(t, err, q.Close())
	return append(lines, fmt.Sprintf("added %d, removed %d", stats.Added, stats.Removed))
}

func writeJournal(t *testing.T, dir string) error {
	j, err := txjournal.Open(dir, txjournal.Options{Storage: storage})
	must(t, err)
	must(t, j.Put(0, []byte("zero")), j.Update(0, []byte("one")), j.Put(9, nil), j.Delete(9), j.Compact(t.Context()))
	spanning, prepared := j.Begin(), j.Begin()
	return errors.Join(
		spanning.Put(5, filler), spanning.Update(0, []byte("two")), spanning.Put(6, filler), spanning.Commit(),
		prepared.Put(7, []byte("seven")), prepared.Delete(0), errorOf(prepared.Prepare([]byte("xid"))), j.Close())
}

func readJournal(t *testing.T, dir string) (lines []string) {
	j, err := txjournal.Open(dir, txjournal.Options{})
	must(t, err)
	for r, err := range j.Records() {
		must(t, err)
		lines = append(lines, fmt.Sprintf("%d %s %q", r.ID, show(r.Data), r.Updates))
	}
	for _, p := range j.Prepared() {
		for op, err := range p.Ops() {
			must(t, err)
			lines = append(lines, fmt.Sprintf("prepared %q: %v %d %q", p.Data(), op.Kind, op.ID, op.Data))
		}
	}
	highest, _ := j.HighestID()
	must(t, j.Close())
	return append(lines, fmt.Sprint("highest ", highest))
}

func writeTTL(t *testing.T, dir string) error {
	s, err := ttl.Open(dir, ttl.Options{Storage: storage})
	must(t, err)
	must(t, s.Set("/kept", filler, 0), s.Set("/touched", []byte("old"), time.Hour), s.Set("/expired", nil, time.Second),
		s.Set("/set", nil, 0), s.Set("/set", []byte("new"), time.Hour), s.Set("/deleted", nil, 0), s.Delete("/deleted"))
	time.Sleep(time.Minute)
	return errors.Join(s.Touch("/touched"), s.Close())
}

func readTTL(t *testing.T, dir string) (lines []string) {
	time.Sleep(time.Minute)
	s, err := ttl.Open(dir, ttl.Options{})
	must(t, err)
	for r, err := range s.List("") {
		must(t, err)
		left, err := s.TimeLeft(r.Key)
		must(t, err)
		lines = append(lines, fmt.Sprintf("%s %s, %v left", r.Key, show(r.Value), left))
	}
	must(t, s.Close())
	return lines
}
