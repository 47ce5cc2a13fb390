package admin

import (
	"context"
	"errors"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/ttl"
)

// Compact gives back the space of what a closed store no longer needs, and returns the size of its
// files before and after. A journal or a TTL store is rewritten; a log or a queue gives up the files
// that hold nothing live. A store that is in use gives segment.ErrLocked: its writer does all this itself.
func Compact(ctx context.Context, dir string, opts Options) (before, after int64, err error) {
	l, err := engine.Inspect(dir)
	if err != nil {
		return 0, 0, err
	}
	before, err = l.StoreBytes()
	if err = errors.Join(err, l.Close()); err == nil { // Its mappings would keep dead files alive.
		err = compact(ctx, dir, l.ID.Kind, opts)
	}
	if err == nil {
		after, err = l.StoreBytes()
	}
	return before, after, err
}

func compact(ctx context.Context, dir string, kind format.Kind, opts Options) error {
	switch kind {
	case format.TTL:
		s, err := ttl.Open(dir, ttl.Options{})
		if err != nil {
			return err
		}
		copied := func() (done, all int64) { stats := s.Stats(); return stats.CopiedBytes, stats.LiveBytes }
		return errors.Join(withProgress(ctx, s.Compact, copied, opts), s.Close())
	case format.Journal:
		j, err := journal.Open(dir, journal.Config{Kind: kind, MustExist: true})
		if err != nil {
			return err
		}
		copied := func() (done, all int64) { stats := j.Stats(); return stats.CopiedBytes, stats.LiveBytes }
		return errors.Join(withProgress(ctx, j.Compact, copied, opts), j.Close())
	case format.Queue:
		q, err := mmapqueue.Open(dir, mmapqueue.Options{})
		if err != nil {
			return err
		}
		return q.Close()
	}
	l, err := engine.Open(dir, engine.Options{}, engine.Config{Kind: kind, MustExist: true})
	if err != nil {
		return err
	}
	return l.Close()
}

func withProgress(ctx context.Context, compact func(context.Context) error, copied func() (done, all int64), opts Options) error {
	done := make(chan error, 1)
	go func() { done <- compact(ctx) }()
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case err := <-done:
			return err
		case <-tick:
			if n, all := copied(); opts.Progress != nil {
				opts.Progress(min(n, all), all)
			}
		}
	}
}
