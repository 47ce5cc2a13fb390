package engine

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A gap is a file that has numbers and no records. A repair leaves one where records were lost, so
// that all others keep their numbers. Readers step over it.

func isGap(e *format.Extent) bool { return e.End == format.Start && e.First < e.Next }

// maxGap bounds the files that one call of Skip makes.
const maxGap = 256 * format.MaxRecords

// Skip leaves out the next n numbers. It is for a log that is being built, and has one user.
// It leaves no unused room in the gap or before it, since a log may have thousands of gaps.
func (l *Log) Skip(n uint64) error {
	before := l.Stats().Tail
	if n > maxGap || n > math.MaxUint64-before.Next {
		return fmt.Errorf("%w: a gap of %d records", ErrTooLarge, n)
	}
	for ; n > 0; n -= min(n, format.MaxRecords) {
		if err := l.beginGap(min(n, format.MaxRecords)); err != nil {
			return err
		}
	}
	l.unmapAndTrim(before)
	return nil
}

func (l *Log) beginGap(n uint64) error {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	if err := l.Refusal(); err != nil {
		return err
	}
	l.dropSpare()
	before := l.Stats().Tail
	f, err := l.createFile(before.ID+1, format.Start)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	filled := f.extent
	filled.Next = n
	if err := l.begin(f, filled); err != nil {
		return errors.Join(err, f.unpin())
	}
	l.retire()
	l.supply.rolled(before.End) // The next gap is likely as far away as the last.
	return disk.Guard(f.data, func() { format.PutSeal(f.data, l.tail) })
}

// unmapAndTrim trims a file of a log that has no reader and no active file.
func (l *Log) unmapAndTrim(e format.Extent) {
	for paging := true; paging; runtime.Gosched() { // The pager may still hold the file.
		l.mu.Lock()
		paging = l.supply.pager.running
		l.mu.Unlock()
	}
	l.syncMu.Lock() // A flush would map it again.
	defer l.syncMu.Unlock()
	l.mu.Lock()
	files := l.cache.evict((*file).unused)
	l.mu.Unlock()
	l.unpin(files...)
	l.cache.awaitLoose()
	l.trim(e)
}

// errAbsent says why a read of one record found neither it nor damage.
func (l *Log) errAbsent(seq uint64) error {
	if e, err := l.ExtentOf(seq); err == nil && isGap(&e) && seq < e.Next {
		return fmt.Errorf("record %d: %w: it was lost before a repair", seq, ErrNotFound)
	}
	return fmt.Errorf("record %d: %w: it lies behind the log's end", seq, ErrNotFound)
}

// endsInGap reports whether no record lies at or behind seq, although numbers do. It needs mu.
func (l *Log) endsInGap(seq uint64) bool { return isGap(&l.tail) && seq >= l.tail.First }
