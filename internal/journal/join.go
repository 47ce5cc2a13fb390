package journal

import (
	"cmp"
	"maps"
	"slices"
)

// A joiner puts together the records that compaction has moved in parts. A load meets their pieces in
// any order, Updates before their Put too, so that waits for its end.
type joiner struct {
	updates []dated           // all that took effect, whether or not they found a record
	copied  map[uint64]*parts // the records with stamped copies since their last Put or Delete
}

// A dated is a piece, with n as its number in its transaction, and when it took effect.
type dated struct {
	piece
	since uint64
}

func (a dated) compare(b dated) int {
	return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.n, b.n))
}

type parts struct {
	put       dated // the zero value if it was not copied
	copies    []dated
	originals []dated
}

// note hears of an operation that takes effect.
func (r *joiner) note(d dated, kind Kind) {
	if kind == Update {
		r.updates = append(r.updates, d)
	} else if len(r.copied) > 0 {
		delete(r.copied, d.id)
	}
}

// noteCopy hears of a stamped copy.
func (r *joiner) noteCopy(d dated, kind Kind) {
	if r.copied == nil {
		r.copied = map[uint64]*parts{}
	}
	p := r.copied[d.id]
	if p == nil {
		p = new(parts)
		r.copied[d.id] = p
	}
	if kind == Put {
		p.put = d
	} else {
		p.copies = append(p.copies, d)
	}
}

// records yields the pieces of each record that has stamped copies, given the index that the other
// entries add up to. They are valid until the next record.
func (r *joiner) records(x *index, yield func([]piece) error) error {
	if len(r.copied) == 0 {
		return nil
	}
	for _, d := range r.updates {
		if p := r.copied[d.id]; p != nil {
			p.originals = append(p.originals, d)
		}
	}
	var pieces []piece
	for _, id := range slices.Sorted(maps.Keys(r.copied)) {
		p := r.copied[id]
		if p.put.since == 0 {
			if pieces = x.root.pieces(pieces[:0], id); len(pieces) == 0 {
				continue // Damage has taken its Put.
			}
			p.put.piece, p.originals = pieces[0], p.originals[len(p.originals)-len(pieces[1:]):]
		}
		// Of the same update in two places, the later counts. What precedes the Put is of an earlier life.
		updates := append(p.originals, p.copies...)
		slices.SortFunc(updates, func(a, b dated) int { return cmp.Or(a.compare(b), cmp.Compare(b.at, a.at)) })
		pieces = append(pieces[:0], p.put.piece)
		last := p.put
		for _, d := range updates {
			if last.compare(d) < 0 {
				pieces, last = append(pieces, d.piece), d
			}
		}
		if err := yield(pieces); err != nil {
			return err
		}
	}
	return nil
}

// join ends a load.
func (j *Journal) join() error {
	j.catchUp()
	j.backlog, j.scratch = nil, nil
	return j.joiner.records(&j.index, func(pieces []piece) error {
		for i, p := range pieces {
			kind := Update
			if i == 0 {
				kind = Put
				j.index.put(p, j.release)
				j.noteID(p.id)
			} else {
				j.index.update(p)
			}
			j.revive(p) // It was counted as dead so far.
			if j.observer == nil {
				continue
			}
			if err := (&source{log: j.log}).read(p, func(data []byte) { j.observer.Apply(Op{kind, p.id, data}) }); err != nil {
				return err
			}
		}
		return nil
	})
}
