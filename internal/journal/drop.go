package journal

import (
	"errors"
	"maps"
	"slices"
	"sort"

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
	for _, t := range s.traces.byID(func(t *txn) bool { return t.needsRecount(front) }) {
		entries = append(entries, entry{head: head{kind: Commit, copy: true, tx: t.id}, earlier: countsFrom(t.counts, front)})
	}
	return entries
}

func (t *txn) needsRecount(front uint64) bool { return t.uncounted != 0 || t.counts[0].File < front }

// strandedDeletes returns a Delete for each record that is absent, and whose Delete lies before front
// while its commit does not.
func (s *state) strandedDeletes(front uint64) (entries []entry) {
	fates := map[uint64]Kind{}
	for file, deletes := range s.stranded {
		for _, d := range strandedBy(front, file, deletes) {
			fates[d.id] = 0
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

// strandedBy returns those of a file's Deletes that lie before front while their commit does not.
func strandedBy(front, file uint64, deletes []strandedDelete) []strandedDelete {
	if file >= front {
		return nil
	}
	// They were noted in the order of their commits.
	return deletes[sort.Search(len(deletes), func(i int) bool { return deletes[i].commitFile >= front }):]
}

// CanDropBefore implements compact.Store.
func (m *mover) CanDropBefore(front uint64) bool {
	const perEntry = 64 // twice what one takes, since the ends of files go unused
	j, entries := (*Journal)(m), 0
	j.mu.RLock()
	for file, deletes := range j.stranded {
		entries += len(strandedBy(front, file, deletes))
	}
	for t := range j.traces.each {
		if t.needsRecount(front) {
			entries++
		}
	}
	j.mu.RUnlock()
	return entries == 0 || perEntry*int64(entries) <= j.log.Room()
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
