package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shale/shale/internal/contents"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/internal/upkeep"
)

// mend builds what can be saved of dir in the folder draft, or only counts it if that is "".
func (o *Outcome) mend(ctx context.Context, dir, draft string, progress upkeep.Progress) error {
	l, problems, err := upkeep.Salvage(dir)
	if err != nil {
		return err
	}
	defer l.Close()
	o.add(problems)
	kind := l.ID.Kind
	o.Kind, o.Lost = kind.String(), []Range{}
	front, next := l.Bounds()
	total := int64(next - front)
	source := contents.OfLog(ctx, l, contents.All)
	switch {
	case contents.Journaled(kind):
		j, err := contents.OpenJournal(l, nil)
		if err != nil {
			return err
		}
		defer j.Close()
		o.noteDropped(j.Report().Dropped)
		source, total = contents.OfJournal(ctx, j, contents.All), int64(j.Len())
	case kind == format.Queue:
		// Where the first item goes depends on whether any later one is lost.
		if err := o.tally(source, kind, total, progress)(discard); err != nil {
			return err
		}
		source = o.renumber(source, slices.Clone(o.Lost), next)
	}
	source = o.tally(source, kind, total, progress)
	if draft == "" {
		return source(discard)
	}
	size, err := segmentSize(l)
	if err != nil {
		return err
	}
	return contents.Rebuild(draft, kind, size, source)
}

func discard(*contents.Item) error { return nil }

// segmentSize guesses the option that the store was written with, so that a limit on its size holds.
func segmentSize(l *engine.Log) (size int64, err error) {
	files, err := upkeep.Files(l, 0)
	for _, f := range files {
		size = max(size, f.Size)
	}
	return min(max(size, engine.MinSegmentSize), engine.DefaultSegmentSize), err
}

var errVoteLost = errors.New("the term and the vote are lost, so the node could vote twice: remove it from its cluster, and add it again with an empty store")

// tally counts what is kept, and turns what is lost into gaps.
func (o *Outcome) tally(source contents.Source, kind format.Kind, total int64, progress upkeep.Progress) contents.Source {
	return func(emit contents.Emit) error {
		o.Kept = 0
		return source(func(it *contents.Item) error {
			switch {
			case it.Type == contents.Record, it.Type == contents.Put && it.Tx == 0:
				if o.Kept++; progress != nil && o.Kept%256 == 0 {
					progress(int64(o.Kept), total)
				}
			case it.Type != contents.Lost:
			case it.Seq == 0 && kind == format.Raft:
				return fmt.Errorf("%w: %w", it.Damage, errVoteLost)
			case contents.Journaled(kind):
				o.lose(it)
				return nil
			default:
				o.lose(it)
				it.Type = contents.Gap
			}
			return emit(it)
		})
	}
}

func (o *Outcome) lose(it *contents.Item) {
	if n := len(o.Lost); n > 0 && o.Lost[n-1].Last+1 == it.Seq {
		o.Lost[n-1].Last = it.Next - 1
	} else if it.Seq != 0 {
		o.Lost = append(o.Lost, Range{it.Seq, it.Next - 1})
	}
}

// renumber closes a queue's gaps. Its items move behind end, since no number may be used twice.
// Items that are lost at the very front leave no gap.
func (o *Outcome) renumber(source contents.Source, lost []Range, end uint64) contents.Source {
	lostBefore := make([]uint64, len(lost)+1)
	for i, r := range lost {
		lostBefore[i+1] = lostBefore[i] + r.Len()
	}
	var head, base uint64
	moved := func(seq uint64) uint64 {
		seq = min(max(seq, head), end)
		i, _ := slices.BinarySearchFunc(lost, seq, func(r Range, seq uint64) int { return cmp.Compare(r.Last, seq) })
		if i < len(lost) {
			seq = min(seq, lost[i].First)
		}
		return base + seq - head - lostBefore[i]
	}
	return func(emit contents.Emit) error {
		return source(func(it *contents.Item) error {
			switch it.Type {
			case contents.Lost:
				return nil
			case contents.Front:
				if head, base = it.Seq, it.Seq+lostBefore[len(lost)]; len(lost) > 1 || len(lost) == 1 && lost[0].First > head {
					base, o.RenumberedFrom = end, end
				}
			case contents.Ledger:
				for i, span := range it.Ledger.Spans {
					it.Ledger.Spans[i].Next = max(moved(span.Next), span.Next)
				}
			}
			it.Seq = moved(it.Seq)
			return emit(it)
		})
	}
}

func (o *Outcome) noteDropped(dropped []journal.Dropped) {
	for _, d := range dropped {
		ops := make([]Op, len(d.Ops))
		for i, op := range d.Ops {
			ops[i] = Op{op.Kind.String(), op.ID}
		}
		o.Dropped = append(o.Dropped, Dropped{d.ID, d.Reason.String(), ops})
	}
}
