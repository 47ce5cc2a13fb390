package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// appendSlowly writes a batch that does not fit into the active file. It needs mu, and lets go of
// it meanwhile: other writers go on in the old file while this one fills the next, however large.
func (l *Log) appendSlowly(b *batch) (first uint64, at Pos, err error) {
	if l.refusal != nil {
		return 0, Pos{}, l.refusal
	}
	if len(b.records) == 0 {
		return l.tail.Next, Pos{}, nil
	}
	l.mu.Unlock()
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	if !b.Urgent {
		err = l.restoreReserve()
	}
	l.mu.Lock()
	if err == nil && l.fits(b) {
		return l.put(b) // Another writer has rolled, or the room was being blanked.
	}
	if err = errors.Join(l.admit(b), err); err != nil {
		return 0, Pos{}, err
	}

	l.mu.Unlock()
	f, filled, err := l.fillNext(b)
	l.mu.Lock()
	if err != nil {
		return 0, Pos{}, err
	}
	if err = cmp.Or(l.unstage(), l.admit(b)); err == nil {
		err = l.begin(f, filled)
	}
	if err != nil {
		l.mu.Unlock()
		l.discard(f)
		l.mu.Lock()
		return 0, Pos{}, err
	}
	l.appended(l.stages(b))
	return l.tail.First, Pos{l.tail.ID, format.Start}, nil
}

func (l *Log) admit(b *batch) error {
	if l.refusal == nil && uint64(len(b.records)) > math.MaxUint64-l.tail.Next {
		return fmt.Errorf("%w: the record numbers are used up", ErrTooLarge)
	}
	return l.refusal
}

// fillNext writes a batch into the next file, and returns its extent as if the log began there.
// The records count for nothing until begin writes the header.
func (l *Log) fillNext(b *batch) (*file, format.Extent, error) {
	f, err := l.takeSpare(format.Start+b.size, b.Urgent)
	if err != nil {
		return nil, format.Extent{}, err
	}
	filled := f.extent
	if err := b.fill(f.data[filled.End:], &filled); err != nil {
		err = l.explainFault(f.extent.ID)
		l.discard(f)
		return nil, filled, err
	}
	return f, filled, nil
}

// begin makes f, which holds the records of filled, the tail. It needs rollMu and mu.
func (l *Log) begin(f *file, filled format.Extent) error {
	header := format.Header{Identity: l.ID, Epoch: l.state.Epoch, Salt: filled.Salt, Prev: l.tail}
	if err := disk.Guard(f.data, func() { header.Put(f.data) }); err != nil {
		return l.explainFault(filled.ID)
	}
	if err := l.store(); err != nil { // A follower looks for a new file only when the manifest has changed.
		return l.fail(err)
	}
	l.retire()
	l.reclaimAt = min(l.reclaimAt, l.tail.Next)
	l.tail, l.active = header.Extent(), f
	l.tail.Next += filled.Next
	l.tail.End = filled.End
	l.tail.Bytes += filled.Bytes
	l.supply.rolled(len(f.data))

	l.reclaimIfDue()
	if l.unsynced() > maxUnsynced {
		l.startFlushing()
	}
	return nil
}

// retire lets the active file take no more records. It needs mu.
func (l *Log) retire() {
	if l.active != nil {
		_ = l.unstage() // Those who wait for the records hear of a failure.
		l.active.extent = l.tail
		l.cache.insert(l.active)
		l.active = nil
		l.keepTicking()
	}
}

// Roll lets the next append start a new file.
func (l *Log) Roll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal == nil {
		l.retire()
	}
}
