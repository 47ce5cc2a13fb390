// Package storetest makes a store of each kind for the tests of the tools, and reads it back as its
// users would.
package storetest

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// Storage gives small files, and no waiting.
var Storage = segment.Options{Sync: segment.SyncNever, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}

// Records is how many records Make writes, which fill about five files.
const Records = 240

// EachKind runs a subtest for each kind of store.
func EachKind(t *testing.T, test func(*testing.T, format.Kind)) {
	for kind := format.Log; kind <= format.Raft; kind++ {
		t.Run(kind.String(), func(t *testing.T) { test(t, kind) })
	}
}

// Payload returns the bytes of record n, which no other has. Some are text with control codes, the rest binary.
func Payload(n int) []byte {
	rng := rand.New(rand.NewPCG(uint64(n), 1))
	data := fmt.Appendf(nil, "<%06d>", n)
	if n%3 == 0 {
		return append(data, " é\t\"\\\u009b\u2028😀\x7f\r\n"...)
	}
	for range rng.IntN(3600) {
		data = append(data, byte(rng.Uint32()))
	}
	return append(data, "\x1b[2J"...)
}

// Make creates a closed store in dir that uses each feature of its kind.
func Make(t testing.TB, dir string, kind format.Kind) {
	t.Helper()
	build := makeLog
	switch kind {
	case format.Queue:
		build = makeQueue
	case format.Journal:
		build = makeJournal
	case format.TTL:
		build = makeKeys
	}
	if err := build(dir, kind); err != nil {
		t.Fatal(err)
	}
}

// Vote is what the stable store of Make's Raft log holds.
const Vote = "\x00term 7"

func openLog(dir string, kind format.Kind, opts segment.Options) (*engine.Log, error) {
	cfg := engine.Config{Kind: kind}
	if kind == format.Raft {
		cfg.Create = func(fsys disk.FS, dir string, id format.Identity) error {
			return folder.CreateWideCell(fsys, filepath.Join(dir, folder.StableName), id, []byte(Vote))
		}
	}
	return engine.Open(dir, engine.Options(opts), cfg)
}

func makeLog(dir string, kind format.Kind) error {
	l, err := openLog(dir, kind, Storage)
	if err != nil {
		return err
	}
	for n := 1; n <= Records && err == nil; n += 2 {
		_, _, err = l.Write([][]byte{Payload(n), Payload(n + 1)}, engine.WriteOptions{})
	}
	return errors.Join(err, l.TruncateFront(4), l.Close())
}

func makeQueue(dir string, _ format.Kind) error {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: Storage})
	if err != nil {
		return err
	}
	defer q.Close()
	slow, err := q.Consumer("slow")
	if err != nil {
		return err
	}
	quick, err := q.Consumer("quick \x1b\xff")
	for n := 1; n <= Records && err == nil; n++ {
		_, err = q.Add(Payload(n))
	}
	if err != nil {
		return err
	}
	return errors.Join(slow.Remove(3), quick.Remove(Records/2), q.Close())
}

// ID returns the id under which Make's journal holds Payload(n). No float64 can hold it.
func ID(n int) uint64 { return math.MaxUint64 - 1000 + uint64(n) }

// In Make's journal, the records from TxFrom on were written in transactions of TxSize.
const (
	TxSize = 20
	TxFrom = Records - 3*TxSize + 1
)

func makeJournal(dir string, _ format.Kind) error {
	j, err := txjournal.Open(dir, txjournal.Options{Storage: Storage})
	if err != nil {
		return err
	}
	errs := []error{j.Put(0, nil), j.Update(0, nil), j.Update(0, []byte("\xff")), j.Put(math.MaxUint64, nil), j.Delete(math.MaxUint64)}
	waiting := j.Begin()
	errs = append(errs, waiting.Put(1, []byte("new")), waiting.Update(0, []byte("more")), waiting.Delete(ID(1)))
	_, err = waiting.Prepare([]byte("xid \x1b"))
	for n := 1; n < TxFrom; n++ {
		errs = append(errs, j.Put(ID(n), Payload(n)))
	}
	for n := TxFrom; n <= Records; n += TxSize {
		tx := j.Begin()
		for i := n; i < n+TxSize; i++ {
			errs = append(errs, tx.Put(ID(i), Payload(i)))
		}
		errs = append(errs, tx.Commit())
	}
	return errors.Join(err, errors.Join(errs...), j.Close())
}

func makeKeys(dir string, _ format.Kind) error {
	s, err := ttl.Open(dir, ttl.Options{Storage: Storage})
	if err != nil {
		return err
	}
	errs := []error{s.Set("\xff\x1b", nil, time.Hour), s.Touch("\xff\x1b"), s.Set("gone", nil, 0), s.Delete("gone")}
	for n := 1; n <= Records; n++ {
		errs = append(errs, s.Set("/k/"+strconv.Itoa(n), Payload(n), time.Duration(n%2)*time.Hour))
	}
	return errors.Join(errors.Join(errs...), s.Close())
}

// Files returns the bytes of each file at and below dir, by its path from there.
func Files(t testing.TB, dir string) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files[path], err = os.ReadFile(filepath.Join(dir, path))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// Segment returns the name of a segment file.
func Segment(id int) string { return fmt.Sprintf("%016x.seg", id) }
