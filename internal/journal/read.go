package journal

import (
	"cmp"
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

// Records yields copies of all records, by ascending id, as of one moment. Behind a damaged record
// it goes on.
func (j *Journal) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := j.each(func(r Record) bool {
			return yield(Record{r.ID, clone(r.Data), r.Updates}, nil)
		}, func(id uint64, damage error) bool { return yield(Record{ID: id}, damage) })
		if err != nil {
			yield(Record{}, err)
		}
	}
}

// ViewAll is View for all records, by ascending id and as of one moment, until fn returns false.
func (j *Journal) ViewAll(fn func(Record) bool) error {
	var damage error
	err := j.each(fn, func(_ uint64, err error) bool { damage = err; return false })
	return cmp.Or(err, damage)
}

// each shows the records of a snapshot, and the ids of those that are damaged.
func (j *Journal) each(show func(Record) bool, damaged func(id uint64, err error) bool) error {
	snap, err := j.snapshot()
	if err != nil {
		return err
	}
	defer j.snapshots.release(snap)
	w := walk{source: source{j.log, snap}, j: j, show: show, damaged: damaged, more: true}
	snap.root.leaves(func(pieces []piece) bool {
		from := len(w.pieces)
		w.pieces = append(w.pieces, pieces...)
		for i := from; i < len(w.pieces); i++ {
			if w.pieces[i].n > 0 { // Only the last piece that is read can be lent, so the Put goes last.
				w.pieces[i-1], w.pieces[i] = w.pieces[i], w.pieces[i-1]
			}
		}
		if last := len(w.pieces) - 1; last >= window-fanout { // The last Put may have more Updates to come.
			w.flush(w.pieces[:last])
			w.pieces = append(w.pieces[:0], w.pieces[last])
		}
		return w.more
	})
	if w.flush(w.pieces); errors.Is(w.err, engine.ErrNotFound) {
		return fmt.Errorf("the writer has compacted records before they were read, so start again: %w", w.err)
	}
	return w.err
}

// A walk makes records of pieces, which it is given with each record's Put behind its Updates.
type walk struct {
	source
	j       *Journal
	show    func(Record) bool
	damaged func(id uint64, err error) bool

	pieces  []piece
	updates [][]byte
	skip    bool // the record is damaged
	more    bool
	err     error
}

func (w *walk) flush(rest []piece) {
	for len(rest) > 0 && w.more {
		if w.skip {
			w.skip, rest = rest[0].n > 0, rest[1:]
			continue
		}
		next, err := w.readEach(rest, func(i int, data []byte) bool {
			if w.j.closed.Load() {
				w.err, w.more = engine.ErrClosed, false
			} else if rest[i].n > 0 {
				w.updates = append(w.updates, clone(data))
			} else {
				w.more, w.updates = w.show(Record{rest[i].id, data, w.updates}), nil
			}
			return w.more
		})
		if rest = rest[next:]; errors.Is(err, engine.ErrCorrupt) {
			w.more, w.skip, w.updates = w.damaged(rest[0].id, err), true, nil
		} else if err != nil {
			w.err, w.more = err, false
		}
	}
}
