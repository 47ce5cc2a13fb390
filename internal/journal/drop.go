package journal

import (
	"errors"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// Roll implements compact.Store.
func (m *mover) Roll(room int64) error {
	const slack = 16 << 10 // for a Mark, and for what a copy adds
	j := (*Journal)(m)
	if err := j.log.RollSmall(int(min(room+slack, j.cfg.Storage.SegmentSize-format.Start))); err != nil {
		return err
	}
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
	j.setFull(full)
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
