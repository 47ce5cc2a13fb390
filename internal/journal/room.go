package journal

import (
	"fmt"

	"github.com/shale/shale/internal/engine"
)

// On a full disk, deletes and compaction share the reserve. Neither may take the other's part: once
// it is used up with nothing freed, no write can get the journal out.

// reserve returns what a full disk calls for. It needs mu.
func (j *Journal) reserve() (step, deletes int64) {
	return j.ledger.Reserve(j.index.records + len(j.prepared))
}

// sizeReserve needs mu.
func (j *Journal) sizeReserve() {
	step, deletes := j.reserve()
	j.log.SetReserve(step, deletes)
	j.compactor.SetReserve(deletes)
}

// setFull needs mu.
func (j *Journal) setFull(full bool) {
	j.onReserve.Store(full)
	j.compactor.SetFull(full)
}

// spareStep refuses a caller's batch that would take the room for compaction's largest step, or for
// its next one if that is lost already. While compaction waits for more garbage, only a large
// transaction is held to that, since it makes none before its commit.
func (j *Journal) spareStep(b *batch) error {
	const manyOps, forMark = 4096, 4 << 10
	room, last := j.log.Room(), b.entries[len(b.entries)-1]
	j.mu.Lock()
	defer j.mu.Unlock()
	keep := int64(forMark)
	if j.compactor.Due() || last.kind.isOp() && last.n > manyOps {
		_, deletes := j.reserve()
		step := j.ledger.Live(j.first)
		largest := step
		for file := j.first; file < j.tail; file++ {
			largest = max(largest, j.ledger.Live(file))
		}
		if largest <= room {
			step = largest
		}
		if step <= room {
			keep = step + deletes/4 // Each step of a lap wastes a little.
		}
	}
	if room-int64(b.size()) < keep {
		return fmt.Errorf("%w in %q but for what compaction needs", engine.ErrNoSpace, j.log.Dir)
	}
	return nil
}

// spareDeletes refuses a chunk unless the rest of its pass would leave room for deletes. The reserve
// falls short if the file's records have pieces in other files, or if a snapshot will keep its space.
func (p *pass) spareDeletes() error {
	j := p.j
	kept := j.snapshots.hold(p.file)
	if !p.spread && !kept {
		return nil
	}
	room := j.log.Room()
	j.mu.RLock()
	live, _ := j.ledger.Totals()
	own := j.ledger.Live(p.file)
	_, deletes := j.reserve()
	j.mu.RUnlock()
	if room > 2*live+deletes {
		return nil
	}
	if kept && j.onReserve.Load() {
		return fmt.Errorf("%w to copy %q while a loop over the records keeps it", engine.ErrNoSpace, j.log.SegmentPath(p.file))
	}
	if p.owed <= 0 {
		p.owed = 0
		dry := pass{j: j, file: p.file, budget: maxChunk}
		if err := dry.run(func() error { p.owed += dry.size; dry.clear(); return nil }); err != nil {
			return err
		}
	}
	keep := deletes + p.owed/32
	if !kept { // The reserve was made for the file's own bytes, so only the others call for care.
		keep = min(keep, p.owed-own)
	}
	if room-p.owed < keep {
		return fmt.Errorf("%w to copy the %d bytes of the records in %q", engine.ErrNoSpace, p.owed, j.log.SegmentPath(p.file))
	}
	return nil
}
