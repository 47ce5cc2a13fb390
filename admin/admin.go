// Package admin looks at, copies and mends a store of any kind, given only its folder.
//
// [Inspect], [Verify] and [Backup] change nothing, and work beside a writer in this process or
// another. [Repair] and [Compact] need the store to be closed. Errors are those of package segment.
// docs/operations.md is the manual.
package admin

import (
	"errors"
	"fmt"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/upkeep"
)

// ErrUnfinished is what any Open gives for a backup, a load or a repair that was cut short.
// Run the repair again; remove the others.
var ErrUnfinished = folder.ErrUnfinished

// Options configure a long job. The zero value will do.
type Options struct {
	// Progress, if set, hears how much of the job is done. The total may change, and a repair counts
	// each of its passes from 0. Calls may come from any goroutine, but do not overlap.
	Progress func(done, total int64)
}

// A Problem is one piece of damage.
type Problem struct {
	File   string `json:"file"` // its name in the store's folder
	Offset int64  `json:"offset"`
	What   string `json:"what"` // as in "its header is damaged"
	// Records are those that cannot be read; zero if the damage is to none. In a journal or a TTL store
	// they number the stored operations, and are not ids.
	Records Range `json:"records,omitzero"`
}

// String returns the problem as one line.
func (p Problem) String() string {
	if p.Records.First == 0 {
		return fmt.Sprintf("%s: %s", p.File, p.What)
	}
	return fmt.Sprintf("%s: at offset %d, %v cannot be read", p.File, p.Offset, p.Records)
}

// A Range is the records from First to Last.
type Range struct {
	First uint64 `json:"first,string"`
	Last  uint64 `json:"last,string"`
}

// Len returns the number of records.
func (r Range) Len() uint64 { return r.Last - r.First + 1 }

// String returns "record 7" or "records 7 to 9".
func (r Range) String() string {
	if r.First == r.Last {
		return fmt.Sprintf("record %d", r.First)
	}
	return fmt.Sprintf("records %d to %d", r.First, r.Last)
}

// follow opens a store as its own readers would or, if they could not, as well as it can.
func follow(dir string) (*engine.Log, []upkeep.Problem, error) {
	l, err := engine.Inspect(dir)
	if errors.Is(err, engine.ErrCorrupt) {
		return upkeep.Salvage(dir)
	}
	return l, nil, err
}
