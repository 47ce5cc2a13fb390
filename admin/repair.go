package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/shale/shale/internal/upkeep"
)

// RepairOptions configure a repair. The zero value mends the store where it lies.
type RepairOptions struct {
	Options
	// DryRun changes nothing, and reports what a repair would keep and lose.
	DryRun bool
	// To, if set, is an absent or empty folder for the mended store. The damaged one stays as it is.
	To string
}

// An Outcome is what [Repair] did, or would do. If it has no Problems, nothing was done.
type Outcome struct {
	Report
	// Kept counts the records or items in the mended store. A TTL store has one or two for each key.
	Kept uint64 `json:"kept"`
	// Lost are the records that could not be saved, numbered as in a [Problem].
	Lost []Range `json:"lost"`
	// Dropped are a journal's transactions that have no effect, since a part of each is lost.
	Dropped []Dropped `json:"dropped,omitempty"`
	// RenumberedFrom is the new number of a queue's first item, or 0 if the items have kept theirs.
	RenumberedFrom uint64 `json:"renumberedFrom,omitempty,string"`
	// Originals is the folder that holds the damaged store's files.
	Originals string `json:"originals,omitempty"`
}

// A Dropped is a transaction that a repair left out.
type Dropped struct {
	ID uint64 `json:"id,string"`
	// Reason is "voided" if it was committed or prepared, and "unfinished" if no such record is left.
	Reason string `json:"reason"`
	Ops    []Op   `json:"ops"` // those that could be read
}

// An Op is an operation of a transaction.
type Op struct {
	Kind string `json:"kind"` // "put", "update" or "delete"
	ID   uint64 `json:"id,string"`
}

// Repair builds a damaged store anew from every record that is intact, even where the manifest or
// headers are gone, and keeps the old files in a folder inside dir. It needs room for the live records.
// A sound store is left alone, and one that is in use gives segment.ErrLocked.
//
// The records of a log keep their numbers: readers step over those that were lost. A queue's numbers
// have no gaps, so it gives its items new ones, above all that it has used, and moves its consumers
// along. A journal drops, whole, each transaction that the damage touches. A Raft log that has lost
// its term and vote is refused.
//
// If Repair is cut short, the store is either as it was or refuses to open with [ErrUnfinished].
// Another Repair finishes the job, and returns the same Outcome.
func Repair(ctx context.Context, dir string, opts RepairOptions) (Outcome, error) {
	o, err := repair(ctx, dir, opts)
	if err != nil {
		return Outcome{}, fmt.Errorf("repair %q: %w", dir, err)
	}
	return o, nil
}

func repair(ctx context.Context, dir string, opts RepairOptions) (o Outcome, err error) {
	unfinished, err := o.resume(dir)
	if err == nil && !unfinished {
		// Before any lock, so that a store that is sound, or none of ours, gains no lock file.
		if o.Report, err = Verify(ctx, dir, opts.Options); len(o.Problems) == 0 {
			o.Lost = []Range{}
			return o, err
		}
		err = nil
	}
	switch {
	case err != nil || unfinished && opts.DryRun:
		return o, err
	case unfinished && opts.To != "":
		return o, fmt.Errorf("a repair in place is %w: run that again", ErrUnfinished)
	case opts.DryRun:
		err = o.mend(ctx, dir, "", opts.Progress)
	case opts.To != "":
		err = upkeep.Create(opts.To, func(draft string) error { return o.mend(ctx, dir, draft, opts.Progress) })
	default:
		err = o.mendInPlace(ctx, dir, opts.Progress)
	}
	return o, err
}

// resume loads the outcome of a repair that was cut short, if there is one.
func (o *Outcome) resume(dir string) (unfinished bool, err error) {
	saved, err := upkeep.UnfinishedRepair(dir)
	if saved == nil || err != nil {
		return false, err
	}
	return true, json.Unmarshal(saved, o)
}

func (o *Outcome) mendInPlace(ctx context.Context, dir string, progress upkeep.Progress) (err error) {
	w, err := upkeep.OpenWorkshop(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	unfinished, err := o.resume(dir)
	if err == nil && !unfinished {
		err = w.Rebuild(func(draft string) ([]byte, error) {
			err := o.mend(ctx, dir, draft, progress)
			saved, encodeErr := json.MarshalIndent(o, "", "  ")
			return saved, cmp.Or(err, encodeErr)
		})
	}
	if err != nil {
		return err
	}
	name, err := w.Finish()
	o.Originals = filepath.Join(dir, name)
	return err
}
