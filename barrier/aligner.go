package barrier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/shale/shale/internal/scratch"
	"github.com/shale/shale/segment"
)

const defaultMemoryLimit = 8 << 20

// An Aligner makes exactly-once checkpoints. It blocks a channel at its barrier until every open
// channel has delivered that barrier, and always handles the earliest-arrived item whose channel
// is not blocked. It is not safe for concurrent use: to stop a Next that waits, end its context.
type Aligner struct {
	input
	// An item's level is the highest barrier before it on its channel. Its channel is blocked when
	// its turn comes exactly if that checkpoint is not yet decided, so the level says on arrival how
	// long the item must be held, however alignments nest.
	levels  []int64 // for each channel, the level of the next item from the gate
	decided int64   // the highest level that may be handled; any, once the gate is exhausted
	hold    hold

	open    int       // channels whose End has not been handled
	blocked int       // channels at the barrier of the current checkpoint; 0 if that is decided
	began   time.Time // when the first was blocked
}

var _ Handler = (*Aligner)(nil)

// NewAligner returns an Aligner that reads g. It refuses a spill folder that cannot be written.
func NewAligner(g Gate, opts Options) (*Aligner, error) {
	in, err := newInput(g, opts)
	if err != nil {
		return nil, err
	}
	space, err := scratch.New(cmp.Or(opts.Dir, os.TempDir()))
	if err != nil {
		return nil, fmt.Errorf("option Dir: the spill folder cannot be written: %w", err)
	}
	return &Aligner{
		input:   in,
		levels:  slices.Repeat([]int64{-1}, len(in.ended)),
		decided: in.current,
		hold:    hold{scratch: space, limit: cmp.Or(opts.MemoryLimit, defaultMemoryLimit)},
		open:    len(in.ended),
	}, nil
}

// Next returns the next Data or End item, and io.EOF after the last. It runs the callbacks.
//
// An error of ctx, the gate or OnCheckpoint, or a failure to spill, loses nothing, and Next may be
// called again. After a bad item or a damaged spill file it returns the same error for good.
func (a *Aligner) Next(ctx context.Context) (it Item, err error) {
	ok := false
	if a.blocked == 0 && len(a.hold.lanes) == 0 && !a.exhausted && a.merger == nil && a.err == nil && ctx.Err() == nil {
		// The usual item, with no alignment under way, takes no call but the gate's.
		if it, err = a.gate.Next(ctx); err == nil && a.isData(&it) {
			a.pass(&it)
			return it, nil
		}
		ok, err = a.arrive(&it, a.vet(ctx, ctx, &it, err))
	}
	if err == nil {
		err = a.advance(ctx, &it, ok)
	}
	if err != nil {
		return Item{}, err
	}
	return it, nil
}

// advance handles items until one is for the caller. If ok, it begins with the one that it is given.
func (a *Aligner) advance(ctx context.Context, it *Item, ok bool) (err error) {
	for ; err == nil; ok, err = a.fetch(ctx, it) {
		if !ok {
			continue
		}
		a.pass(it)
		switch it.Kind {
		case Data:
			return nil
		case End:
			a.end()
			return nil
		case Barrier:
			if err := a.barrier(it); err != nil {
				return err
			}
		case Cancel:
			a.cancel(it.Checkpoint)
		}
	}
	return err
}

// fetch takes one step towards the next item to handle, and reports whether it has it.
func (a *Aligner) fetch(ctx context.Context, it *Item) (ok bool, err error) {
	if a.err != nil {
		return false, a.err
	}
	switch err := ctx.Err(); {
	case err != nil:
		return false, err
	case a.hold.hasReady():
		ok, a.err = a.hold.take(a.decided, it)
		return ok, a.err
	case a.exhausted:
		return false, io.EOF
	case a.opts.MaxHeld > 0 && a.hold.bytes > a.opts.MaxHeld:
		a.abort(LimitExceeded)
		return false, nil
	case a.hold.isFull() && a.deadline.passed():
		a.abort(TimedOut) // A disk that stays full must not keep read from noticing.
		return false, nil
	case a.hold.isFull():
		// This comes before the read, so that a failure leaves no item in hand.
		return false, a.hold.spill()
	}
	return a.arrive(it, a.read(ctx, it))
}

// arrive holds what was read if it must wait, and reports whether it is an item to handle now.
func (a *Aligner) arrive(it *Item, err error) (ok bool, _ error) {
	switch {
	case err == nil:
	case errors.Is(err, errTimedOut):
		a.abort(TimedOut)
		return false, nil
	case errors.Is(err, io.EOF):
		a.decide(math.MaxInt64)
		a.abort(InputEnded)
		return false, nil
	default:
		return false, err
	}
	level := a.levels[it.Channel]
	if it.Kind == Barrier {
		a.levels[it.Channel] = max(level, it.Checkpoint)
	}
	if level > a.decided {
		a.hold.add(level, it)
	}
	return level <= a.decided, nil
}

func (a *Aligner) barrier(it *Item) error {
	id := it.Checkpoint
	if id <= a.decided {
		return nil
	}
	if id > a.current {
		old, subsumed := a.current, a.blocked > 0
		a.current, a.blocked, a.began = id, 0, time.Now()
		a.decide(id - 1)
		a.watch(a.began)
		if subsumed {
			defer a.reportAbort(old, Subsumed) // Last, since a callback may call any method.
		}
	}
	if a.blocked++; a.blocked < a.open {
		return nil
	}
	a.release()
	return a.reportCheckpoint(Checkpoint{
		ID:        id,
		Resume:    slices.Clone(a.resume),
		Alignment: time.Since(a.began),
		HeldBytes: a.hold.bytes,
		Data:      it.Data,
	})
}

func (a *Aligner) cancel(id int64) {
	if id < a.current || id == a.current && a.blocked == 0 {
		return
	}
	old, subsumed := a.current, a.blocked > 0 && id > a.current
	a.current = id
	a.release()
	if subsumed {
		a.reportAbort(old, Subsumed)
	}
	a.reportAbort(id, Canceled)
}

func (a *Aligner) end() {
	a.open--
	a.abort(InputEnded)
}

// abort gives up the pending checkpoint, if there is one.
func (a *Aligner) abort(why Reason) {
	if a.blocked > 0 {
		a.release()
		a.reportAbort(a.current, why)
	}
}

// release ends the pending checkpoint.
func (a *Aligner) release() {
	a.blocked = 0
	a.deadline.clear()
	a.decide(a.current)
}

func (a *Aligner) decide(level int64) {
	if level > a.decided {
		a.decided = level
		a.hold.wake(level)
	}
}

// CheckpointID returns the checkpoint that is pending or was last handled, and -1 before the first.
func (a *Aligner) CheckpointID() int64 { return a.current }

// Empty reports that nothing is held.
func (a *Aligner) Empty() bool { return a.hold.items == 0 }

// Stats returns the counters.
func (a *Aligner) Stats() Stats {
	s, h := a.stats, &a.hold
	s.HeldItems, s.HeldBytes, s.MemoryBytes = h.items, h.bytes, h.memory
	s.DiskBytes, s.SpilledBytes = h.scratch.DiskBytes(), h.spilled
	return s
}

// String describes the state, for a log.
func (a *Aligner) String() string {
	return fmt.Sprintf("aligner at checkpoint %d: %d of %d open channels blocked, %d items of %d bytes held",
		a.current, a.blocked, a.open, a.hold.items, a.hold.bytes)
}

// Close drops what is held, with its files, and calls no callback. It does not close the gate.
// Next then returns [segment.ErrClosed].
func (a *Aligner) Close() error {
	a.err = segment.ErrClosed
	a.deadline.clear()
	return a.hold.close()
}
