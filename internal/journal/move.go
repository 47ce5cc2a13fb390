package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A mover is a Journal as its compactor sees it.
//
// It copies each live entry by itself, so a step needs no more room than its file had. A copy is made
// under writeMu, from the state at the end of the log, so it is right wherever a crash cuts the log,
// and whether or not the original is still there. The copies of a committed transaction keep its id,
// and a Commit counts them, so that damage to one voids all.
type mover Journal

// Evacuate implements compact.Store.
func (m *mover) Evacuate(ctx context.Context, file uint64, progress func(int64)) error {
	j := (*Journal)(m)
	var damage error = &engine.CorruptError{File: j.log.SegmentPath(file)}
	// A pass misses what belongs to a commit that is not yet applied. The next one finds that.
	for range 3 {
		if err := j.settle(); err != nil || j.liveIn(file) == 0 {
			return err
		}
		f, err := j.log.Pin(file)
		if err != nil {
			return err
		}
		p := pass{j: j, ctx: ctx, file: f, progress: progress, damage: damage, budget: minChunk, b: newBatch(), room: j.log.Room()}
		err = p.run(p.move)
		p.b.free()
		if f.Release(); err != nil {
			return err
		}
		damage = p.damage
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
	file     *engine.Pinned
	progress func(int64)
	damage   error
	room     int64 // on the disk, when the pass began

	spots   []spot            // that lie ahead
	commits map[uint64]uint64 // of the transactions that have a trace

	// The operations of a committed transaction are held until its Commit is read, and then go together.
	gathered []candidate            // those of the transaction that was last met
	held     map[uint64][]candidate // those of others
	ready    []candidate

	chunk        []candidate // a prefix of ready
	size, passed int64       // of ready, and of all that was read since the last chunk
	budget       int64       // the size of a chunk
	written      int64       // Journal.written when the last one was moved

	b *batch
}

// A candidate is an entry that seemed to be live, or the Commit behind some.
type candidate struct {
	head
	stamp // as it would be; since is 0 if it is not known
	at    place
	size  uint32
	alone bool // nothing else of its transaction is live
}

// The bounds of a chunk. A commit that shares a flush with one waits for its bytes too.
const (
	minChunk = 32 << 10
	maxChunk = 512 << 10
)

// run reads the file, and calls move whenever a chunk is ready.
func (p *pass) run(move func() error) error {
	p.spots, p.commits = p.j.takeSurvey(p.file.Extent().ID), map[uint64]uint64{}
	p.j.mu.RLock()
	for t := range p.j.traces.each {
		p.commits[t.id] = t.commit
	}
	p.j.mu.RUnlock()
	for seq, end := p.file.Extent().First, p.file.Extent().Next; seq < end; {
		var stop error
		err := p.j.log.Scan(seq, func(r engine.Record, at engine.Pos) bool {
			p.consider(r, placeOf(at))
			if seq = r.Seq + 1; len(p.spots) == 0 && !p.holding() {
				seq = end
			}
			if p.size >= p.budget || p.passed >= 4*p.budget {
				stop = move()
			}
			return stop == nil && seq < end
		})
		if damage, ok := errors.AsType[*engine.CorruptError](err); ok && damage.Last >= seq {
			p.damage, seq = err, damage.Last+1 // It matters only if it is live.
		} else if err = errors.Join(err, stop); err != nil {
			return err
		}
	}
	p.turnTo(0)
	for _, tx := range slices.Sorted(maps.Keys(p.held)) { // Their Commit is damaged, or a crash has prevented it.
		p.release(tx, 0)
	}
	return move()
}

// consider looks at the next entry.
func (p *pass) consider(r engine.Record, at place) {
	size := format.RecordSize(len(r.Data))
	p.passed += int64(size)
	for len(p.spots) > 0 && p.spots[0].at < at {
		p.spots = p.spots[1:]
	}
	var e entry
	live := len(p.spots) > 0 && p.spots[0].at == at
	if !live && !p.holding() || !e.parse(r.Data) {
		return
	}
	if !live {
		if e.kind == Commit {
			p.release(e.tx, r.Seq)
		}
		return
	}
	c := candidate{head: e.head, stamp: stamp{e.since, p.spots[0].rank}, at: at, size: uint32(size)}
	if c.copy = !p.spots[0].undecided; c.since == 0 && (e.tx == 0 || e.copy) {
		c.since = r.Seq
	}
	commit, traced := p.commits[c.tx]
	switch {
	case !c.copy:
		p.add(candidate{head: c.head, at: at, size: c.size})
	case c.tx == 0 || traced && (c.since != 0 || commit != 0): // The end of the step counts those with a trace.
		c.since = cmp.Or(c.since, commit)
		p.add(c)
	default:
		p.turnTo(c.tx)
		p.gathered = append(p.gathered, c)
	}
}

func (p *pass) holding() bool { return len(p.gathered) > 0 || len(p.held) > 0 }

// turnTo makes gathered hold the operations of the given transaction.
func (p *pass) turnTo(tx uint64) {
	if len(p.gathered) > 0 && p.gathered[0].tx != tx {
		if p.held == nil {
			p.held = map[uint64][]candidate{}
		}
		p.held[p.gathered[0].tx], p.gathered = p.gathered, nil
	}
	if len(p.gathered) == 0 && p.held[tx] != nil {
		p.gathered = p.held[tx]
		delete(p.held, tx)
	}
}

// release makes the operations of a transaction ready, given the number of its Commit.
func (p *pass) release(tx, commit uint64) {
	if p.turnTo(tx); len(p.gathered) == 0 {
		return
	}
	for _, c := range p.gathered {
		if c.alone = len(p.gathered) == 1; c.since == 0 {
			c.since = commit
		}
		p.add(c)
	}
	p.add(candidate{head: head{kind: Commit, copy: true, tx: tx}})
	p.gathered = p.gathered[:0]
}

func (p *pass) add(c candidate) {
	p.ready = append(p.ready, c)
	p.size += int64(c.size)
}

// move copies all that is ready, and waits for each chunk as a writer would.
func (p *pass) move() error {
	j := p.j
	for rest := p.ready; len(rest) > 0 && p.ctx.Err() == nil; rest = rest[len(p.chunk):] {
		if err := j.spareDeletes(p.file.Extent().ID); err != nil {
			return err
		}
		p.chunk = p.cut(rest)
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
			p.budget = min(max(3*beside/2, minChunk), maxChunk)
		}
	}
	p.progress(p.passed)
	p.ready, p.size, p.passed = p.ready[:0], 0, 0
	return p.ctx.Err()
}

// cut returns the next chunk. Only a large transaction makes for more than one.
func (p *pass) cut(rest []candidate) []candidate {
	var size int64
	for i, c := range rest {
		if size >= 2*maxChunk && c.kind != Commit {
			return rest[:i]
		}
		size += int64(c.size)
	}
	return rest
}

// copyChunk needs writeMu.
func (p *pass) copyChunk() error {
	j, b := p.j, p.b
	p.confirm()
	// A batch that does not fit leaves the end of a file unused. On a full disk, whose files are small,
	// that must come to less than the garbage that a lap gets rid of.
	largest := int(min(maxBatch, j.cfg.Storage.SegmentSize/64))
	usual := min(largest, int(p.room/1024+1))
	b.reset()
	together, began := 0, 0 // the copies at the batch's end that wait for their Commit, and its size before them
	for i := range p.chunk {
		c := &p.chunk[i]
		if together == 0 && b.size() >= usual || c.kind == Prepare || c.kind != Commit && b.size()-began >= largest {
			if err := j.appendCopies(b); err != nil {
				return err
			}
			together = 0
		}
		if together == 0 {
			began = b.size()
		}
		switch c.kind {
		case 0:
		case Prepare: // The batch is empty, so the counts include all copies so far.
			j.addOutcome(b, c.head, 0, j.txs.find(c.tx).prepare.data)
		case Commit:
			if together > 0 {
				j.addOutcome(b, c.head, together, nil)
				together = 0
			}
		default:
			if err := p.copyOp(c); err != nil {
				return err
			}
			if c.copy && c.tx != 0 && j.traces.find(c.tx) == nil {
				together++
			}
			b.async = b.async || !c.copy // Prepared.Ops reads it at once.
		}
	}
	return j.appendCopies(b)
}

// confirm gives the kind 0 to the candidates that are not live at the end of the log, and leaves the
// others as they are to be written. It needs writeMu.
func (p *pass) confirm() {
	j := p.j
	j.mu.RLock()
	defer j.mu.RUnlock()
	var fates map[uint64]Kind
	if len(j.pending) > 0 {
		fates = make(map[uint64]Kind, len(p.chunk))
		for i := range p.chunk {
			fates[p.chunk[i].id] = 0
		}
		j.fates(fates)
	}
	for i := range p.chunk {
		c := &p.chunk[i]
		if !c.copy {
			if t := j.txs.find(c.tx); t == nil || !t.liesAt(c.head, c.at) {
				c.kind = 0
			}
			continue
		}
		if c.kind == Commit {
			continue
		}
		leaf, i, found := j.index.root.last(c.id)
		var now piece
		if found {
			if now = leaf.keys[i]; now.n != c.rank {
				now, _ = j.index.root.piece(c.id, c.rank)
			}
		}
		switch fate := fates[c.id]; {
		case now.at != c.at || fate == Put || fate == Delete:
			c.kind = 0
		case leaf.keys[i].n == 0 && fate != Update: // It is the whole record.
			if c.stamp = (stamp{}); c.alone && j.traces.find(c.tx) == nil {
				c.tx, c.n = 0, 0
			}
		case c.since == 0: // Damage has taken the Commit that gave it its place among the updates.
			c.kind = 0
		}
	}
}

func (p *pass) copyOp(c *candidate) error {
	return p.file.Read(c.at.pos().Offset, func(payload []byte) {
		var e entry
		e.parse(payload)
		e.head, e.stamp = c.head, c.stamp
		p.b.add(&e)
	})
}

// appendCopies writes and empties a batch of compaction's. It needs writeMu.
func (j *Journal) appendCopies(b *batch) (err error) {
	if len(b.entries) > 0 {
		_, err = j.append(b, nil, true)
	}
	b.reset()
	return err
}
