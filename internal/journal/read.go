package journal

import (
	"errors"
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
	c := make([]byte, len(b))
	copy(c, b)
	return c
}

// Get returns a copy of a record.
func (j *Journal) Get(id uint64) (record Record, err error) {
	err = j.View(id, func(r Record) { record = Record{r.ID, clone(r.Data), r.Updates} })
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
		j.shown.RLock()
		defer j.shown.RUnlock()
		if pieces = j.shown.root.pieces(few[:0], id); len(pieces) == 0 {
			return errNoRecord(id)
		}
		return nil
	}, func() error {
		s, r := source{log: j.log}, Record{ID: id}
		if len(pieces) > 1 {
			r.Updates = make([][]byte, 0, len(pieces)-1)
			if _, err := s.readEach(pieces[1:], func(_ int, data []byte) bool {
				r.Updates = append(r.Updates, clone(data))
				return true
			}); err != nil {
				return err
			}
		}
		return s.read(pieces[0], func(data []byte) { fn(Record{id, data, r.Updates}) })
	})
}

// read runs locate, which takes a lock, and then fetch. If compaction has taken a file in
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
		if err := locate(); err != nil {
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

// window is how many pieces are read at once.
const window = 256

// readEach is read for many pieces, until fn says to stop. After an error it returns which one has failed.
func (s *source) readEach(pieces []piece, fn func(i int, data []byte) bool) (next int, err error) {
	var positions [window]engine.Pos
	for more := true; more && next < len(pieces); {
		at := positions[:min(window, len(pieces)-next)]
		for i := range at {
			at[i] = pieces[next+i].at.pos()
		}
		end, faulted := next+len(at), false
		s.log.ReadEach(at, func(payload []byte) bool {
			data, ok := dataOf(payload, pieces[next].id)
			if ok {
				faulted = true
				more = fn(next, data)
				faulted, next = false, next+1
			}
			return ok && more
		})
		if faulted { // Under fn, which must not see the piece again.
			return next, s.errDamaged(pieces[next].at)
		}
		if more && next < end {
			if err := s.read(pieces[next], func(data []byte) { more = fn(next, data) }); err != nil {
				return next, err
			}
			next++
		}
	}
	return next, nil
}

// read shows the user's bytes in a piece.
func (s *source) read(p piece, fn func(data []byte)) error {
	at, whole := p.at.pos(), false
	show := func(payload []byte) {
		if payload, whole = dataOf(payload, p.id); whole {
			fn(payload)
		}
	}
	err := s.log.ReadAt(at, show)
	if s.kept != nil && errors.Is(err, engine.ErrNotFound) {
		if f := s.kept.file(at.File); f != nil {
			err = f.Read(at.Offset, show)
		}
	}
	if err == nil && !whole {
		return s.errDamaged(p.at)
	}
	return err
}

func (s *source) errDamaged(at place) error {
	return &engine.CorruptError{File: s.log.SegmentPath(at.file()), Offset: int64(at.pos().Offset)}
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
