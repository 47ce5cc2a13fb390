package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/upkeep"
)

// Backup makes a durable copy of the store, as of one moment during the call, in the folder to. That
// must be absent or empty, or else the error matches fs.ErrExist. The copy is a store like any other:
// to restore it, open it or move it into place.
//
// Backup never holds up the writer, and fails if that keeps giving up files before they are copied.
// It checks each record that it copies; damage is copied as it is, and then the copy's Report lists it
// and the error matches segment.ErrCorrupt. After any other error, as for a lost manifest, nothing is
// left, and after a crash the copy refuses to open with [ErrUnfinished].
func Backup(ctx context.Context, dir, to string, opts Options) (Report, error) {
	l, err := engine.Inspect(dir)
	if err != nil {
		return Report{}, err
	}
	intact := false
	err = upkeep.Create(to, func(draft string) (err error) {
		intact, err = upkeep.Copy(ctx, l, draft, opts.Progress)
		return err
	})
	if err = errors.Join(err, l.Close()); err != nil {
		return Report{}, fmt.Errorf("back up %q: %w", dir, err)
	}
	if !intact {
		return Verify(context.WithoutCancel(ctx), to, opts)
	}
	return Report{Kind: l.ID.Kind.String(), Problems: []Problem{}}, nil
}
