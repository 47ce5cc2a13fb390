package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// What a store needs of its log if it keeps places in it, and files of its own beside it.

// A Reach is the numbers that a log has at one moment.
type Reach struct {
	Front    uint64
	Readable uint64 // the records before it can be read
	End      uint64 // the next record to be appended
	gap      bool   // no record lies at or behind tail
	tail     uint64
}

// From returns where a reader who wants seq begins.
func (r Reach) From(seq uint64) uint64 {
	if seq = max(seq, r.Front); r.gap && seq >= r.tail {
		return max(seq, r.End)
	}
	return seq
}

// Reach returns the log's numbers: with an error, the last that were known.
func (l *Log) Reach() (Reach, error) { return l.ReachFor(math.MaxUint64) }

// ReachFor is Reach, except that a follower looks for new records only if it lacks one before end.
// That look can take system calls.
func (l *Log) ReachFor(end uint64) (Reach, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return l.reach(), ErrClosed
	}
	err := l.refreshFor(end)
	return l.reach(), err
}

func (l *Log) reach() Reach {
	return Reach{l.state.Front, l.readable(), max(l.state.Front, l.tail.Next), l.endsInGap(l.tail.First), l.tail.First}
}

// ScanTo is Scan that stops before end, and looks for new records only as ReachFor does.
func (l *Log) ScanTo(from, end uint64, visit Visitor) error {
	var r reader // A literal would be built aside and copied.
	r.log, r.seq, r.end = l, from, end
	return r.run(visit)
}

// WaitUntil asks done each time that the log may have grown, and after each Wake, until it says yes.
// done runs under the log's lock.
func (l *Log) WaitUntil(ctx context.Context, done func(Reach) bool) error {
	return l.poll(ctx, func() (bool, error) {
		if done(l.reach()) {
			return true, nil
		}
		return false, l.failure
	})
}

// Wake makes all calls of WaitUntil ask again.
func (l *Log) Wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.grown.broadcast()
}

// CopyNewest is the short way for a reader that keeps up with a writer in its own process. If seq is
// the last readable record, lies at the given place, is sound and fits, it copies the payload to room
// and returns that part of it. A copy of a few lines costs less under the lock than a pin does.
func (l *Log) CopyNewest(seq uint64, at Pos, room []byte) (payload []byte, ok bool) {
	var h format.RecordHeader
	l.mu.Lock()
	if l.refusal == nil && l.active != nil && at.File == l.tail.ID && seq+1 == l.readable() && seq >= l.state.Front {
		data := l.active.data[:l.tail.End]
		_ = disk.Guard(data, func() { // Scan says what is wrong.
			var found bool
			if h, found = format.ParseRecord(data, at.Offset, l.tail.Salt); found && int(h.Length) <= len(room) {
				n := copy(room, h.Payload(data, at.Offset))
				payload, ok = room[:n:n], l.tail.First+uint64(h.Ordinal) == seq
			}
		})
	}
	l.mu.Unlock()
	return payload, ok && h.Known() && format.Sum(payload) == h.Sum
}

// Failure returns the error of the first failed sync, or nil. It takes no lock while there is none.
func (l *Log) Failure() error {
	if !l.failed.Load() {
		return nil
	}
	return l.failOn(ErrFailed)
}

// Fail ends writing for good, after a failed sync of a file beside the log. It returns Failure.
func (l *Log) Fail(cause error) error { return l.failOn(cause) }

// failOn fails the log if err is not nil. It is for a change that is made in part.
func (l *Log) failOn(err error) error {
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fail(err)
}

// Charge counts bytes against Config.Quota, or gives them back.
func (l *Log) Charge(bytes int64) { l.supply.used.Add(bytes) }

// WriterMode returns a mode in which a follower can stand in for the log's last writer.
func (l *Log) WriterMode() SyncMode {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state.SyncAlways {
		return SyncAlways
	}
	return SyncNever
}

// Reclaimable reports whether moving the front to seq would give back a file worth the while.
func (l *Log) Reclaimable(seq uint64) bool {
	l.mu.Lock()
	chain := l.chain()
	l.mu.Unlock()
	if chain.first > chain.tail.ID {
		return false
	}
	if chain.first < chain.tail.ID {
		e, err := chain.find(seq)
		return err == nil && e.ID > chain.first
	}
	size, err := l.FS.Size(l.SegmentPath(chain.tail.ID))
	return err == nil && seq >= chain.tail.Next && size > idleTail
}

// Detach empties the log, and leaves its files to the caller. It first makes them durable, and gives
// plan the manifest of a log that would hold them. If plan fails, nothing is dropped.
func (l *Log) Detach(plan func(format.Manifest) error) error {
	var mapped []*file
	err := l.exclusively(func() error {
		l.sweep()
		l.mu.Lock()
		l.retire()
		err := l.leadUntilDurable(l.tail.Next)
		m := l.state
		m.Mark, m.Sealed, m.Clean, mapped = l.tail, true, true, slices.Clone(l.cache.files)
		l.mu.Unlock()
		if err == nil {
			err = plan(m)
		}
		if err != nil {
			return err
		}
		l.swept = m.Mark.ID + 1 // The files are no longer this log's to remove.
		return l.cutTo(noFile(0, m.Mark.Next), m.Mark.Next)
	})
	// Readers get a moment to leave, since Windows moves no file that is mapped.
	pinned := func(f *file) bool { return f.pins.Load() > 0 }
	for pause := minPoll; err == nil && pause < time.Second && slices.ContainsFunc(mapped, pinned); pause *= 2 {
		time.Sleep(pause)
	}
	return err
}

// A Tally is the payload bytes that were appended before a record.
type Tally struct{ Seq, Bytes uint64 }

// BytesBefore returns the Bytes of seq's Tally. It reads the headers from seq to a later tally or
// else to the end of its file, and takes those that are damaged for earlier ones.
func (l *Log) BytesBefore(seq uint64, later Tally) (bytes uint64, err error) {
	v, err := l.pinFrom(&seq)
	if damage, ok := errors.AsType[*CorruptError](err); ok && damage.Last >= seq {
		return l.BytesBefore(damage.Last+1, later)
	}
	if err != nil || v.file == nil {
		return v.Bytes, err
	}
	defer l.unpin(v.file)
	if later.Seq < seq || later.Seq > v.Next {
		later = Tally{v.Next, v.Bytes}
	}
	bytes = later.Bytes
	data := v.data[:min(v.End, len(v.data))]
	_ = disk.Guard(data, func() { // What cannot be read is damaged.
		_, at, _, _ := v.locate(data, seq)
		for off := at.off; ; {
			h, found, ok := format.FindRecord(data, off, len(data), v.Salt)
			if !ok || v.First+uint64(h.Ordinal) >= later.Seq {
				return
			}
			bytes, off = bytes-uint64(h.Length), found+h.Size()
		}
	})
	return bytes, nil
}

// pinFrom moves seq up to the front and pins its file. Behind the end, the view is only the tail's extent.
func (l *Log) pinFrom(seq *uint64) (view, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed {
		if *seq = max(*seq, l.state.Front); *seq >= l.tail.Next {
			return view{Extent: l.tail}, nil
		}
		if f, err := l.pinSeq(*seq); err == nil {
			return view{file: f, Extent: *l.extentOf(f)}, nil
		} else if !errors.Is(err, errMoved) {
			return view{}, err
		}
	}
	return view{}, ErrClosed
}
