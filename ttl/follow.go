package ttl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// ErrRevived is what a store that is ReadOnly says of a key that it has reported gone while the
// writer was silent, and that a writer has kept after all. Open the store again.
var ErrRevived = errors.New("it was seen to expire, and a writer has kept it")

// A follower keeps a store that is ReadOnly up to date with its writer. The journal calls it from
// inside reads, all of which are made under Store.mu.
type follower struct {
	store  *Store
	byID   map[uint64]*item
	hidden map[string]uint64 // the revision of each key that was reported gone without the writer's word
	graced bool              // the writer has a Grace
	cause  Op                // of the deletes that come next
	heard  uint64            // counts what the journal has told, so that a read can see that it was overtaken
	stale  bool              // the state must be loaded anew
}

// Apply implements journal.Observer.
func (f *follower) Apply(op journal.Op) {
	f.heard++
	f.stale = f.stale || !f.take(op)
}

// take reports false for what no running store writes. A load will then say what is wrong.
func (f *follower) take(op journal.Op) bool {
	s, it := f.store, f.byID[op.ID&^1]
	switch {
	case op.ID == graceID:
		f.graced = op.Kind == journal.Put
		return len(op.Data) == 0
	case op.Kind == journal.Delete:
		if it != nil && it.id == op.ID {
			delete(f.byID, it.id)
			delete(f.hidden, it.key)
			s.apply(&change{op: f.cause, item: it}, valueHeader{revision: s.revision})
		}
		return true
	case op.Kind != journal.Put || op.ID > maxCount:
		return false
	case op.ID == counterID:
		c, ok := parseCounter(op.Data)
		if ok {
			s.revision, f.cause = max(s.revision, c.revision), cmp.Or(c.cause, f.cause)
		}
		return ok
	case op.ID%2 == 1:
		t, ok := parseTouch(op.Data)
		if ok && it != nil {
			s.schedule.setDeadline(it, it.takeTouch(t, s.clock.now()))
		}
		return ok
	}
	h, key, value, ok := parseValue(op.Data)
	if !ok || s.index.byKey[string(key)] != it {
		return false
	}
	c := change{op: Changed, item: it, value: value, deadline: s.clock.now().fromWall(h.deadline, h.ttl)}
	if it == nil {
		c.op, c.item = Created, newItem(string(key), op.ID)
		f.byID[op.ID] = c.item
	}
	s.revision = max(s.revision, h.revision)
	s.apply(&c, h)
	return true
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

func (f *follower) loaded(l *loader) {
	f.byID, f.graced, f.cause, f.stale = make(map[uint64]*item, len(l.items)), l.graced, Deleted, false
	for _, it := range l.items {
		f.byID[it.id] = it
	}
	maps.DeleteFunc(f.hidden, func(key string, _ uint64) bool { return f.store.index.byKey[key] == nil })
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
		s.feeds.finish(ErrLagged)
		if err = s.load(); errors.Is(err, segment.ErrNotFound) {
			err = nil // The writer compacted under the load.
		}
	}
	return err
}

// writerPatience is how long past a deadline a follower waits for the writer's word.
const writerPatience = 500 * time.Millisecond

// hides reports whether a key is gone though the writer has not said so. Only the writer can decide
// that for good: it may be flushing a touch. So this is errOverdue until the writer has been silent
// for too long, and what is then hidden never shows again.
func (f *follower) hides(it *item, now moment) (bool, error) {
	s := f.store
	if f.hidden[it.key] == it.revision {
		if !s.overdue(it, s.clock.now()) {
			return true, fmt.Errorf("key %q: %w", it.key, ErrRevived)
		}
		return true, nil
	}
	if !s.overdue(it, now) {
		return false, nil
	}
	for s.schedule[0].at < s.schedule[0].item.deadline {
		s.schedule.postpone()
	}
	switch {
	case s.clock.now().instant < s.schedule.next()+writerPatience:
		return false, errOverdue
	case f.graced: // The next Open will keep the key.
		return false, nil
	}
	f.hidden[it.key] = it.revision
	return true, nil
}

// pause returns when the writer has written more, or after a moment.
func (f *follower) pause() {
	ctx, cancel := context.WithTimeout(context.Background(), writerPatience/50)
	defer cancel()
	_ = f.store.journal.Wait(ctx) // The read that follows meets any failure too.
}
