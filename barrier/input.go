package barrier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/segment"
)

// ErrBadItem reports an item that breaks the rules of a stream, such as one after its channel's End.
var ErrBadItem = errors.New("bad item")

// errTimedOut is read's answer once the deadline has passed.
var errTimedOut = errors.New("the checkpoint timed out")

// An input is what the Aligner and the Tracker share: the gate, the checks on what comes from it,
// and the callbacks.
type input struct {
	gate      Gate
	merger    *Merger // the gate, if it is one
	opts      Options
	ended     []bool   // for each channel, the gate has given its End
	resume    []uint64 // for each channel, the position behind what has been handled
	current   int64    // the newest checkpoint that is pending or decided
	deadline  deadline // of the oldest pending checkpoint
	exhausted bool     // the gate has no more
	err       error    // what Next returns from now on
	stats     Stats
}

func newInput(g Gate, opts Options) (input, error) {
	if g == nil {
		return input{}, errors.New("the gate is nil")
	}
	channels := g.Channels()
	if channels < 1 || channels > maxChannels {
		return input{}, fmt.Errorf("the gate has %d channels", channels)
	}
	if err := opts.check(channels); err != nil {
		return input{}, err
	}
	in := input{gate: g, opts: opts, ended: make([]bool, channels), resume: make([]uint64, channels), current: -1}
	in.merger, _ = g.(*Merger)
	if from := opts.ResumeFrom; from != nil {
		in.current = from.ID
		copy(in.resume, from.Resume)
	}
	return in, nil
}

// read takes an item from the gate and checks it. It may return io.EOF or errTimedOut.
func (in *input) read(ctx context.Context, it *Item) (err error) {
	gateCtx := ctx
	if in.deadline.set {
		if gateCtx = in.deadline.within(ctx); gateCtx.Err() != nil {
			return in.explain(ctx, gateCtx, gateCtx.Err())
		}
	}
	if in.merger != nil {
		err = in.merger.next(gateCtx, it)
	} else {
		*it, err = in.gate.Next(gateCtx)
	}
	if err == nil && in.isData(it) {
		return nil
	}
	return in.vet(ctx, gateCtx, it, err)
}

// isData reports whether an item is data that breaks no rule.
func (in *input) isData(it *Item) bool {
	return it.Kind == Data && uint(it.Channel) < uint(len(in.ended)) && !in.ended[it.Channel] && len(it.Data) <= engine.MaxBytes
}

// vet checks any other answer of the gate.
func (in *input) vet(ctx, gateCtx context.Context, it *Item, err error) error {
	if err != nil {
		return in.explain(ctx, gateCtx, err)
	}
	// The error lasts, since a later checkpoint would vouch for a state that lacks this item.
	in.err = in.admit(it)
	return in.err
}

// explain tells the gate's own errors from the ends of the two contexts.
func (in *input) explain(ctx, gateCtx context.Context, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		in.exhausted = true
		return io.EOF
	case !errors.Is(err, gateCtx.Err()):
		return fmt.Errorf("read the gate: %w", err)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return errTimedOut
}

func (in *input) admit(it *Item) error {
	switch {
	case it.Channel < 0 || it.Channel >= len(in.ended):
		return fmt.Errorf("%w: channel %d is out of range: the gate has %d", ErrBadItem, it.Channel, len(in.ended))
	case it.Kind > End:
		return fmt.Errorf("%w: unknown %v on channel %d", ErrBadItem, it.Kind, it.Channel)
	case in.ended[it.Channel]:
		return fmt.Errorf("%w: %v on channel %d after its End", ErrBadItem, it.Kind, it.Channel)
	case it.Checkpoint < 0 && it.Kind.hasCheckpoint():
		return fmt.Errorf("%w: %v on channel %d has the negative id %d", ErrBadItem, it.Kind, it.Channel, it.Checkpoint)
	case len(it.Data) > engine.MaxBytes:
		return fmt.Errorf("%w: %d bytes on channel %d, and an item takes at most 1 GiB", segment.ErrTooLarge, len(it.Data), it.Channel)
	}
	in.ended[it.Channel] = it.Kind == End
	return nil
}

// pass moves a channel's position behind an item. It never goes back, since a marker that the gate
// has made up has no Seq.
func (in *input) pass(it *Item) {
	next := it.Seq + 1
	if it.Kind == End {
		next = it.Seq
	}
	if resume := &in.resume[it.Channel]; next > *resume {
		*resume = next
	}
}

// watch sets the deadline for a checkpoint that began at the given time.
func (in *input) watch(began time.Time) {
	in.deadline.clear()
	if in.opts.Timeout > 0 {
		in.deadline = deadline{set: true, at: began.Add(in.opts.Timeout)}
	}
}

func (in *input) reportCheckpoint(c Checkpoint) error {
	in.stats.Completed++
	in.stats.LastAlignment = c.Alignment
	if in.opts.OnCheckpoint != nil {
		if err := in.opts.OnCheckpoint(c); err != nil {
			return fmt.Errorf("checkpoint %d: %w", c.ID, err)
		}
	}
	return nil
}

func (in *input) reportAbort(id int64, why Reason) {
	in.stats.Aborted++
	if in.opts.OnAbort != nil {
		in.opts.OnAbort(id, why)
	}
}

// A deadline ends a wait in the gate. It keeps the context that it made for the last caller, so
// that a loop over Next does not start a timer for each item.
type deadline struct {
	set         bool
	at          time.Time
	parent, ctx context.Context
	cancel      context.CancelFunc
}

func (d *deadline) within(parent context.Context) context.Context {
	if parent != d.parent {
		d.forget()
		d.ctx, d.cancel = context.WithDeadline(parent, d.at)
		if reflect.ValueOf(parent).Comparable() { // Or else the comparison above could panic.
			d.parent = parent
		}
	}
	return d.ctx
}

func (d *deadline) passed() bool { return d.set && !time.Now().Before(d.at) }

func (d *deadline) clear() {
	d.set = false
	d.forget()
}

func (d *deadline) forget() {
	if d.cancel != nil {
		d.cancel()
		d.parent, d.ctx, d.cancel = nil, nil, nil
	}
}
