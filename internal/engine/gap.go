package engine

import (
	"errors"
	"fmt"
	"math"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A gap is a file that has numbers and no records. A repair leaves one where records were lost, so
// that all others keep their numbers. Readers step over it.

func isGap(e *format.Extent) bool { return e.End == format.Start && e.First < e.Next }

// maxGap bounds the files that one call of Skip makes.
const maxGap = 256 * format.MaxRecords

// Skip leaves out the next n numbers. It is for a log that is being built, and has one user.
func (l *Log) Skip(n uint64) error {
	if n > maxGap || n > math.MaxUint64-l.Stats().Tail.Next {
		return fmt.Errorf("%w: a gap of %d records", ErrTooLarge, n)
	}
	for n > 0 {
		step := min(n, format.MaxRecords)
		if err := l.RollSmall(0); err != nil {
			return err
		}
		if err := l.beginGap(step); err != nil {
			return err
		}
		n -= step
	}
	return nil
}

func (l *Log) beginGap(n uint64) error {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	f, err := l.takeSpare(format.Start, false)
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
	return disk.Guard(f.data, func() { format.PutSeal(f.data, l.tail) })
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
