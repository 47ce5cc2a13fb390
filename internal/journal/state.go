package journal

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/shale/shale/internal/compact"
)

// A state is what the log's entries add up to. They pass through it in two stages, the same when
// they are written and when they are loaded: absorb as soon as they are in the log, and apply once
// readers may see them. It is under Journal.mu.
type state struct {
	ledger  compact.Ledger
	stamped int // how many of the live entries have a stamp

	// As of the end of the log. These change only under Journal.writeMu too.
	txs txTable // undecided
	// traces holds the committed transactions whose operations lie in several files, or were copied in
	// several writes. Compaction recounts them, so that a load can tell that they are whole.
	traces  txTable
	lastTx  uint64
	emptied uint64 // the files before this one hold nothing live, and are recounted

	pending []change // absorbed, but not applied
	applied int      // how many of pending are

	// As readers see it.
	index       index
	prepared    map[uint64]*txn
	preparedOps int64
	highest     uint64
	everUsed    bool
	// stranded holds, by file, the Deletes of transactions that were committed in a later file.
	stranded map[uint64][]strandedDelete

	observer Observer
	free     []*txn

	// During a load.
	joiner           *joiner
	backlog, scratch []op
}

// A strandedDelete would be reclaimed before its commit. A Put between the two would then outlive it.
type strandedDelete struct{ id, commitFile uint64 }

// A change is a Prepare, Commit or Abort that waits to be applied.
type change struct {
	kind   Kind
	txn    *txn
	file   uint64
	seq    uint64
	missed *bool // set if an operation finds no record
}

func newState(observer Observer) state {
	return state{prepared: map[uint64]*txn{}, stranded: map[uint64][]strandedDelete{}, observer: observer, joiner: new(joiner)}
}

// loading reports whether the last load has not ended, or has failed half way.
func (s *state) loading() bool { return s.joiner != nil }

// enter returns a transaction of a table, which it adds if need be.
func (s *state) enter(table *txTable, id uint64) *txn {
	t := table.find(id)
	if t == nil {
		t = s.newTxn(id)
		s.lastTx = max(s.lastTx, id)
	}
	table.keep(t)
	return t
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
		t.unsorted, t.copy, t.commit, t.uncounted = false, false, 0, 0
		s.free = append(s.free, t)
	}
}

// absorb takes in record seq, which holds e and takes size bytes at a place.
func (s *state) absorb(e *entry, seq uint64, at place, size int, missed *bool) {
	p := piece{id: e.id, n: e.n, size: uint32(size), at: at}
	s.ledger.Add(at.file(), int64(size))
	switch {
	case e.kind.isOp() && e.tx != 0 && !e.copy:
		t := s.enter(&s.txs, e.tx)
		s.addOp(t, e, p)
		t.counts = addCount(countsFrom(t.counts, s.emptied), at.file(), 1)
	case e.kind.isOp():
		s.absorbAlone(e, p, seq, missed)
	case e.kind == Mark:
		s.release(p)
		s.lastTx = max(s.lastTx, e.tx)
		if e.n > 0 {
			s.noteID(e.id)
		}
	case e.kind == Prepare:
		s.absorbPrepare(s.enter(&s.txs, e.tx), e, p, seq)
	case e.moved():
		s.release(p)
		s.absorbRecount(s.enter(&s.traces, e.tx), e, p)
	default:
		s.release(p)
		t := s.enter(&s.txs, e.tx)
		if e.kind == Commit && len(e.earlier) > 0 && e.earlier[0].File != at.file() {
			trace := s.enter(&s.traces, e.tx)
			trace.counts, trace.commit = e.counts(nil, at.file()), seq
		}
		s.txs.forget(t)
		s.pending = append(s.pending, change{kind: e.kind, txn: t, file: at.file(), seq: seq})
	}
}

// absorbAlone takes in an operation that waits for no Commit: one outside any transaction, or a copy.
func (s *state) absorbAlone(e *entry, p piece, seq uint64, missed *bool) {
	if e.tx != 0 {
		trace := s.enter(&s.traces, e.tx)
		trace.counts, trace.uncounted = addCount(trace.counts, p.at.file(), 1), seq
	}
	if e.since != 0 {
		p.size |= stampedBit
		s.stamped++
	}
	if e.since != 0 && s.loading() {
		s.release(p)
		s.joiner.noteCopy(dated{p, e.since}, e.kind)
		return
	}
	t := s.newTxn(0)
	s.addOp(t, e, p)
	if t.copy = e.copy; e.since != 0 {
		t.ops[0].kind, t.ops[0].n = relocate, e.rank
	}
	s.pending = append(s.pending, change{Commit, t, p.at.file(), seq, missed})
}

// absorbRecount takes in a Commit of compaction's. If all that it counts was written with it, the
// next step will find that in one place, and needs no trace.
func (s *state) absorbRecount(trace *txn, e *entry, p piece) {
	file := p.at.file()
	if len(e.earlier) > 0 || e.together > 0 {
		s.ledger.Upkeep(file, int64(p.size))
	}
	if len(e.earlier) > 0 {
		trace.counts, trace.uncounted = e.counts(trace.counts[:0], file), 0
		return
	}
	s.traces.forget(trace)
	s.recycle(trace)
}

func (s *state) addOp(t *txn, e *entry, p piece) {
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
		o.value = uint32(len(t.values))
		t.values = append(binary.LittleEndian.AppendUint32(t.values, uint32(len(e.data))), e.data...)
	}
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
		s.txs.prepared++
		s.pending = append(s.pending, change{kind: Prepare, txn: t, file: p.at.file(), seq: seq})
	}
	t.prepare.piece = p
}

// rollBack ends an undecided transaction without an entry.
func (s *state) rollBack(t *txn) {
	s.txs.forget(t)
	s.applyOutcome(&change{kind: Abort, txn: t})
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
			s.preparedOps += int64(t.prepare.n)
		} else {
			s.applyOutcome(c)
		}
		*c = change{}
	}
	if s.applied >= len(s.pending)-s.applied {
		s.pending, s.applied = append(s.pending[:0], s.pending[s.applied:]...), 0
	}
}

// manyOps are worth a sort, and a snapshot for readers.
const manyOps = 2 << 10

func byID(a, b op) int { return cmp.Compare(a.id, b.id) }

func (s *state) applyOutcome(c *change) {
	t := c.txn
	s.sort(t)
	if c.kind == Commit && len(t.ops) > manyOps && s.observer == nil && !slices.IsSortedFunc(t.ops, byID) {
		groupByID(t.ops, make([]op, len(t.ops)))
	}
	for i := range t.ops {
		o := &t.ops[i]
		switch {
		case c.kind == Abort:
			s.release(o.piece)
		case !s.applyOp(o, c):
			if c.missed != nil {
				*c.missed = true
			}
		case s.observer != nil && (!t.copy || s.loading()):
			s.observer.Apply(Op{o.kind, o.id, t.value(o)})
		}
	}
	if t.prepare != nil {
		s.release(t.prepare.piece)
		delete(s.prepared, t.id)
		s.preparedOps -= int64(t.prepare.n)
		t.ops, t.values = nil, nil
	}
	s.recycle(t)
}

// applyOp reports whether the operation found its record.
func (s *state) applyOp(o *op, c *change) bool {
	if o.kind == Put {
		s.noteID(o.id)
	} else if file := o.at.file(); o.kind == Delete && file < c.file {
		s.stranded[file] = append(s.stranded[file], strandedDelete{o.id, c.file})
	}
	if s.loading() {
		s.joiner.note(dated{o.piece, c.seq}, o.kind)
		if s.observer == nil && s.postpone(o) { // An observer must hear at once whether it finds its record.
			return true
		}
	}
	return s.index.apply(o, s.release)
}

func (s *state) release(p piece) {
	s.ledger.Release(p.at.file(), int64(p.size&^stampedBit))
	s.stamped -= int(p.size & stampedBit)
}

// revive undoes release.
func (s *state) revive(p piece) {
	s.ledger.Release(p.at.file(), -int64(p.size&^stampedBit))
	s.stamped += int(p.size & stampedBit)
}

func (s *state) noteID(id uint64) { s.highest, s.everUsed = max(s.highest, id), true }

// fates notes in a map what the changes that are not yet applied do to the records that it has as keys:
// their last Put or Delete, or else an Update.
func (s *state) fates(of map[uint64]Kind) {
	for _, c := range s.pending[s.applied:] {
		if c.kind != Commit {
			continue
		}
		for _, o := range c.txn.ops {
			if fate, asked := of[o.id]; asked && (o.kind == Put || o.kind == Delete || o.kind == Update && fate == 0) {
				of[o.id] = o.kind
			}
		}
	}
}
