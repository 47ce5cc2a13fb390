package txjournal_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

const smallFile = 64 << 10

// small returns options that make for many files.
func small(mode segment.SyncMode) txjournal.Options {
	return txjournal.Options{Storage: segment.Options{Sync: mode, SegmentSize: smallFile, Logger: slog.New(slog.DiscardHandler)}}
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func newDisk(t testing.TB) *simdisk.Disk {
	d := simdisk.New()
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func open(t testing.TB, dir string, opts txjournal.Options) *txjournal.Journal {
	t.Helper()
	j, err := txjournal.Open(dir, opts)
	must(t, err)
	t.Cleanup(func() { _ = j.Close() }) // Where its error matters, the test has closed it.
	return j
}

// value returns size bytes that depend on seed.
func value(seed uint64, size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%07d,", seed%1e7), size/8+1)[:size]
}

// describe stands for a record in a state.
func describe(r txjournal.Record) string {
	text := crashtest.Digest(r.Data)
	for _, delta := range r.Updates {
		text += "+" + crashtest.Digest(delta)
	}
	return text
}

func describeOp(o txjournal.Op) string {
	return fmt.Sprintf("%v %d %s;", o.Kind, o.ID, crashtest.Digest(o.Data))
}

// readState returns the records by id, and the prepared transactions by "tx " and their data.
func readState(j *txjournal.Journal) (crashtest.State, error) {
	state := crashtest.State{}
	for r, err := range j.Records() {
		if err != nil {
			return nil, err
		}
		state[fmt.Sprint(r.ID)] = describe(r)
	}
	if j.Len() != len(state) {
		return nil, fmt.Errorf("Len is %d, with %d records", j.Len(), len(state))
	}
	for _, p := range j.Prepared() {
		text := ";"
		for o, err := range p.Ops() {
			if err != nil {
				return nil, err
			}
			text += describeOp(o)
		}
		state["tx "+string(p.Data())] = text
	}
	return state, nil
}
