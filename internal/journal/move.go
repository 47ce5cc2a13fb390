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
		p := pass{j: j, ctx: ctx, file: file, progress: progress, budget: minChunk, b: newBatch(), room: j.log.Room()}
		err := p.run(p.move)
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
	spread        bool            // the chunk has a record with pieces in other files
	owed          int64           // the size of all that is left to copy, if it was weighed
	budget        int64           // the size at which the chunk is moved
	written       int64           // Journal.written when the last one was
	long          map[uint64]bool // the records with many pieces that were dealt with
	b             *batch
	batchSize     int
	room          int64 // on the disk, when the pass began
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

// run reads the file, and calls take for each chunk.
func (p *pass) run(take func() error) error {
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
				if stop = take(); p.j.liveIn(p.file) == 0 {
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
	return take()
}

// consider adds a record to the chunk if it seems to be live.
func (p *pass) consider(payload []byte, at place) {
	size := int64(format.RecordSize(len(payload)))
	p.passed += size
	var e entry
	if !e.parse(payload) || e.kind > Prepare {
		return
	}
	p.j.mu.RLock()
	defer p.j.mu.RUnlock()
	if t := p.j.find(e.tx); t != nil {
		if !t.liesAt(e.head, at) {
			return // It was copied before.
		}
	} else if e.kind > Update || !p.first(e.id, at) {
		return
	} else {
		size = p.weigh(p.found)
	}
	p.chunk = append(p.chunk, candidate{e.head, at})
	p.size += size
}

// first finds a record's pieces, and says yes for one of its entries if any piece is in the file.
func (p *pass) first(id uint64, at place) bool {
	const manyPieces = 16
	if p.long[id] {
		return false
	}
	p.found = p.j.index.root.pieces(p.found[:0], id)
	i := slices.IndexFunc(p.found, p.inFile)
	if len(p.found) <= manyPieces {
		return i >= 0 && p.found[i].at == at
	}
	if p.long == nil {
		p.long = map[uint64]bool{}
	}
	p.long[id] = true
	return i >= 0
}

func (p *pass) inFile(piece piece) bool { return piece.at.file() == p.file }

// weigh returns about how much room the copy of a record takes.
func (p *pass) weigh(pieces []piece) (size int64) {
	for _, piece := range pieces {
		size += int64(piece.size)
		p.spread = p.spread || !p.inFile(piece)
	}
	if len(pieces) > 1 { // They go as a transaction.
		size += int64(len(pieces)*format.Align + 2*format.RecordHeaderSize)
	}
	return size
}

// clear begins the next chunk.
func (p *pass) clear() {
	p.owed -= p.size
	p.chunk, p.size, p.passed, p.spread = p.chunk[:0], 0, 0, false
}

// move copies the chunk, and waits as a writer would.
func (p *pass) move() error {
	j := p.j
	if err := p.ctx.Err(); err != nil {
		return err
	}
	if len(p.chunk) > 0 {
		if err := p.spareDeletes(); err != nil {
			return err
		}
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
	p.clear()
	return nil
}

// copyChunk needs writeMu.
func (p *pass) copyChunk() error {
	j := p.j
	p.b.reset()
	// A batch that does not fit leaves the end of a file unused. On a full disk, whose files are small,
	// that must come to less than the garbage that a lap gets rid of.
	p.batchSize = int(min(maxBatch, j.cfg.Storage.SegmentSize/64, p.room/1024+1))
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
		if slices.ContainsFunc(pieces, p.inFile) {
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

// copyUndecided copies an operation or the Prepare of a transaction.
func (p *pass) copyUndecided(t *txn, c candidate) error {
	if c.kind.isOp() {
		return p.copyPiece(c.head, t.op(c.n).piece)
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
	if p.b.size() >= p.batchSize {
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
