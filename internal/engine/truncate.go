package engine

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/shale/shale/internal/format"
)

// A cut says that the records from at on were dropped, or that the log was closed. Cuts form a
// list, and a reader holds the last that it has seen: one atomic load tells it that none is new.
type cut struct {
	at   uint64
	err  error
	next atomic.Pointer[cut]
}

var errTruncated = fmt.Errorf("%w: the record was dropped by a truncation", ErrNotFound)

// truncated reports whether a truncation after c has dropped seq.
func (c *cut) truncated(seq uint64) bool {
	for c = c.next.Load(); c != nil; c = c.next.Load() {
		if c.at <= seq && errors.Is(c.err, ErrNotFound) {
			return true
		}
	}
	return false
}

// publishCut needs mu.
func (l *Log) publishCut(at uint64, err error) {
	c := &cut{at: at, err: err}
	l.cut.next.Store(c)
	l.cut = c
	l.grown.broadcast()
	l.group.flushed.broadcast()
}

// TruncateFront drops the records before first. Their files go in the background.
func (l *Log) TruncateFront(first uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.refusal != nil:
		return l.refusal
	case first <= l.state.Front:
		return nil
	case first > l.tail.Next:
		return fmt.Errorf("record %d: %w: it lies behind the log's end", first-1, ErrNotFound)
	}
	l.state.Front = first
	if err := l.save(); err != nil {
		return err
	}
	l.reclaimIfDue()
	return nil
}

// TruncateBack drops next and all records after it, durably.
func (l *Log) TruncateBack(next uint64) error {
	return l.exclusively(func() error {
		l.mu.Lock()
		front, end := l.state.Front, l.tail.Next
		if front <= next && next < end {
			l.retire()
		}
		l.mu.Unlock()
		switch {
		case next < front:
			return errBeforeFront(next, front)
		case next >= end:
			return l.Sync()
		}
		tail, err := l.extentBefore(next)
		if err != nil {
			return err
		}
		return l.cutTo(tail, next)
	})
}

// extentBefore returns what the tail would be if the log ended before next.
func (l *Log) extentBefore(next uint64) (format.Extent, error) {
	var end int
	err := l.Sync() // What stays must be durable, and its last record readable.
	if err == nil {
		r := reader{log: l, seq: next - 1, end: next}
		err = r.run(func(r Record, at Pos) bool { end = at.Offset + format.RecordSize(len(r.Data)); return false })
	}
	var e format.Extent
	if err == nil || errors.Is(err, ErrCorrupt) {
		e, err = l.ExtentOf(next - 1)
	}
	switch {
	case errors.Is(err, ErrNotFound): // Nothing stays.
		return noFile(0, next), nil
	case end > 0:
		e.End = end
	}
	e.Next = next
	return e, err
}

// Reset drops all records, durably, and numbers the next one next.
func (l *Log) Reset(next uint64) error {
	if next == 0 {
		return errors.New("reset to 0: records count from 1")
	}
	return l.exclusively(func() error {
		l.mu.Lock()
		l.retire()
		var err error
		if l.opts.Sync == SyncAlways { // The appends that wait come first.
			err = l.leadUntilDurable(l.tail.Next)
		}
		l.mu.Unlock()
		if err != nil {
			return err
		}
		return l.cutTo(noFile(0, next), 0)
	})
}

// exclusively runs fn while no file is begun or reclaimed. Once fn retires the active file,
// appends wait too.
func (l *Log) exclusively(fn func() error) error {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	l.reclaimMu.Lock()
	defer l.reclaimMu.Unlock()
	if err := l.Refusal(); err != nil {
		return err
	}
	return fn()
}

// cutTo makes tail the log's end, in a new epoch, and drops the records from dropped on.
// A tail of no file empties the log.
func (l *Log) cutTo(tail format.Extent, dropped uint64) error {
	var last uint64
	var stale []*file
	err := l.commit(func() {
		last, tail.Bytes = l.tail.ID, l.tail.Bytes
		if tail.Salt == 0 {
			tail.ID = last
			l.state.FirstFile, l.state.Front = last+1, tail.Next
		}
		l.tail = tail
		l.state.Mark, l.state.Sealed, l.state.Front = tail, true, min(l.state.Front, tail.Next)
		l.state.Epoch++
		l.state.Truncations++
		l.state.TruncatedAt = dropped
		l.publishCut(dropped, errTruncated)
		stale = l.cache.evict(func(f *file) bool { return f.extent.ID >= tail.ID || tail.Salt == 0 })
		// A reader may still hold the tail's old mapping, where reclaim cannot see it.
		l.supply.nextSize, l.supply.useSince, l.reclaimAt = 0, tail.ID+1, 0
	})
	l.unpin(stale...)
	if err != nil {
		return err
	}
	l.dropSpare()
	for _, id := range l.PresentAmong(tail.ID+1, last+1) {
		l.remove(id)
	}
	if l.sweep(); tail.Salt == 0 {
		return nil // No file is left to seal.
	}
	for wait := descriptorPatience; ; wait.pause() {
		if _, err = l.seal(tail); !wait.outlasts(err) {
			return l.failOn(err)
		}
	}
}
