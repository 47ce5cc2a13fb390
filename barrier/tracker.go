package barrier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/shale/shale/segment"
)

// maxPending bounds what a channel that runs ahead can make a Tracker remember.
const maxPending = 50

// A Tracker makes at-least-once checkpoints. It never blocks, holds or reorders an item, so at a
// checkpoint the program has had all items before the barriers and perhaps some behind them, which
// it gets again after a restart. It is not safe for concurrent use.
type Tracker struct {
	input
	pending []*pending // by rising id
	due     bool       // a pending checkpoint may be complete
	end     *Item      // an End that waits for the checkpoints that it has completed
}

var _ Handler = (*Tracker)(nil)

// A pending checkpoint has come on some channels.
type pending struct {
	Checkpoint
	began   time.Time
	passed  []bool // for each channel, it has delivered the barrier or ended
	missing int
}

// NewTracker returns a Tracker that reads g.
func NewTracker(g Gate, opts Options) (*Tracker, error) {
	in, err := newInput(g, opts)
	if err != nil {
		return nil, err
	}
	return &Tracker{input: in}, nil
}

// Next returns the next Data or End item, and io.EOF after the last. It runs the callbacks.
//
// An error of ctx, the gate or OnCheckpoint loses nothing, and Next may be called again.
// After a bad item it returns the same error for good.
func (t *Tracker) Next(ctx context.Context) (it Item, _ error) {
	for t.err == nil {
		err := ctx.Err()
		switch {
		case err != nil:
		case t.due:
			err = t.complete()
		case t.end != nil:
			it, t.end = *t.end, nil
			return it, nil
		case t.exhausted && len(t.pending) > 0:
			t.abortOldest(InputEnded)
		case t.exhausted:
			return Item{}, io.EOF
		default:
			switch err = t.read(ctx, &it); {
			case err == nil:
				if t.pass(&it); it.Kind == Data {
					return it, nil
				}
				t.mark(it)
			case errors.Is(err, errTimedOut):
				t.abortOldest(TimedOut)
				continue
			case errors.Is(err, io.EOF):
				continue
			}
		}
		if err != nil {
			return Item{}, err
		}
	}
	return Item{}, t.err
}

func (t *Tracker) mark(it Item) {
	id, isNew := it.Checkpoint, it.Checkpoint > t.current
	switch it.Kind {
	case Barrier:
		if isNew {
			t.begin(id)
		}
		if i := slices.IndexFunc(t.pending, func(p *pending) bool { return p.ID == id }); i >= 0 && t.count(t.pending[i], it.Channel) {
			t.pending[i].Data = it.Data
		}
	case Cancel:
		t.current = max(t.current, id)
		for len(t.pending) > 0 && t.pending[0].ID <= id {
			t.abortOldest(Canceled)
		}
		if isNew {
			t.reportAbort(id, Canceled)
		}
	case End:
		t.end = new(it)
		for _, p := range t.pending {
			t.count(p, it.Channel)
		}
	}
}

func (t *Tracker) begin(id int64) {
	p := &pending{Checkpoint: Checkpoint{ID: id, Resume: slices.Clone(t.resume)}, began: time.Now(), passed: slices.Clone(t.ended)}
	for _, passed := range p.passed {
		if !passed {
			p.missing++
		}
	}
	t.current, t.pending = id, append(t.pending, p)
	if len(t.pending) == 1 {
		t.watch(p.began)
	}
	if len(t.pending) > maxPending {
		t.abortOldest(LimitExceeded)
	}
}

// count notes that a channel has passed a checkpoint, and reports whether that is news.
func (t *Tracker) count(p *pending, channel int) bool {
	if p.passed[channel] {
		return false
	}
	p.passed[channel], p.Resume[channel] = true, t.resume[channel]
	p.missing--
	t.due = t.due || p.missing == 0
	return true
}

// complete takes one step towards reporting the oldest complete checkpoint.
func (t *Tracker) complete() error {
	switch slices.IndexFunc(t.pending, func(p *pending) bool { return p.missing == 0 }) {
	case -1:
		t.due = false
	case 0:
		p := t.takeOldest()
		p.Alignment = time.Since(p.began)
		return t.reportCheckpoint(p.Checkpoint)
	default:
		t.abortOldest(Subsumed)
	}
	return nil
}

func (t *Tracker) abortOldest(why Reason) { t.reportAbort(t.takeOldest().ID, why) }

func (t *Tracker) takeOldest() *pending {
	p := t.pending[0]
	t.pending = slices.Delete(t.pending, 0, 1)
	if t.deadline.clear(); len(t.pending) > 0 {
		t.watch(t.pending[0].began)
	}
	return p
}

// CheckpointID returns the newest checkpoint that is pending or decided, and -1 before the first.
func (t *Tracker) CheckpointID() int64 { return t.current }

// Empty returns true, since a Tracker holds nothing.
func (t *Tracker) Empty() bool { return true }

// Stats returns the counters.
func (t *Tracker) Stats() Stats { return t.stats }

// String describes the state, for a log.
func (t *Tracker) String() string {
	return fmt.Sprintf("tracker at checkpoint %d: %d pending", t.current, len(t.pending))
}

// Close forgets the pending checkpoints, and calls no callback. It does not close the gate.
// Next then returns [segment.ErrClosed].
func (t *Tracker) Close() error {
	t.err, t.pending = segment.ErrClosed, nil
	t.deadline.clear()
	return nil
}
