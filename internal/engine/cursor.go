package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"

	"github.com/shale/shale/internal/format"
)

// A Cursor is the first item that one consumer of a queue has not removed. Where items were
// dropped, the log's front lies behind it, and counts instead.
type Cursor struct {
	log  *Log
	name string
	next atomic.Uint64 // 0 while the unnamed consumer is not in use
	note *Note         // nil if it is damaged, or if there is none
	lock io.Closer     // nil unless this process owns it

	// Under Log.mu.
	refusal error // why it can no longer be used
	ahead   readAhead
}

// CursorAt returns a cursor that is stored nowhere and cannot move.
func (l *Log) CursorAt(next uint64) *Cursor {
	c := &Cursor{log: l}
	c.next.Store(next)
	return c
}

// Bounds returns the first item, and the one after the last that can be read.
func (c *Cursor) Bounds() (first, next uint64, err error) {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if err = c.refusal; l.closed {
		err = ErrClosed
	} else if err == nil {
		err = l.refresh()
	}
	if first = max(c.next.Load(), l.state.Front); l.endsInGap(first) {
		first = max(first, l.tail.Next)
	}
	return first, max(first, l.readable()), err
}

// Wait returns the later of from and the first item, once that can be read.
func (c *Cursor) Wait(ctx context.Context, from uint64) (seq uint64, err error) {
	l := c.log
	err = l.poll(ctx, func() (bool, error) {
		if seq = max(from, c.next.Load(), l.state.Front); seq < l.readable() && !l.endsInGap(seq) {
			return true, c.refusal
		}
		return false, cmp.Or(c.refusal, l.failure)
	})
	return seq, err
}

// Pass moves the cursor behind seq, unless it is there already, and returns where it stood.
func (c *Cursor) Pass(seq uint64) (before uint64, err error) {
	l := c.log
	l.mu.Lock()
	before, err = c.pass(seq)
	l.mu.Unlock()
	return before, err
}

func (c *Cursor) pass(seq uint64) (before uint64, err error) {
	l := c.log
	if before = c.next.Load(); c.refusal != nil || seq < before {
		return before, c.refusal
	}
	if seq >= l.tail.Next {
		if err := l.refreshFor(math.MaxUint64); err != nil {
			return before, err
		}
		if seq >= max(l.tail.Next, l.state.Front) {
			return before, fmt.Errorf("item %d: %w: it was never added", seq, ErrNotFound)
		}
	}
	return before, c.store(seq + 1)
}

// store needs Log.mu.
func (c *Cursor) store(next uint64) error {
	c.note.value = format.AppendNumber(c.note.value[:format.TagSize], next)
	if err := c.note.save(); err != nil {
		return err
	}
	c.next.Store(next)
	return nil
}

// place moves the cursor either way, durably.
func (c *Cursor) place(next uint64) error {
	l := c.log
	l.mu.Lock()
	err := c.refusal
	if err == nil && next != format.ParseNumber(c.note.Value()) {
		err = c.store(next)
	}
	if err == nil {
		c.next.Store(next)
		l.grown.broadcast()
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return c.note.Flush()
}

// refuse ends the use of the cursor, and wakes those who wait at it.
func (c *Cursor) refuse(why error) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.refusal = why
	c.log.grown.broadcast()
}

// release frees a cursor that this process owns, without flushing it.
func (c *Cursor) release(why error) error {
	c.refuse(why)
	if c.lock == nil {
		return nil
	}
	return errors.Join(c.note.Close(), c.lock.Close())
}
