// Package store fuzzes the opening of a log whose files hold any bytes.
package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

// Fuzz decodes data as a folder, and opens it as a follower and then as a writer. Each must refuse
// it as damaged or foreign, or serve it: all records in order or named as lost, and a new one kept.
// It panics on a broken invariant.
func Fuzz(data []byte) int {
	files := decode(data)
	d := simdisk.ImageOf(files).Mount()
	defer func() { must(d.Close()) }()
	unchanged := func(who string) {
		after := d.Snapshot().Files()
		delete(after, "shale.lock")
		if !maps.EqualFunc(files, after, bytes.Equal) {
			panic(who + " has changed the folder")
		}
	}
	opts := segment.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler), ReadOnly: true}
	if follower, err := segment.Open(d.Path("."), opts); !isRefusal(err) {
		readAll(follower)
		must(follower.Close())
	}
	unchanged("a follower")

	opts.ReadOnly = false
	l, err := segment.Open(d.Path("."), opts)
	if isRefusal(err) {
		unchanged("a refusal")
		return 0
	}
	readAll(l)
	seq, err := l.Append([]byte("new"))
	must(l.Close())
	if errors.Is(err, segment.ErrTooLarge) { // The numbers are used up.
		return 0
	}
	must(err)

	l, err = segment.Open(d.Path("."), opts)
	must(err)
	if got, err := l.Get(seq); string(got) != "new" {
		panic(fmt.Sprintf("the new record %d is %q: %v", seq, got, err))
	}
	first, _ := l.Bounds()
	if err := l.TruncateBack(first + (seq-first)/2); !isRefusal(err) {
		readAll(l)
	}
	_, next := l.Bounds()
	must(errors.Join(l.TruncateFront(next), l.Close()))
	return 1
}

func readAll(l *segment.Log) {
	seq, next := l.Bounds()
	for record, err := range l.Records(seq) {
		damage, isDamage := errors.AsType[*segment.CorruptError](err)
		switch {
		case isDamage && damage.First <= seq && seq <= damage.Last:
			seq = damage.Last + 1
		case errors.Is(err, segment.ErrFormat):
			return
		case err != nil || record.Seq != seq:
			panic(fmt.Sprintf("at record %d: got %d, %v", seq, record.Seq, err))
		default:
			seq++
		}
	}
	if seq < next {
		panic(fmt.Sprintf("the records from %d to before %d are gone without a word", seq, next))
	}
}

// isRefusal panics on an error that blames anything but the files.
func isRefusal(err error) bool {
	if !errors.Is(err, segment.ErrCorrupt) && !errors.Is(err, segment.ErrFormat) {
		must(err)
	}
	return err != nil
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
