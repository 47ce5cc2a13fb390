package journal

import (
	"errors"
	"maps"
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
	return j.writeMark(0)
}

// writeMark writes what must outlive the files before front, beside their live records: the counts of
// the transactions that lose a file, the Deletes that would be stranded, and a Mark.
func (j *Journal) writeMark(front uint64) error {
	b := newBatch()
	defer b.free()
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.mu.Lock()
	j.emptied = max(j.emptied, front)
	entries := slices.Concat(j.recounts(front), j.strandedDeletes(front))
	mark := head{kind: Mark, tx: max(j.lastTx, 1), id: j.highest}
	if j.everUsed {
		mark.n = 1
	}
	j.mu.Unlock()
	for i := range entries {
		if b.add(&entries[i]); j.full(b) {
			if err := j.appendCopies(b); err != nil {
				return err
			}
		}
	}
	b.add(&entry{head: mark})
	return j.appendCopies(b)
}

// recounts returns a Commit for each trace whose last one would be out of date without the files
// before front. A load that ends with such a Commit thus knows that it has missed the next.
func (s *state) recounts(front uint64) (entries []entry) {
	for _, t := range s.traces.byID(func(t *txn) bool { return t.uncounted != 0 || t.counts[0].File < front }) {
		entries = append(entries, entry{head: head{kind: Commit, copy: true, tx: t.id}, earlier: countsFrom(t.counts, front)})
	}
	return entries
}

// strandedDeletes returns a Delete for each record that is absent, and whose Delete lies before front
// while its commit does not.
func (s *state) strandedDeletes(front uint64) (entries []entry) {
	fates := map[uint64]Kind{}
	for file, deletes := range s.stranded {
		for _, d := range deletes {
			if file < front && front <= d.commitFile {
				fates[d.id] = 0
			}
		}
	}
	s.fates(fates)
	for _, id := range slices.Sorted(maps.Keys(fates)) {
		if fates[id] == Delete || fates[id] != Put && !s.index.root.has(id) {
			entries = append(entries, entry{head: head{kind: Delete, copy: true, id: id}})
		}
	}
	return entries
}

// DropBefore implements compact.Store.
func (m *mover) DropBefore(file uint64) error {
	j := (*Journal)(m)
	if err := j.writeMark(file); err != nil {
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
	maps.DeleteFunc(j.stranded, func(id uint64, _ []strandedDelete) bool { return id < file })
	maps.DeleteFunc(j.survey, func(id uint64, _ []spot) bool { return id < file })
	j.first, j.emptied = file, max(j.emptied, file)
}
