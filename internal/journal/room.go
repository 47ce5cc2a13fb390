package journal

import (
	"fmt"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// On a full disk, deletes and compaction share the reserve. Neither may take the other's part: once
// it is used up with nothing freed, no write can get the journal out.

// reserve returns what a full disk calls for. It needs mu.
func (j *Journal) reserve() (step, deletes int64) {
	const perDecision = 64 // Unlike a delete, it may leave more behind than it frees.
	step, deletes = j.ledger.Reserve(j.index.records)
	return step, deletes + perDecision*int64(len(j.prepared))
}

// sizeReserve needs mu.
func (j *Journal) sizeReserve() {
	step, deletes := j.reserve()
	// The first copy of each piece of a record that has several is longer by its stamp. Any prepared
	// operation may become such a piece.
	unstamped := max(j.index.updates+min(j.index.updates, j.index.records)-j.stamped, 0)
	stamps := (int64(unstamped) + j.preparedOps) * format.Align
	j.log.SetReserve(step, deletes+stamps)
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
	const largeTx, forMark = 4096, 4 << 10
	room, last := j.log.Room(), b.entries[len(b.entries)-1]
	j.mu.Lock()
	defer j.mu.Unlock()
	keep := int64(forMark)
	if j.compactor.Due() || last.kind.isOp() && last.n > largeTx {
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

// spareDeletes refuses to copy a file whose space a snapshot will keep, unless that leaves room for deletes.
func (j *Journal) spareDeletes(file uint64) error {
	if !j.snapshots.hold(file) {
		return nil
	}
	room := j.log.Room()
	j.mu.RLock()
	defer j.mu.RUnlock()
	live, _ := j.ledger.Totals()
	own := j.ledger.Live(file)
	if _, deletes := j.reserve(); room > 2*live+deletes || !j.onReserve.Load() && room >= own+own/32+deletes {
		return nil
	}
	return fmt.Errorf("%w to copy %q while a loop over the records keeps it", engine.ErrNoSpace, j.log.SegmentPath(file))
}
