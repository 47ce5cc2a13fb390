package admin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/upkeep"
)

// A Report is what [Verify] found.
type Report struct {
	Kind     string    `json:"kind"` // "log", "queue", "journal", "TTL store" or "Raft log"
	Problems []Problem `json:"problems"`
}

// add adds the problems that the report does not have yet.
func (r *Report) add(problems []upkeep.Problem) {
	earlier := map[Problem]bool{}
	for _, p := range r.Problems {
		earlier[p] = true
	}
	for _, found := range problems {
		if p := (Problem{filepath.Base(found.File), found.Offset, found.What, Range{found.First, found.Last}}); !earlier[p] {
			r.Problems = append(r.Problems, p)
		}
	}
}

// err is nil without problems, and else matches segment.ErrCorrupt.
func (r *Report) err(dir string) error {
	if len(r.Problems) == 0 {
		return nil
	}
	return fmt.Errorf("%s %q is %w", r.Kind, dir, engine.ErrCorrupt)
}

// Verify checks every header, cursor and record that the store still needs, and lists all damage.
// If there is any, the error matches segment.ErrCorrupt. A tail that a crash has torn is no damage.
func Verify(ctx context.Context, dir string, opts Options) (Report, error) {
	l, known, err := follow(dir)
	if err != nil {
		return Report{}, err
	}
	found, err := upkeep.Check(ctx, l, opts.Progress)
	if err = errors.Join(err, l.Close()); err != nil {
		return Report{}, err
	}
	r := Report{Kind: l.ID.Kind.String(), Problems: []Problem{}}
	r.add(append(known, found...))
	return r, r.err(dir)
}
