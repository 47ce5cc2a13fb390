// Package journalload fuzzes the loading of a journal whose checksums are right, and whose entries
// may be anything.
package journalload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

var storage = segment.Options{Sync: segment.SyncNever, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}

// Fuzz reads data as entries, each a length byte and its payload; a length of 0 begins a new file.
// It panics unless Open refuses them with a typed error, or else gives a journal that works and
// holds the same after a compaction and a reopen. Salvage must take all that is only damaged.
//
// A load must believe what a copy says of the order of updates. So where data holds copies, the
// records' updates may differ.
func Fuzz(data []byte) int {
	if len(data) > 4096 {
		return -1
	}
	d := simdisk.New()
	sound, err := check(d.Path("journal"), data)
	if err = errors.Join(err, d.Close()); err != nil {
		panic(err)
	}
	if sound {
		return 1
	}
	return 0
}

func check(dir string, data []byte) (sound bool, err error) {
	copies, err := write(dir, data)
	if err != nil {
		return false, err
	}
	j, err := txjournal.Open(dir, txjournal.Options{Storage: storage})
	if sound = err == nil; errors.Is(err, segment.ErrCorrupt) {
		j, err = txjournal.Open(dir, txjournal.Options{Storage: storage, Salvage: true})
	}
	if errors.Is(err, segment.ErrFormat) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	before, err := describe(j, !copies)
	if err := errors.Join(err, j.Compact(context.Background()), j.Close()); err != nil {
		return false, err
	}
	if j, err = txjournal.Open(dir, txjournal.Options{Storage: storage}); err != nil {
		return false, err
	}
	after, err := describe(j, !copies)
	if err == nil && after != before {
		err = fmt.Errorf("the journal held\n%s and then\n%s", before, after)
	}
	for _, p := range j.Prepared() {
		err = errors.Join(err, p.Commit())
	}
	tx := j.Begin()
	if err := errors.Join(err, tx.Put(1, nil), tx.Commit(), j.Close()); err != nil {
		return false, err
	}
	if j, err = txjournal.Open(dir, txjournal.Options{Storage: storage}); err != nil {
		return false, err
	}
	return sound, j.Close()
}

func write(dir string, data []byte) (copies bool, err error) {
	const flagCopy = 0x20
	log, err := engine.Open(dir, engine.Options(storage), engine.Config{Kind: format.Journal})
	if err != nil {
		return false, err
	}
	for rolls := 0; len(data) > 0 && err == nil; {
		size := min(int(data[0]), len(data)-1)
		if size > 0 {
			_, err = log.Append(data[1 : 1+size])
			copies = copies || data[1]&flagCopy != 0
		} else if rolls++; rolls < 16 {
			log.Roll()
		}
		data = data[1+size:]
	}
	return copies, errors.Join(err, log.Close())
}

func describe(j *txjournal.Journal, withUpdates bool) (string, error) {
	text := fmt.Appendln(nil, j.Len())
	for r, err := range j.Records() {
		if err != nil {
			return "", err
		}
		if !withUpdates {
			r.Updates = nil
		}
		text = fmt.Appendln(text, r)
	}
	for _, p := range j.Prepared() {
		text = fmt.Appendln(text, p.ID(), p.Data())
		for o, err := range p.Ops() {
			if err != nil {
				return "", err
			}
			text = fmt.Appendln(text, o)
		}
	}
	return string(text), nil
}
