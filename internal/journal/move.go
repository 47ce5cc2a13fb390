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
	var damage error
	// A pass misses what was committed after its survey. The next one finds that.
	for range 3 {
		if err := j.settle(); err != nil || j.liveIn(file) == 0 {
			return err
		}
		f, err := j.log.Pin(file)
		if err != nil {
			return err
		}
		p := pass{j: j, ctx: ctx, file: f, progress: progress, budget: minChunk, b: newBatch(), room: j.log.Room()}
		err = p.run(p.move)
		p.b.free()
		if f.Release(); err != nil {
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
	file     *engine.Pinned
	progress func(int64)
	damage   error
	room     int64 // on the disk, when the pass began

	spots   []spot            // that lie ahead
	commits map[uint64]uint64 // txn.commit, for each trace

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
	head  // with copy set unless its transaction is undecided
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
	// No Commit has followed what is still held. Damage has taken it, or a crash has prevented a recount.
	commit := p.file.Extent().Next - 1
	if p.damage != nil {
		commit = 0
	}
	p.turnTo(0)
	for _, tx := range slices.Sorted(maps.Keys(p.held)) {
		p.release(tx, commit)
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
	if len(p.spots) == 0 || p.spots[0].at != at {
		if p.holding() && e.parse(r.Data) && e.kind == Commit {
			p.release(e.tx, r.Seq)
		}
		return
	}
	e.parse(r.Data) // It was absorbed, so it is well formed.
	c := candidate{head: e.head, at: at, size: uint32(size)}
	if c.copy = !p.spots[0].undecided; !c.copy {
		p.add(c)
		return
	}
	commit, traced := p.commits[c.tx]
	if c.stamp = (stamp{cmp.Or(e.since, commit), p.spots[0].rank}); e.since == 0 && (e.tx == 0 || e.copy) {
		c.since = r.Seq
	}
	if c.tx == 0 || traced && c.since != 0 { // The end of the step recounts those with a trace.
		p.add(c)
		return
	}
	p.turnTo(c.tx)
	p.gathered = append(p.gathered, c)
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
		if c.alone = len(p.gathered) == 1 && p.damage == nil; c.since == 0 {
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
