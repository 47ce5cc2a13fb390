package engine

import (
	"encoding/binary"
	"errors"
	"math"
)

// A readAhead holds copies of the small items behind one that was peeked. A backlog that is taken one
// item at a time then costs one pin and one allocation for many. Each copy is handed out only once,
// since it then belongs to the caller.
type readAhead struct {
	seq    uint64 // of the first
	copies []byte // each a length of two bytes and a payload
}

const (
	readAheadSize    = 8 << 10
	maxReadAheadItem = readAheadSize / 8
)

// add copies an item, one of so many that could follow, and reports whether there was room.
func (a *readAhead) add(data []byte, following uint64) bool {
	size := 2 + len(data)
	if a.copies == nil && len(data) <= maxReadAheadItem {
		a.copies = make([]byte, 0, min(uint64(size)*min(following, readAheadSize), readAheadSize))
	}
	if size > cap(a.copies)-len(a.copies) {
		return false
	}
	a.copies = append(binary.LittleEndian.AppendUint16(a.copies, uint16(len(data))), data...)
	return size <= cap(a.copies)-len(a.copies)
}

func (a *readAhead) take() []byte {
	end := 2 + int(binary.LittleEndian.Uint16(a.copies))
	data := a.copies[2:end:end]
	a.seq, a.copies = a.seq+1, a.copies[end:]
	return data
}

// Peek returns a copy of the first item. Its Seq is 0 if there is none.
func (c *Cursor) Peek() (Record, error) {
	for l := c.log; ; {
		l.mu.Lock()
		err := c.refusal
		if l.closed {
			err = ErrClosed
		} else if err == nil && l.opts.ReadOnly {
			err = l.reload()
		}
		seq, isAhead := max(c.next.Load(), l.state.Front), len(c.ahead.copies) > 0
		if err == nil && isAhead && c.ahead.seq == seq {
			data := c.ahead.take()
			l.mu.Unlock()
			return Record{seq, data}, nil
		}
		// One that is peeked again, or cannot be removed, is read alone.
		alone := isAhead && c.ahead.seq == seq+1 || c.lock == nil
		l.mu.Unlock()
		if err != nil {
			return Record{}, err
		}
		if item, err := c.read(seq, alone); err == nil || !errors.Is(err, ErrNotFound) { // Or else it has just gone.
			return item, err
		}
	}
}

func (c *Cursor) read(seq uint64, alone bool) (first Record, err error) {
	var r reader // A literal would be built aside and copied.
	var ahead readAhead
	r.log, r.seq, r.end = c.log, seq, math.MaxUint64
	err = r.run(func(item Record, _ Pos) bool {
		if seq++; first.Seq == 0 {
			first.Seq, first.Data, seq = item.Seq, clone(item.Data), item.Seq
			return !alone && len(item.Data) <= maxReadAheadItem
		}
		return item.Seq == seq && ahead.add(item.Data, r.end-seq)
	})
	if first.Seq == 0 {
		return first, err
	}
	if ahead.seq = first.Seq + 1; len(ahead.copies) > 0 {
		c.log.mu.Lock()
		c.ahead = ahead
		c.log.mu.Unlock()
	}
	return first, nil // Damage behind it is met again in its turn.
}
