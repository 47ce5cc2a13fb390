package contents

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

// Build makes a store of the items in an empty folder, and syncs it. It refuses items that no store
// can have given.
func Build(dir string, head Head, source Source) error {
	if head.Kind == format.TTL {
		return buildKeys(dir, storage(0), head, source)
	}
	return Rebuild(dir, head.Kind, 0, source)
}

// Rebuild is Build with a size for the files, and takes a TTL store as the items of its journal.
func Rebuild(dir string, kind format.Kind, segmentSize int64, source Source) error {
	if Journaled(kind) {
		return buildJournal(dir, storage(segmentSize), kind, source)
	}
	opts := engine.Options(storage(segmentSize))
	if kind == format.Queue {
		return buildQueue(dir, opts, source)
	}
	l, err := engine.Open(dir, opts, engine.Config{Kind: kind})
	if err != nil {
		return err
	}
	b := logBuilder{log: l, next: 1}
	if err = source(b.add); err == nil && kind == format.Raft && !b.hasStable {
		err = errors.New("a Raft log needs its term and vote")
	}
	return cmp.Or(err, l.Close())
}

func storage(segmentSize int64) segment.Options {
	return segment.Options{Sync: segment.SyncNever, SegmentSize: segmentSize, Logger: slog.New(slog.DiscardHandler)}
}

func errMisplaced(it *Item, kind format.Kind) error {
	return fmt.Errorf("a %v has no place for %q here", kind, it.Type)
}

type logBuilder struct {
	log       *engine.Log
	next      uint64
	begun     bool // it holds a record
	hasStable bool
}

func (b *logBuilder) add(it *Item) (err error) {
	switch kind := b.log.ID.Kind; {
	case (it.Type == Record || it.Type == Gap) && it.Seq != b.next, it.Type == Front && it.Seq < b.next:
		return fmt.Errorf("%s %d stands where record %d is due", it.Type, it.Seq, b.next)
	case it.Type == Record:
		_, err = b.log.Append(it.Data)
		b.next, b.begun = b.next+1, true
	case it.Type == Front:
		err = b.restart(it.Seq)
	case it.Type == Gap && it.Next <= it.Seq:
		return fmt.Errorf("the gap at %d ends at %d", it.Seq, it.Next)
	case it.Type == Gap && !b.begun:
		err = b.restart(it.Next)
	case it.Type == Gap && kind != format.Queue:
		b.next, err = it.Next, b.log.Skip(it.Next-it.Seq)
	case it.Type == Stable && len(it.Data) > format.MaxWideValue:
		return fmt.Errorf("the stable store is %w", engine.ErrTooLarge)
	case it.Type == Stable && kind == format.Raft:
		b.hasStable, err = true, b.log.CreateStable(it.Data)
	default:
		return errMisplaced(it, kind)
	}
	return err
}

func (b *logBuilder) restart(next uint64) error {
	b.next, b.begun = next, false
	return b.log.Reset(next)
}

func buildQueue(dir string, opts engine.Options, source Source) error {
	r, err := roster.Open(dir, opts, roster.Producer, 0)
	if err != nil {
		return err
	}
	b := logBuilder{log: r.Log(), next: 1}
	places := map[string]uint64{}
	err = source(func(it *Item) error {
		switch _, seen := places[it.Name]; {
		case it.Type == Ledger:
			return writeLedger(r, *it.Ledger)
		case it.Type != Consumer:
			return b.add(it)
		case seen || it.Seq == 0 || len(it.Name) > folder.MaxConsumerName:
			return fmt.Errorf("consumer %q comes twice, has no place, or has a name of over %d bytes", it.Name, folder.MaxConsumerName)
		}
		places[it.Name] = it.Seq
		return nil
	})
	if err == nil {
		err = placeConsumers(r, places)
	}
	return cmp.Or(err, r.Close())
}

func writeLedger(r *roster.Roster, ledger format.Ledger) error {
	if len(ledger.Spans) > format.MaxSpans || !slices.IsSortedFunc(ledger.Spans, func(a, b format.Span) int { return cmp.Compare(a.Next, b.Next) }) {
		return errors.New("the ledger's spans are too many, or out of order")
	}
	ledger.Floor = 0 // The front stands for it.
	note, err := r.OwnLedger(ledger.Append(nil))
	if err != nil {
		return err
	}
	return note.Close()
}

// placeConsumers makes all before it moves any, since none can begin behind the slowest.
func placeConsumers(r *roster.Roster, places map[string]uint64) (err error) {
	front, end := r.Log().Bounds()
	names := slices.Sorted(maps.Keys(places))
	cursors := make([]*roster.Cursor, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		cursors[i], err = r.Own(names[i])
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = r.Seek(cursors[i], min(max(places[names[i]], front), end))
	}
	return err
}

func buildJournal(dir string, storage segment.Options, kind format.Kind, source Source) error {
	j, err := journal.Open(dir, journal.Config{Storage: storage, Kind: kind})
	if err != nil {
		return err
	}
	b := journalBuilder{j: j}
	if err = source(b.add); b.tx != nil {
		b.tx.Rollback()
		err = cmp.Or(err, b.errUnprepared())
	}
	return cmp.Or(err, j.Close())
}

type journalBuilder struct {
	j    *journal.Journal
	tx   *journal.Tx // whose Prepare is still to come
	txID uint64
}

func (b *journalBuilder) errUnprepared() error {
	return fmt.Errorf("transaction %d lacks its prepare", b.txID)
}

func (b *journalBuilder) add(it *Item) (err error) {
	if b.tx != nil && it.Tx != b.txID {
		return b.errUnprepared()
	}
	if b.tx == nil && it.Tx != 0 {
		if b.tx, err = b.j.BeginAs(it.Tx); err != nil {
			return err
		}
		b.txID = it.Tx
	}
	switch kind := slices.Index(opTypes[:], it.Type); {
	case kind > 0 && b.tx != nil:
		return b.tx.Do(journal.Op{Kind: journal.Kind(kind), ID: it.ID, Data: it.Data})
	case kind > 0:
		return b.j.Do(journal.Op{Kind: journal.Kind(kind), ID: it.ID, Data: it.Data})
	case it.Type == Prepare && b.tx != nil:
		_, err = b.tx.Prepare(it.Data)
		b.tx = nil
		return err
	case it.Type == Highest && b.tx == nil:
		return b.use(it.ID)
	}
	return errMisplaced(it, format.Journal)
}

// use makes the journal remember an id, unless it knows one as high.
func (b *journalBuilder) use(id uint64) error {
	if highest, used := b.j.HighestID(); used && highest >= id {
		return nil
	}
	if err := b.j.Do(journal.Op{Kind: journal.Put, ID: id}); err != nil {
		return err
	}
	return b.j.Do(journal.Op{Kind: journal.Delete, ID: id})
}
