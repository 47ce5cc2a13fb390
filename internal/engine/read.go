package engine

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A Record is a payload and its number.
type Record struct {
	Seq  uint64 // counts from 1, without gaps
	Data []byte
}

// A Pos is where a record lies.
type Pos struct {
	File   uint64
	Offset int
}

// A Visitor is shown a checked record, and says whether to go on. The payload is mapped memory:
// it must not be changed, nor used after the call. No lock is held.
type Visitor func(r Record, at Pos) bool

// Get returns a copy of a record.
func (l *Log) Get(seq uint64) (data []byte, err error) {
	var r reader // A literal would be built aside and copied.
	r.log, r.seq, r.end = l, seq, seq+1
	if err = r.run(func(r Record, _ Pos) bool { data = clone(r.Data); return false }); err == nil && data == nil {
		err = l.errAbsent(seq)
	}
	return data, err
}

// clone never returns nil. The compiler joins this make and copy, and clears nothing.
func clone(b []byte) []byte {
	c := make([]byte, len(b))
	copy(c, b)
	return c
}

// Scan visits the records from one on, until visit says to stop, an error, or where the log ended
// when Scan began.
func (l *Log) Scan(from uint64, visit Visitor) error {
	r := reader{log: l, seq: from, end: math.MaxUint64}
	return r.run(visit)
}

// Records is Scan with copies, and goes on behind damage after it has yielded the error.
func (l *Log) Records(from uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		r := reader{log: l, seq: from, end: math.MaxUint64}
		for {
			err := r.run(func(r Record, _ Pos) bool { return yield(Record{r.Seq, clone(r.Data)}, nil) })
			if err == nil || !yield(Record{}, err) {
				return
			}
			damage, ok := errors.AsType[*CorruptError](err)
			if !ok || damage.Last < r.seq {
				return
			}
			r.seq = damage.Last + 1
		}
	}
}

// A reader walks the records from seq to before end.
type reader struct {
	log      *Log
	seq, end uint64
	cut      *cut   // the last that it knows of
	dropped  error  // what to return at end, if a cut has brought end forward
	view     view   // the file that it is in, if any
	layout   layout // when it entered that file
	visiting bool   // the visitor is running
	stopped  bool   // by the visitor
	copied   []byte // a follower's copy of the record
}

func (r *reader) run(visit Visitor) error {
	for {
		r.log.mu.Lock()
		err := r.pin()
		r.log.mu.Unlock()
		if r.view.file != nil {
			err = r.readFile(visit)
		}
		switch {
		case err == errMoved: //nolint:errorlint // It is never wrapped.
		case err != nil || r.stopped:
			return err
		case r.seq >= r.end:
			return r.dropped
		}
	}
}

// pin pins the file of the next record, if there is a next record. It needs mu.
func (r *reader) pin() (err error) {
	l := r.log
	if l.closed {
		return ErrClosed
	}
	if r.cut == nil {
		if err := l.refreshFor(r.end); err != nil {
			return err
		}
		r.cut, r.end = l.cut, min(r.end, l.readable())
	}
	switch r.heedCuts(); {
	case r.seq < l.state.Front:
		return cmp.Or(r.dropped, errBeforeFront(r.seq, l.state.Front))
	case r.seq >= r.end:
		return nil
	}
	f, err := l.pinSeq(r.seq)
	if err == nil {
		f.read = true
		r.view.file, r.view.Extent, r.layout = f, *l.extentOf(f), l.layout()
	}
	return err
}

func errBeforeFront(seq, front uint64) error {
	return fmt.Errorf("record %d: %w: the log begins at %d", seq, ErrNotFound, front)
}

// heedCuts ends the walk before the records that were dropped since it began.
func (r *reader) heedCuts() {
	for c := r.cut.next.Load(); c != nil; c = c.next.Load() {
		if r.cut = c; c.at < r.end {
			r.end, r.dropped = c.at, c.err
		}
	}
}

// readFile visits the reader's records in one file, and unpins it.
func (r *reader) readFile(visit Visitor) error {
	l, v, start := r.log, &r.view, r.seq
	defer func() {
		if r.seq == v.Next && r.seq-start > 1 {
			l.leave(v.file)
		}
		l.unpin(v.file)
		v.file = nil
	}()
	if isGap(&v.Extent) {
		r.seq = v.Next
		return nil
	}
	err := r.guardedWalk(visit)
	if err == nil {
		return nil
	}
	if errors.Is(err, disk.ErrFault) {
		err = &CorruptError{File: l.SegmentPath(v.ID), First: r.seq, Last: r.seq}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.moved(r.layout) {
		return errMoved
	}
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		damage.First = min(max(damage.First, l.state.Front), r.seq)
	}
	return err
}

// guardedWalk walks under the fault guard. If the file was cut short under its mapping, it walks on
// in what is left, so that only what is really lost is reported.
func (r *reader) guardedWalk(visit Visitor) (err error) {
	l, v := r.log, &r.view
	data := v.data[:min(v.End, len(v.data))]
	for {
		fault := disk.Guard(data, func() { err = r.walk(v, data, visit) })
		if fault == nil {
			return err
		}
		size, err := l.FS.Size(l.SegmentPath(v.ID))
		if r.visiting || err != nil || size >= int64(len(data)) {
			r.visiting = false
			return fault
		}
		data = data[:size]
	}
}

// leave unmaps a file that a reader has walked to its end, so that resident memory does not grow
// with what was read.
func (l *Log) leave(f *file) {
	l.mu.Lock()
	evicted := l.cache.evict(func(cached *file) bool { return cached == f && f.pins.Load() == 2 })
	l.mu.Unlock()
	l.unpin(evicted...)
}

func (r *reader) walk(v *view, data []byte, visit Visitor) error {
	for off := 0; r.seq < min(r.end, v.Next); {
		h, ok := format.RecordHeader{}, false
		if off > 0 {
			h, ok = format.ParseRecord(data, off, v.Salt)
		}
		if !ok || v.First+uint64(h.Ordinal) != r.seq {
			var lo place
			var next uint64
			if h, lo, next, ok = v.locate(data, r.seq); !ok {
				return &CorruptError{File: r.log.SegmentPath(v.ID), Offset: int64(lo.off), First: lo.seq, Last: next - 1}
			}
			off = lo.off
		}
		payload, ok := r.check(h, data, off)
		if !ok {
			return r.log.reject(h, r.seq, Pos{v.ID, off})
		}
		r.visiting = true
		r.stopped = !visit(Record{r.seq, payload}, Pos{v.ID, off})
		r.visiting = false
		r.heedCuts()
		if r.seq++; r.stopped || r.seq >= r.end {
			v.remember(r.seq-1, off)
			break
		}
		off += h.Size()
	}
	return nil
}

// check returns a record's payload if it can be trusted. A follower checks a copy, since the
// writer may reuse the file at any moment.
func (r *reader) check(h format.RecordHeader, data []byte, off int) ([]byte, bool) {
	payload := h.Payload(data, off)
	if r.log.opts.ReadOnly {
		r.copied = append(r.copied[:0], payload...)
		payload = r.copied[:len(payload):len(payload)]
	}
	return payload, format.Sum(payload) == h.Sum && h.Known()
}

// reject says why check refused a record.
func (l *Log) reject(h format.RecordHeader, seq uint64, at Pos) error {
	if !h.Known() {
		return fmt.Errorf("record %d: %w", seq, errUnknownFlags)
	}
	return &CorruptError{File: l.SegmentPath(at.File), Offset: int64(at.Offset), First: seq, Last: seq}
}
