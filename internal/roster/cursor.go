package roster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/shale/shale/internal/engine"
)

// A Cursor is the first item that one consumer has not removed. Where items were dropped, the log's
// front lies behind it, and counts instead.
type Cursor struct {
	roster *Roster
	name   string
	lock   io.Closer     // nil unless this process owns it
	stirs  atomic.Uint32 // counts the changes that end a wait, other than new items

	note Note // not open if it is damaged, or if there is none

	// Under note.mu, which is taken after Roster.mu and before the log's lock.
	next    uint64 // 0 while the unnamed consumer is not in use
	added   uint64 // the items before it are known to exist, so that a removal need not ask the log
	refusal error  // why it can no longer be used
	ahead   readAhead
}

// CursorAt returns a cursor that is stored nowhere and cannot move.
func (r *Roster) CursorAt(next uint64) *Cursor { return &Cursor{roster: r, next: next} }

func (c *Cursor) state() (next uint64, refusal error) {
	c.note.mu.Lock()
	defer c.note.mu.Unlock()
	return c.next, c.refusal
}

// Bounds returns the first item, and the one after the last that can be read.
func (c *Cursor) Bounds() (first, next uint64, err error) {
	first, refusal := c.state()
	reach, err := c.roster.log.Reach()
	first = reach.From(first)
	return first, max(first, reach.Readable), cmp.Or(err, refusal)
}

// Wait is Bounds from the later of from and the first item, once that can be read.
func (c *Cursor) Wait(ctx context.Context, from uint64) (first, next uint64, err error) {
	for {
		stirs, asked := c.stirs.Load(), 0
		at, err := c.state()
		if err == nil {
			err = c.roster.log.WaitUntil(ctx, func(reach engine.Reach) bool {
				first, next, asked = reach.From(max(from, at)), reach.Readable, asked+1
				return first < next || c.stirs.Load() != stirs
			})
		}
		if err != nil || first < next && asked == 1 { // Or else the cursor may have moved meanwhile.
			return first, next, err
		}
	}
}

// Pass moves the cursor behind seq, unless it is there already, and returns where it stood.
func (c *Cursor) Pass(seq uint64) (before uint64, err error) {
	c.note.mu.Lock()
	if before, err = c.next, c.refusal; err == nil && seq >= before {
		if seq >= c.added {
			err = c.checkAdded(seq)
		}
		if err == nil {
			err = c.note.advance(seq + 1)
		}
		if err == nil {
			c.next = seq + 1
		}
	}
	c.note.mu.Unlock()
	return before, err
}

func (c *Cursor) checkAdded(seq uint64) error {
	reach, err := c.roster.log.ReachFor(max(seq, seq+1))
	if c.added = reach.End; err == nil && seq >= c.added {
		err = fmt.Errorf("item %d: %w: it was never added", seq, engine.ErrNotFound)
	}
	return err
}

// place moves the cursor either way, durably. A way back is first shown to the other processes, and
// taken only if confirm then agrees.
func (c *Cursor) place(next uint64, confirm func() error) error {
	c.note.mu.Lock()
	err := c.refusal
	if err == nil && next != c.note.number() {
		err = c.store(next)
	}
	if err == nil && next < c.next {
		if err = confirm(); err != nil {
			err = errors.Join(err, c.store(c.next))
		}
	}
	if err == nil {
		c.next = next
	}
	c.note.mu.Unlock()
	c.stir()
	return cmp.Or(err, c.note.Flush()) // Or a power cut could keep a way back that was refused.
}

func (c *Cursor) store(next uint64) error {
	c.note.setNumber(next)
	return c.note.save()
}

func (c *Cursor) stir() {
	c.stirs.Add(1)
	c.roster.log.Wake()
}

// refuse ends the use of the cursor, and wakes those who wait at it.
func (c *Cursor) refuse(why error) {
	c.note.mu.Lock()
	c.refusal, c.ahead = why, readAhead{}
	c.note.mu.Unlock()
	c.stir()
}

// release frees a cursor that this process owns, without flushing it.
func (c *Cursor) release(why error) error {
	c.refuse(why)
	if c.lock == nil {
		return nil
	}
	return errors.Join(c.note.Close(), c.lock.Close())
}
