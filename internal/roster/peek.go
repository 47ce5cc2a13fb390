package roster

import (
	"encoding/binary"
	"errors"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A readAhead holds copies of the small items behind one that was peeked. A backlog that is taken one
// item at a time then costs one pin and one allocation for many. Each copy is handed out only once,
// since it then belongs to the caller.
type readAhead struct {
	seq      uint64     // of the first
	copies   []byte     // each a length of two bytes and a payload
	caughtUp bool       // the last item that was read was small, and the log's last
	behind   engine.Pos // the place behind that item
	room     []byte     // what is left of the allocation
}

const (
	readAheadSize = 16 << 10
	maxSmallItem  = 1 << 10
)

// refill makes room for any small item.
func (a *readAhead) refill() {
	if len(a.room) < 2+maxSmallItem {
		a.room = make([]byte, readAheadSize)
	}
}

// add copies an item behind the others, and reports whether there was room.
func (a *readAhead) add(data []byte) bool {
	if len(a.copies) == 0 {
		a.refill()
		a.copies = a.room[:0]
	}
	if 2+len(data) > len(a.room) {
		return false
	}
	a.copies = append(binary.LittleEndian.AppendUint16(a.copies, uint16(len(data))), data...)
	a.room = a.room[2+len(data):]
	return true
}

// take returns item a.seq, if it is at hand.
func (a *readAhead) take(l *engine.Log) (data []byte, ok bool) {
	switch {
	case len(a.copies) > 0:
		end := 2 + int(binary.LittleEndian.Uint16(a.copies))
		data, a.copies = a.copies[2:end:end], a.copies[end:]
	case a.caughtUp:
		a.refill()
		if data, ok = l.CopyNewest(a.seq, a.behind, a.room[:maxSmallItem]); !ok {
			return nil, false
		}
		a.room = a.room[len(data):]
		a.behind.Offset += format.RecordSize(len(data))
	default:
		return nil, false
	}
	a.seq++
	return data, true
}

// Peek returns a copy of the first item. Its Seq is 0 if there is none.
func (c *Cursor) Peek() (item engine.Record, err error) {
	r := c.roster
	front := r.dropped.Load()
	if r.role != Producer {
		reach, err := r.log.ReachFor(0)
		if err != nil {
			return item, err
		}
		front = reach.Front
	}
	c.note.mu.Lock()
	seq, refusal := max(c.next, front), c.refusal
	if seq == c.ahead.seq {
		if data, ok := c.ahead.take(r.log); ok {
			c.added = max(c.added, seq+1)
			c.note.mu.Unlock()
			return engine.Record{Seq: seq, Data: data}, nil
		}
	}
	// One that is peeked again, or cannot be removed, is read alone.
	alone := seq+1 == c.ahead.seq || c.lock == nil
	c.note.mu.Unlock()
	if refusal != nil {
		return item, refusal
	}
	for {
		if item, err = c.read(seq, alone); err == nil || !errors.Is(err, engine.ErrNotFound) { // Or else it has just gone.
			return item, err
		}
	}
}

// read returns the first item from seq on out of the log.
func (c *Cursor) read(seq uint64, alone bool) (first engine.Record, err error) {
	r := c.roster
	reach, err := r.log.ReachFor(seq + 1)
	if err == nil && seq < reach.Front { // The item to look for is a later one.
		reach, err = r.log.Reach()
	}
	if seq = reach.From(seq); err != nil || seq >= reach.Readable {
		return first, err
	}
	var a readAhead
	if !alone {
		c.note.mu.Lock()
		a.room, c.ahead.room = c.ahead.room, nil
		c.note.mu.Unlock()
	}
	err = r.log.ScanTo(seq, reach.Readable, func(item engine.Record, at engine.Pos) bool {
		if first.Seq == 0 {
			data := make([]byte, len(item.Data))
			copy(data, item.Data)
			first, a.seq = engine.Record{Seq: item.Seq, Data: data}, item.Seq+1
		} else if item.Seq != seq || !a.add(item.Data) {
			return false
		}
		seq, a.behind = item.Seq+1, engine.Pos{File: at.File, Offset: at.Offset + format.RecordSize(len(item.Data))}
		small := len(item.Data) <= maxSmallItem
		a.caughtUp = small && seq == reach.Readable && r.role == Producer
		return !alone && small && seq < reach.Readable
	})
	if first.Seq == 0 {
		return first, err
	}
	if !alone {
		c.note.mu.Lock()
		if c.added = reach.End; c.refusal == nil {
			c.ahead = a
		}
		c.note.mu.Unlock()
	}
	return first, nil // Damage behind it is met again in its turn.
}
