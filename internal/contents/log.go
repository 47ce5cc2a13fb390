package contents

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/internal/upkeep"
)

// A Selection is a part of a store.
type Selection struct {
	From, To uint64 // the numbers of a log's records or the ids of a journal's, both included
	Prefix   string // of a TTL store's keys
	Raw      bool   // the records as the files hold them, each with its place
	// Idle, if set, makes the source follow the writer, and is called before each wait.
	Idle func() error
}

// All selects a whole store.
var All = Selection{To: math.MaxUint64}

// OfLog returns the items of a log, a queue or a Raft log that is open as a follower.
func OfLog(ctx context.Context, l *engine.Log, sel Selection) Source {
	return func(emit Emit) error {
		first, err := upkeep.FirstLive(l)
		if sel.Raw {
			first, _ = l.Bounds()
		}
		if err != nil {
			return err
		}
		s := scan{log: l, sel: sel, emit: emit, next: max(first, sel.From)}
		if err := emit(&Item{Type: Front, Seq: s.next}); err != nil {
			return err
		}
		if l.ID.Kind == format.Queue {
			if err := emitConsumers(l, emit); err != nil {
				return err
			}
		}
		err = s.run(ctx, func(r engine.Record, it *Item) error {
			it.Type, it.Data = Record, r.Data
			return emit(it)
		})
		if err != nil || l.ID.Kind != format.Raft {
			return err
		}
		// Last, since the term must be no older than any entry.
		stable, err := upkeep.ReadStable(l)
		if damage, ok := errors.AsType[*engine.CorruptError](err); ok {
			return emit(lost(damage))
		} else if err != nil {
			return err
		}
		return emit(&Item{Type: Stable, Data: stable})
	}
}

func emitConsumers(l *engine.Log, emit Emit) error {
	_, places, err := roster.Survey(l)
	for _, p := range places {
		if err == nil {
			err = emit(&Item{Type: Consumer, Name: p.Consumer, Seq: p.Next})
		}
	}
	note, noteErr := roster.ReadLedger(l)
	if err = cmp.Or(err, noteErr); err != nil || note == nil {
		return err
	}
	ledger := format.ParseLedger(note)
	return emit(&Item{Type: Ledger, Ledger: &ledger})
}

// A scan walks a log's records, and emits what it meets between them.
type scan struct {
	log  *engine.Log
	sel  Selection
	emit Emit
	next uint64
}

// run shows each record to visit, with an item that has its number and place.
func (s *scan) run(ctx context.Context, visit func(engine.Record, *Item) error) error {
	limit := max(s.sel.To+1, s.sel.To)
	for {
		_, end := s.log.Bounds()
		if err := s.walk(ctx, min(end, limit), visit); err != nil || s.sel.Idle == nil || s.next >= limit {
			return err
		}
		if err := s.sel.Idle(); err != nil {
			return err
		}
		if err := s.log.Wait(ctx, s.next); err != nil && !s.isBehind(err) {
			return err
		}
	}
}

// isBehind reports whether err says that the writer has dropped the next record from the front.
func (s *scan) isBehind(err error) bool {
	front, _ := s.log.Bounds()
	return errors.Is(err, engine.ErrNotFound) && s.next < front
}

func (s *scan) walk(ctx context.Context, end uint64, visit func(engine.Record, *Item) error) error {
	var it Item
	for s.next < end {
		var stop error
		err := s.log.Scan(s.next, func(r engine.Record, at engine.Pos) bool {
			if stop = cmp.Or(ctx.Err(), s.skipTo(min(r.Seq, end))); stop != nil || r.Seq >= end {
				return false
			}
			if it = (Item{Seq: r.Seq}); s.sel.Raw {
				it.At = at
			}
			s.next, stop = r.Seq+1, visit(r, &it)
			return stop == nil && s.next < end
		})
		switch damage, isDamage := errors.AsType[*engine.CorruptError](err); {
		case stop != nil:
			return stop
		case err == nil:
			if _, now := s.log.Bounds(); now < end {
				return errTruncated
			}
			return s.skipTo(end)
		case isDamage && damage.Last >= s.next:
			damage.First = max(damage.First, s.next)
			if err = s.skipTo(min(damage.First, end)); err == nil && damage.First < end {
				s.next, err = damage.Last+1, s.emit(lost(damage))
			}
		case s.isBehind(err):
			s.next, _ = s.log.Bounds()
			err = s.emit(&Item{Type: Front, Seq: s.next})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errTruncated = errors.New("the writer has truncated the log under the reader: start again")

func (s *scan) skipTo(seq uint64) error {
	if seq <= s.next {
		return nil
	}
	gap := Item{Type: Gap, Seq: s.next, Next: seq}
	s.next = seq
	return s.emit(&gap)
}
