package contents

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
)

// OpenJournal loads the journal in a follower's log, damaged or not. The journal closes the log.
func OpenJournal(l *engine.Log, observer journal.Observer) (*journal.Journal, error) {
	return journal.OpenOn(l, journal.Config{Kind: l.ID.Kind, Salvage: true, Observer: observer})
}

var errOvertaken = errors.New("the writer has compacted records before they were read: start again")

// OfJournal returns the items of a follower's journal, as of one moment.
func OfJournal(ctx context.Context, j *journal.Journal, sel Selection) Source {
	return func(emit Emit) error {
		thaw := j.Log().Freeze()
		err := emitJournal(ctx, j, sel, emit)
		if overtaken := thaw(); overtaken && errors.Is(err, engine.ErrCorrupt) {
			return errOvertaken
		}
		return err
	}
}

func emitJournal(ctx context.Context, j *journal.Journal, sel Selection, emit Emit) error {
	if err := j.Refresh(); err != nil {
		return err
	}
	for _, damage := range j.Report().Damage {
		if err := emit(lost(damage)); err != nil {
			return err
		}
	}
	for _, p := range j.Prepared() {
		if err := emitPrepared(p, emit); err != nil {
			return err
		}
	}
	var it Item
	var stop error
	var warm int // the bytes that were read since the log was cooled
	err := j.ViewAll(func(r journal.Record) bool {
		if stop = ctx.Err(); stop != nil || r.ID < sel.From || r.ID > sel.To {
			return stop == nil && r.ID < sel.From
		}
		if warm += len(r.Data) + format.RecordHeaderSize; warm > 32<<20 {
			j.Log().Cool()
			warm = 0
		}
		it = Item{Type: Put, ID: r.ID, Data: r.Data}
		stop = emit(&it)
		for i := 0; i < len(r.Updates) && stop == nil; i++ {
			it = Item{Type: Update, ID: r.ID, Data: r.Updates[i]}
			stop = emit(&it)
		}
		return stop == nil
	})
	id, used := j.HighestID()
	if err = cmp.Or(stop, err); err != nil || !used {
		return err
	}
	return emit(&Item{Type: Highest, ID: id})
}

func emitPrepared(p *journal.Prepared, emit Emit) error {
	for op, err := range p.Ops() {
		if err == nil {
			err = emit(&Item{Type: opTypes[op.Kind], ID: op.ID, Tx: p.ID(), Data: op.Data})
		}
		if err != nil {
			return err
		}
	}
	return emit(&Item{Type: Prepare, Tx: p.ID(), Data: p.Data()})
}

// FollowJournal is OfJournal, and then each operation as it takes effect. It closes the log.
func FollowJournal(ctx context.Context, l *engine.Log, sel Selection) Source {
	return func(emit Emit) error {
		f := &follower{sel: sel}
		j, err := OpenJournal(l, f)
		if err != nil {
			return err
		}
		defer j.Close()
		err = OfJournal(ctx, j, sel)(emit)
		for f.emit = emit; err == nil; {
			if err = j.Refresh(); cmp.Or(err, f.err) != nil {
				return cmp.Or(err, f.err)
			}
			if err = sel.Idle(); err == nil {
				err = j.Wait(ctx)
			}
		}
		return err
	}
}

// A follower passes on what a journal observes, once it has an Emit.
type follower struct {
	sel  Selection
	emit Emit
	err  error
}

func (f *follower) Apply(op journal.Op) {
	if f.emit != nil && f.err == nil && f.sel.From <= op.ID && op.ID <= f.sel.To {
		f.err = f.emit(&Item{Type: opTypes[op.Kind], ID: op.ID, Data: op.Data})
	}
}

func (f *follower) Reset() {
	if f.emit != nil {
		f.err = cmp.Or(f.err, errOvertaken)
	}
}

// OfEntries returns the raw view of a journal's log: each entry, live or dead. It selects by number.
func OfEntries(ctx context.Context, l *engine.Log, sel Selection) Source {
	return func(emit Emit) error {
		front, _ := l.Bounds()
		s := scan{log: l, sel: sel, emit: emit, next: max(front, sel.From)}
		return s.run(ctx, func(r engine.Record, it *Item) error {
			e, err := journal.ParseEntry(l, r, it.At)
			if err != nil {
				return fmt.Errorf("entry %d: %s", r.Seq, err.Error())
			}
			it.Type, it.ID, it.Tx, it.Data, it.Copy, it.Counts = Type(e.Kind.String()), e.ID, e.Tx, e.Data, e.Copy, e.Counts
			return emit(it)
		})
	}
}
