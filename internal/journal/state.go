package journal

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shale/shale/internal/compact"
)

// A state is what the log's entries add up to. They pass through it in two stages, the same when
// they are written and when they are loaded: absorb as soon as they are in the log, and apply once
// readers may see them. It is under Journal.mu.
type state struct {
	ledger compact.Ledger

	// As of the end of the log. These change only under Journal.writeMu too.
	txs    map[uint64]*txn // undecided
	latest *txn            // the one that was last asked for, which may not be in txs yet
	lastTx uint64

	pending []change // absorbed, but not applied
	applied int      // how many of pending are

	// As readers see it.
	index    index
	prepared map[uint64]*txn
	highest  uint64
	everUsed bool
	// stranded holds, by file, the Deletes of transactions that were committed in a later file.
	stranded map[uint64][]strandedDelete

	observer Observer
	loading  bool // so the observer hears of copies too
	free     []*txn
}

// A strandedDelete would be reclaimed before its commit. A Put between the two would then outlive it.
type strandedDelete struct{ id, commitFile uint64 }

// A txn is the operations of a transaction that are in the log, or one operation outside any.
type txn struct {
	id       uint64
	ops      []op
	unsorted bool
	counts   []FileCount // also of operations that were moved since
	copy     bool
	void     bool   // a count was wrong
	values   []byte // of the operations, if there is an observer
	prepare  *preparation
}

type op struct {
	piece    // with n as its number in the transaction
	kind     Kind
	from, to uint32 // in txn.values
}

type preparation struct {
	piece  // with n as the number of operations
	data   []byte
	handle *Prepared
}

// A change is a Prepare, Commit or Abort that waits to be applied.
type change struct {
	kind   Kind
	txn    *txn
	file   uint64
	seq    uint64
	missed *bool // set if an operation finds no record
}

func newState(observer Observer) state {
	return state{
		txs: map[uint64]*txn{}, prepared: map[uint64]*txn{}, stranded: map[uint64][]strandedDelete{},
		observer: observer, loading: true,
	}
}

// find returns an undecided transaction, or nil.
func (s *state) find(id uint64) *txn {
	if s.latest != nil && s.latest.id == id {
		return s.latest
	}
	return s.txs[id]
}

// enter returns an undecided transaction, which it begins if need be. Most are decided before
// another is asked for, and never get into the map.
func (s *state) enter(id uint64) *txn {
	t := s.find(id)
	if t == nil {
		t = s.newTxn(id)
		s.lastTx = max(s.lastTx, id)
	}
	if t != s.latest {
		if s.latest != nil {
			s.txs[s.latest.id] = s.latest
		}
		s.latest = t
	}
	return t
}

// undecided returns all undecided transactions, by id.
func (s *state) undecided() []*txn {
	all := slices.Collect(maps.Values(s.txs))
	if s.latest != nil && s.txs[s.latest.id] == nil {
		all = append(all, s.latest)
	}
	slices.SortFunc(all, func(a, b *txn) int { return cmp.Compare(a.id, b.id) })
	return all
}

func (s *state) newTxn(id uint64) (t *txn) {
	if n := len(s.free); n > 0 {
		t, s.free = s.free[n-1], s.free[:n-1]
	} else {
		t = new(txn)
	}
	t.id = id
	return t
}

func (s *state) recycle(t *txn) {
	// The first few may be large: one writer, or a load, needs no more.
	const maxFree, maxOps, maxValues = 256, 4096, 64 << 10
	if n := len(s.free) + 1; t.prepare == nil && n <= maxFree && cap(t.ops)*n <= maxOps && cap(t.values)*n <= maxValues {
		t.ops, t.counts, t.values = t.ops[:0], t.counts[:0], t.values[:0]
		t.unsorted, t.copy, t.void = false, false, false
		s.free = append(s.free, t)
	}
}

// absorb takes in record seq, which holds e and takes size bytes at a place.
func (s *state) absorb(e *entry, seq uint64, at place, size int, missed *bool) {
	p := piece{id: e.id, n: e.n, size: uint32(size), at: at}
	s.ledger.Add(at.file(), int64(size))
	switch {
	case e.kind.isOp() && e.tx == 0:
		t := s.newTxn(0)
		s.addOp(t, e, p)
		s.pending = append(s.pending, change{Commit, t, at.file(), seq, missed})
	case e.kind.isOp():
		t := s.enter(e.tx)
		s.addOp(t, e, p)
		t.counts = addCount(t.counts, at.file(), 1)
	case e.kind == Mark:
		s.release(p)
		s.lastTx = max(s.lastTx, e.tx)
		if e.n > 0 {
			s.noteID(e.id)
		}
	case e.kind == Prepare:
		s.absorbPrepare(s.enter(e.tx), e, p, seq)
	default:
		s.release(p)
		s.decide(s.enter(e.tx), e.kind, at.file(), seq)
	}
}

func (s *state) addOp(t *txn, e *entry, p piece) {
	t.copy = e.copy
	if n := len(t.ops); n > 0 && p.n <= t.ops[n-1].n {
		if moved := t.op(p.n); moved != nil {
			s.release(moved.piece)
			moved.piece, moved.kind = p, e.kind
			return
		}
		t.unsorted = true
	}
	t.ops = append(t.ops, op{})
	o := &t.ops[len(t.ops)-1]
	o.id, o.n, o.size, o.at, o.kind = p.id, p.n, p.size, p.at, e.kind // A literal is built aside, and its copy stalls.
	if s.observer != nil {
		o.from = uint32(len(t.values))
		t.values = append(t.values, e.data...)
		o.to = uint32(len(t.values))
	}
}

// op returns operation n, if all before it are there and in order.
func (t *txn) op(n uint32) *op {
	if uint64(n) < uint64(len(t.ops)) && t.ops[n].n == n {
		return &t.ops[n]
	}
	return nil
}

// liesAt reports whether the entry at a place is the latest copy of an operation or of the Prepare.
func (t *txn) liesAt(h head, at place) bool {
	if h.kind == Prepare {
		return t.prepare != nil && t.prepare.at == at
	}
	o := t.op(h.n)
	return o != nil && o.at == at
}

// sort orders the operations of a transaction that compaction has moved. Of two copies that a crash
// has left, the later counts.
func (s *state) sort(t *txn) {
	if !t.unsorted {
		return
	}
	slices.SortFunc(t.ops, func(a, b op) int { return cmp.Or(cmp.Compare(a.n, b.n), cmp.Compare(b.at, a.at)) })
	kept := t.ops[:0]
	for _, o := range t.ops {
		if len(kept) > 0 && kept[len(kept)-1].n == o.n {
			s.release(o.piece)
		} else {
			kept = append(kept, o)
		}
	}
	t.ops, t.unsorted = kept, false
}

func (s *state) absorbPrepare(t *txn, e *entry, p piece, seq uint64) {
	if t.prepare != nil {
		s.release(t.prepare.piece)
	} else {
		t.prepare = &preparation{data: slices.Clone(e.data)}
		s.pending = append(s.pending, change{kind: Prepare, txn: t, seq: seq})
	}
	t.prepare.piece = p
}

// forget takes a transaction from the undecided ones.
func (s *state) forget(t *txn) {
	if len(s.txs) > 0 {
		delete(s.txs, t.id)
	}
	if s.latest == t {
		s.latest = nil
	}
}

func (s *state) decide(t *txn, outcome Kind, file, seq uint64) {
	s.forget(t)
	if t.void {
		outcome = Abort
	}
	s.pending = append(s.pending, change{kind: outcome, txn: t, file: file, seq: seq})
}

// applyBefore shows readers the changes of the records before next. It is the one place where
// records change, and so where it is decided that an Update or Delete finds none.
func (s *state) applyBefore(next uint64) {
	for ; s.applied < len(s.pending) && s.pending[s.applied].seq < next; s.applied++ {
		c := &s.pending[s.applied]
		if t := c.txn; c.kind == Prepare {
			s.prepared[t.id] = t
			for _, o := range t.ops {
				if o.kind == Put {
					s.noteID(o.id)
				}
			}
		} else {
			s.applyOutcome(c)
		}
		*c = change{}
	}
	if s.applied >= len(s.pending)-s.applied {
		s.pending, s.applied = append(s.pending[:0], s.pending[s.applied:]...), 0
	}
}

func (s *state) applyOutcome(c *change) {
	t := c.txn
	s.sort(t)
	for i := range t.ops {
		o := &t.ops[i]
		switch {
		case c.kind == Abort:
			s.release(o.piece)
		case !s.applyOp(o, c.file):
			if c.missed != nil {
				*c.missed = true
			}
		case s.observer != nil && (!t.copy || s.loading):
			s.observer.Apply(Op{o.kind, o.id, t.values[o.from:o.to:o.to]})
		}
	}
	if t.prepare != nil {
		s.release(t.prepare.piece)
		delete(s.prepared, t.id)
		t.ops, t.values = nil, nil
	}
	s.recycle(t)
}

// applyOp reports whether the operation found its record.
func (s *state) applyOp(o *op, commitFile uint64) bool {
	switch o.kind {
	case Put:
		s.index.put(o.piece, s.release)
		s.noteID(o.id)
		return true
	case Update:
		if s.index.update(o.piece) {
			return true
		}
		s.release(o.piece)
		return false
	}
	s.release(o.piece)
	if file := o.at.file(); file < commitFile {
		s.stranded[file] = append(s.stranded[file], strandedDelete{o.id, commitFile})
	}
	return s.index.delete(o.id, s.release)
}

func (s *state) release(p piece) { s.ledger.Release(p.at.file(), int64(p.size)) }

func (s *state) noteID(id uint64) { s.highest, s.everUsed = max(s.highest, id), true }

// ultimately calls visit with the pieces that each of the given records will have once all that is
// pending is applied. The ids are sorted. The pieces are valid only in the call.
func (s *state) ultimately(ids []uint64, visit func(id uint64, pieces []piece)) {
	var coming map[uint64][]op
	for _, c := range s.pending[s.applied:] {
		for _, o := range c.txn.ops {
			if _, asked := slices.BinarySearch(ids, o.id); asked && c.kind == Commit {
				if coming == nil {
					coming = map[uint64][]op{}
				}
				coming[o.id] = append(coming[o.id], o)
			}
		}
	}
	var pieces []piece
	for _, id := range ids {
		pieces = s.index.root.pieces(pieces[:0], id)
		for _, o := range coming[id] {
			if o.kind != Update {
				pieces = pieces[:0]
			}
			if o.kind == Put || len(pieces) > 0 {
				pieces = append(pieces, o.piece)
			}
		}
		visit(id, pieces)
	}
}
