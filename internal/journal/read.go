package journal

import (
	"bytes"
	"errors"
	"fmt"
	"iter"

	"github.com/shale/shale/internal/engine"
)

// A Record is what a journal holds under one id.
type Record struct {
	ID      uint64
	Data    []byte
	Updates [][]byte
}

// clone never returns nil, and does not clear what it is about to fill.
func clone(b []byte) []byte {
	if len(b) == 0 {
		return []byte{}
	}
	return bytes.Clone(b)
}

// Get returns a copy of a record.
func (j *Journal) Get(id uint64) (record Record, err error) {
	err = j.View(id, func(r Record) {
		record = r
		record.Data = clone(r.Data)
	})
	if err != nil {
		return Record{}, err
	}
	return record, nil
}

// View shows a record to fn, with its Data in mapped memory.
func (j *Journal) View(id uint64, fn func(Record)) error {
	var few [4]piece
	var pieces []piece
	return j.read(func() error {
		if pieces = j.index.root.pieces(few[:0], id); len(pieces) == 0 {
			return errNoRecord(id)
		}
		return nil
	}, func() error { return (&source{log: j.log}).view(pieces, fn) })
}

// read runs locate under the lock, and then fetch without it. If compaction has taken a file in
// between, it starts again. A follower with an Observer is refreshed only then, so that the Observer's
// owner can read many records as of its own last Refresh.
func (j *Journal) read(locate, fetch func() error) error {
	for refresh := j.cfg.Observer == nil; ; refresh = true {
		if refresh {
			if err := j.Refresh(); err != nil {
				return err
			}
		}
		if j.closed.Load() {
			return engine.ErrClosed
		}
		j.mu.RLock()
		err := locate()
		j.mu.RUnlock()
		if err != nil {
			return err
		}
		if err := fetch(); err == nil || !errors.Is(err, engine.ErrNotFound) {
			return err
		}
	}
}

// A source reads pieces from the log, or from the files that a snapshot has kept.
type source struct {
	log  *engine.Log
	kept *snapshot // may be nil
}

// view shows the record that has the given pieces.
func (s *source) view(pieces []piece, fn func(Record)) error {
	r := Record{ID: pieces[0].id}
	if len(pieces) > 1 {
		r.Updates = make([][]byte, 0, len(pieces)-1)
	}
	for _, p := range pieces[1:] {
		if err := s.read(p, func(data []byte) { r.Updates = append(r.Updates, clone(data)) }); err != nil {
			return err
		}
	}
	return s.read(pieces[0], func(data []byte) {
		r.Data = data
		fn(r)
	})
}

// read shows the user's bytes in a piece.
func (s *source) read(p piece, fn func(data []byte)) error {
	at, whole := p.at.pos(), false
	show := func(payload []byte) {
		var e entry
		if whole = e.parse(payload) && e.id == p.id; whole {
			fn(e.data)
		}
	}
	var err error
	if s.kept == nil {
		err = s.log.ReadAt(at, show)
	} else if f, pinErr := s.kept.file(at.File); pinErr == nil {
		err = f.Read(at.Offset, show)
	} else {
		err = pinErr
	}
	if err == nil && !whole {
		return &engine.CorruptError{File: s.log.SegmentPath(at.File), Offset: int64(at.Offset)}
	}
	return err
}

// Len returns the number of records.
func (j *Journal) Len() int {
	_ = j.Refresh() // The last known state stands; a read reports the cause.
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.index.records
}

// HighestID returns the highest id that a committed or prepared Put ever had, if there was one.
func (j *Journal) HighestID() (id uint64, ok bool) {
	_ = j.Refresh() // As in Len.
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.highest, j.everUsed
}

// IDs yields the ids of all records, ascending, as of one moment.
func (j *Journal) IDs() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		_ = j.Refresh() // As in Len.
		j.mu.Lock()
		root := j.index.snapshot()
		j.mu.Unlock()
		root.leaves(func(pieces []piece) bool {
			for i := range pieces {
				if pieces[i].n == 0 && !yield(pieces[i].id) {
					return false
				}
			}
			return true
		})
	}
}

// Records yields copies of all records, by ascending id, as of one moment. Behind a damaged record
// it goes on.
func (j *Journal) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := j.each(func(s *source, pieces []piece) (bool, error) {
			var record Record
			err := s.view(pieces, func(r Record) {
				record = r
				record.Data = clone(r.Data)
			})
			if err == nil {
				return yield(record, nil), nil
			}
			if errors.Is(err, engine.ErrCorrupt) {
				return yield(Record{ID: pieces[0].id}, err), nil
			}
			return false, err
		})
		if err != nil {
			yield(Record{}, err)
		}
	}
}

// ViewAll is View for all records, by ascending id and as of one moment, until fn returns false.
func (j *Journal) ViewAll(fn func(Record) bool) error {
	return j.each(func(s *source, pieces []piece) (more bool, err error) {
		err = s.view(pieces, func(r Record) { more = fn(r) })
		return more, err
	})
}

// each visits the pieces of each record in a snapshot.
func (j *Journal) each(visit func(*source, []piece) (more bool, err error)) error {
	snap, err := j.snapshot()
	if err != nil {
		return err
	}
	defer j.snapshots.release(snap)
	s := &source{j.log, snap}
	var record []piece
	flush := func() (more bool) {
		if j.closed.Load() {
			err = engine.ErrClosed
			return false
		}
		more, err = visit(s, record)
		record = record[:0]
		return more && err == nil
	}
	more := snap.root.leaves(func(pieces []piece) bool {
		for _, p := range pieces {
			if p.n == 0 && len(record) > 0 && !flush() {
				return false
			}
			record = append(record, p)
		}
		return true
	})
	if more && len(record) > 0 {
		flush()
	}
	if errors.Is(err, engine.ErrNotFound) {
		return fmt.Errorf("the writer has compacted records before they were read, so start again: %w", err)
	}
	return err
}
