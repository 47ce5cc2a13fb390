package promises

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

// mount returns a simulated disk that must be left with nothing open.
func mount(t *testing.T, im *simdisk.Image) *simdisk.Disk {
	d := im.Mount()
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

func newDisk(t *testing.T) *simdisk.Disk { return mount(t, simdisk.ImageOf(nil)) }

func open(t *testing.T, dir string, opts segment.Options) *segment.Log {
	t.Helper()
	l, err := segment.Open(dir, opts)
	check(t, err)
	t.Cleanup(func() { _ = l.Close() }) // A test that cares for the error closes the log itself.
	return l
}

// numbered returns a payload that differs from those of nearby numbers, and has no zero byte.
func numbered(seq uint64, size int) []byte { return bytes.Repeat([]byte{byte(1 + seq%251)}, size) }

func appendNumbered(t *testing.T, l *segment.Log, count, size int) {
	t.Helper()
	_, next := l.Bounds()
	for seq := next; seq < next+uint64(count); seq++ {
		_, err := l.Append(numbered(seq, size))
		check(t, err)
	}
}

// wantNumbered checks that the log holds just the records from first to before next.
func wantNumbered(t *testing.T, l *segment.Log, first, next uint64, size int) {
	t.Helper()
	seq := first
	check(t, l.View(first, func(r segment.Record) bool {
		if r.Seq != seq || !bytes.Equal(r.Data, numbered(seq, size)) {
			t.Fatalf("record %d of %d bytes is not record %d", r.Seq, len(r.Data), seq)
		}
		seq++
		return true
	}))
	if gotFirst, gotNext := l.Bounds(); gotFirst != first || gotNext != next || seq != next {
		t.Fatalf("the log holds %d to before %d and shows them up to %d, want %d and %d", gotFirst, gotNext, seq, first, next)
	}
}

func segmentsOf(files map[string][]byte) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return !isSegment(name) })
}
