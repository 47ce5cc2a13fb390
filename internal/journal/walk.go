package journal

import (
	"cmp"
	"errors"
	"fmt"
	"iter"

	"github.com/shale/shale/internal/engine"
)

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
