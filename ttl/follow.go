package ttl

import (
	"cmp"
	"context"
	"errors"

	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// A follower keeps a store that is ReadOnly up to date with its writer. The journal calls it from
// inside reads, all of which are made under Store.mu.
type follower struct {
	store *Store
	byID  map[uint64]*item
	cause Op     // of the deletes that come next
	heard uint64 // counts what the journal has told, so that a read can see that it was overtaken
	stale bool   // the state must be loaded anew
}

// Apply implements journal.Observer.
func (f *follower) Apply(op journal.Op) {
	if f.heard++; f.stale {
		return
	}
	s, it := f.store, f.byID[op.ID&^1]
	if op.Kind == journal.Delete {
		if it != nil && it.id == op.ID {
			delete(f.byID, it.id)
			s.apply(&change{op: f.cause, item: it}, valueHeader{revision: s.revision})
		}
		return
	}
	it, loser, ok := s.replay(op.ID, op.Data, it, s.clock.now())
	switch {
	case !ok || loser != nil || op.Kind != journal.Put:
		f.stale = true // No store writes this. The load will say what is wrong.
	case it != nil:
		f.byID[it.id] = it
	case op.ID == counterID:
		if c, _ := parseCounter(op.Data); c.cause != 0 {
			f.cause = c.cause
		}
	}
}

// Reset implements journal.Observer.
func (f *follower) Reset() {
	f.heard++
	f.stale = true
}

// count returns heard, or 0 in a writer.
func (f *follower) count() uint64 {
	if f == nil {
		return 0
	}
	return f.heard
}

func (f *follower) loaded() {
	f.byID, f.cause, f.stale = map[uint64]*item{}, Deleted, false
	for _, it := range f.store.index.byKey {
		f.byID[it.id] = it
	}
}

// catchUp makes the state current, which a writer's always is. It needs mu.
func (s *Store) catchUp() error {
	if s.closed {
		return segment.ErrClosed
	}
	if s.follower == nil {
		return nil
	}
	err := s.journal.Refresh()
	for err == nil && s.follower.stale {
		s.watchers.each(s.lag)
		if err = s.load(); errors.Is(err, segment.ErrNotFound) {
			err = nil // The writer compacted under the load.
		}
	}
	return err
}

// wait polls the writer's files until woken is closed.
func (f *follower) wait(ctx context.Context, woken <-chan struct{}) error {
	s := f.store
	polling, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-woken:
			cancel()
		case <-polling.Done():
		}
	}()
	for failure := error(nil); ; failure = s.journal.Wait(polling) {
		s.mu.Lock()
		err := s.catchUp()
		s.mu.Unlock()
		select {
		case <-woken:
			return nil
		default:
		}
		if err := cmp.Or(err, failure, ctx.Err()); err != nil {
			return err
		}
	}
}
