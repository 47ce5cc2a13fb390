package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A mover is a Journal as its compactor sees it.
//
// A copy is an ordinary Put, or a transaction of a Put and its Updates, that sets a record to what it
// already is. It is made under writeMu, from the state at the end of the log, so it is right wherever
// a crash cuts the log, and whether or not the original is still there.
type mover Journal

// Evacuate implements compact.Store.
func (m *mover) Evacuate(ctx context.Context, file uint64, progress func(int64)) error {
	j := (*Journal)(m)
	var damage error
	// A pass misses what belongs to a commit that is not yet applied. The next one finds that.
	for range 3 {
		if err := j.settle(); err != nil || j.liveIn(file) == 0 {
			return err
		}
		p := pass{j: j, ctx: ctx, file: file, progress: progress, budget: minChunk, b: newBatch()}
		err := p.run()
		if p.b.free(); err != nil {
			return err
		}
		damage = p.damage
	}
	if damage == nil {
		damage = &engine.CorruptError{File: j.log.SegmentPath(file)}
	}
	return fmt.Errorf("a live record cannot be moved: %w", damage)
}

func (j *Journal) liveIn(file uint64) int64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.ledger.Live(file)
}

// A pass reads one file, and moves what is live in chunks, each under one hold of writeMu.
type pass struct {
	j        *Journal
	ctx      context.Context
	file     uint64
	progress func(int64)
	damage   error

	chunk         []candidate
	size, passed  int64           // of the chunk, and of all that was read for it
	budget        int64           // the size at which the chunk is moved
	written       int64           // Journal.written when the last one was
	long          map[uint64]bool // the records with many pieces that were dealt with
	b             *batch
	ids           []uint64
	pieces, found []piece
}

type candidate struct {
	head
	at place
}

// The bounds of a chunk. A commit that shares a flush with one waits for its bytes too.
const (
	minChunk = 32 << 10
	maxChunk = 512 << 10
)

func (p *pass) run() error {
	f, err := p.j.log.Pin(p.file)
	if err != nil {
		return err
	}
	defer f.Release()
	for seq, end := f.Extent().First, f.Extent().Next; seq < end; {
		var stop error
		err := p.j.log.Scan(seq, func(r engine.Record, at engine.Pos) bool {
			seq = r.Seq + 1
			if p.consider(r.Data, placeOf(at)); p.size >= p.budget || p.passed >= 2*maxChunk {
				if stop = p.move(); p.j.liveIn(p.file) == 0 {
					seq = end
				}
			}
			return stop == nil && seq < end
		})
		if damage, ok := errors.AsType[*engine.CorruptError](err); ok && damage.Last >= seq {
			p.damage, seq = err, damage.Last+1 // It matters only if it is live.
		} else if err = errors.Join(err, stop); err != nil {
			return err
		}
	}
	return p.move()
}

// consider adds a record to the chunk if it seems to be live.
func (p *pass) consider(payload []byte, at place) {
	const manyPieces = 16
	size := int64(format.RecordSize(len(payload)))
	p.passed += size
	var e entry
	if !e.parse(payload) || e.kind > Prepare {
		return
	}
	p.j.mu.RLock()
	defer p.j.mu.RUnlock()
	if e.tx == 0 || p.j.find(e.tx) == nil {
		if e.kind > Update || p.long[e.id] {
			return
		}
		if p.found = p.j.index.root.pieces(p.found[:0], e.id); len(p.found) > manyPieces {
			if p.long == nil {
				p.long = map[uint64]bool{}
			}
			p.long[e.id] = true
		}
		if !p.touches(p.found) {
			return
		}
		size = 0
		for _, piece := range p.found {
			size += int64(piece.size)
		}
	}
	p.chunk = append(p.chunk, candidate{e.head, at})
	p.size += size
}

func (p *pass) touches(pieces []piece) bool {
	return slices.ContainsFunc(pieces, func(piece piece) bool { return piece.at.file() == p.file })
}

// move copies the chunk, and waits as a writer would.
func (p *pass) move() error {
	j := p.j
	if err := p.ctx.Err(); err != nil {
		return err
	}
	if len(p.chunk) > 0 {
		j.writeMu.Lock()
		err := p.copyChunk()
		beside := j.written - p.written
		p.written = j.written
		j.writeMu.Unlock()
		if err == nil {
			err = j.settle()
		}
		if err != nil {
			return err
		}
		// Beside durable writers, a chunk keeps in step with them: large enough that they need not be
		// held back, and no larger, since they wait for its bytes in their flush.
		if p.budget = min(2*p.budget, maxChunk); beside > 0 && j.cfg.Storage.Sync == engine.SyncAlways {
			p.budget = min(max(3*beside, minChunk), maxChunk)
		}
	}
	p.progress(p.passed)
	p.chunk, p.size, p.passed = p.chunk[:0], 0, 0
	return nil
}

// copyChunk needs writeMu.
func (p *pass) copyChunk() error {
	j := p.j
	p.b.reset()
	p.ids, p.pieces = p.ids[:0], p.pieces[:0]
	for _, c := range p.chunk {
		if t := j.find(c.tx); t != nil {
			if err := p.copyUndecided(t, c); err != nil {
				return err
			}
		} else if c.kind <= Update {
			p.ids = append(p.ids, c.id)
		}
	}
	slices.Sort(p.ids)
	j.mu.RLock()
	j.ultimately(slices.Compact(p.ids), func(_ uint64, pieces []piece) {
		if p.touches(pieces) {
			p.pieces = append(p.pieces, pieces...)
		}
	})
	j.mu.RUnlock()
	for rest := p.pieces; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].id == rest[0].id {
			n++
		}
		if err := p.copyRecord(rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return p.flush()
}

// copyUndecided copies an operation or the Prepare of a transaction, unless it was copied before.
func (p *pass) copyUndecided(t *txn, c candidate) error {
	if c.kind.isOp() {
		if o := t.op(c.n); o != nil && o.at == c.at {
			return p.copyPiece(c.head, o.piece)
		}
		return nil
	}
	if t.prepare == nil || t.prepare.at != c.at {
		return nil
	}
	if err := p.flush(); err != nil { // The counts must include the copies so far.
		return err
	}
	p.j.addOutcome(p.b, c.head, 0, t.prepare.data)
	return p.flush()
}

// copyRecord copies a record with its Updates, all or nothing.
func (p *pass) copyRecord(pieces []piece) error {
	h := head{kind: Put, copy: true, id: pieces[0].id}
	if len(pieces) == 1 {
		return p.copyPiece(h, pieces[0])
	}
	h.tx = p.j.nextTx.Add(1)
	together := 0
	for _, piece := range pieces {
		if err := p.copyPiece(h, piece); err != nil {
			p.j.abandon(h.tx)
			return err
		}
		together = min(together+1, len(p.b.entries))
		h.kind, h.n = Update, h.n+1
	}
	p.j.addOutcome(p.b, head{kind: Commit, n: h.n, tx: h.tx}, together, nil)
	if together == len(pieces) {
		return nil
	}
	err := p.flush()
	if err != nil {
		p.j.abandon(h.tx)
	}
	return err
}

func (p *pass) copyPiece(h head, from piece) error {
	// A batch that does not fit leaves the end of a file unused. On a full disk, that must come to
	// less than the garbage that a lap gets rid of.
	if p.b.size() >= min(maxBatch, int(p.j.cfg.Storage.SegmentSize/64)) {
		if err := p.flush(); err != nil {
			return err
		}
	}
	return (&source{log: p.j.log}).read(from, func(data []byte) { p.b.add(&entry{head: h, data: data}) })
}

func (p *pass) flush() error { return p.j.appendCopies(p.b) }

// appendCopies writes and empties a batch of compaction's. It needs writeMu.
func (j *Journal) appendCopies(b *batch) (err error) {
	if len(b.entries) > 0 {
		_, err = j.append(b, nil, true)
	}
	b.reset()
	return err
}

// Roll implements compact.Store.
func (m *mover) Roll(room int64) error {
	const slack = 16 << 10 // for a Mark, and for what a copy adds
	j := (*Journal)(m)
	if err := j.log.RollSmall(int(min(room+slack, j.cfg.Storage.SegmentSize-format.Start))); err != nil {
		return err
	}
	return j.writeMark(nil)
}

// RaiseHighestID makes HighestID at least id, to load a journal from a dump.
func (j *Journal) RaiseHighestID(id uint64) error {
	if err := j.log.Refusal(); err != nil {
		return err
	}
	j.mu.Lock()
	j.noteID(id)
	j.mu.Unlock()
	return j.writeMark(nil)
}

// writeMark writes a Mark, and a Delete for each of the given records that is absent. It sorts them.
func (j *Journal) writeMark(deleted []uint64) error {
	b := newBatch()
	defer b.free()
	slices.Sort(deleted)
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.mu.RLock()
	var absent []uint64
	j.ultimately(slices.Compact(deleted), func(id uint64, pieces []piece) {
		if len(pieces) == 0 {
			absent = append(absent, id)
		}
	})
	mark := head{kind: Mark, tx: max(j.lastTx, 1), id: j.highest}
	if j.everUsed {
		mark.n = 1
	}
	j.mu.RUnlock()
	for _, id := range absent {
		if b.add(&entry{head: head{kind: Delete, copy: true, id: id}}); j.full(b) {
			if err := j.appendCopies(b); err != nil {
				return err
			}
		}
	}
	b.add(&entry{head: mark})
	return j.appendCopies(b)
}

// DropBefore implements compact.Store.
func (m *mover) DropBefore(file uint64) error {
	j := (*Journal)(m)
	var deleted []uint64
	j.mu.RLock()
	for id := j.first; id < file; id++ {
		for _, d := range j.stranded[id] {
			if d.commitFile >= file {
				deleted = append(deleted, d.id)
			}
		}
	}
	j.mu.RUnlock()
	if err := j.writeMark(deleted); err != nil {
		return err
	}
	if err := errors.Join(j.settle(), j.snapshots.keepBefore(file)); err != nil {
		return err
	}
	if err := j.log.DropBefore(file); err != nil {
		return err
	}
	j.writeMu.Lock()
	j.mu.Lock()
	j.forgetBefore(file)
	j.sizeReserve()
	j.mu.Unlock()
	j.writeMu.Unlock()

	full := errors.Is(j.log.RestoreReserve(), engine.ErrNoSpace) // The next roll reports other errors.
	j.mu.Lock()
	defer j.mu.Unlock()
	j.compactor.SetFull(full)
	return nil
}

// forgetBefore drops what is known of the files before the given one. It needs writeMu and mu.
func (j *Journal) forgetBefore(file uint64) {
	if file <= j.first {
		return
	}
	for id := range j.stranded {
		if id < file {
			delete(j.stranded, id)
		}
	}
	for _, t := range j.undecided() {
		t.counts = slices.DeleteFunc(t.counts, func(c FileCount) bool { return c.File < file })
	}
	j.first = file
}
