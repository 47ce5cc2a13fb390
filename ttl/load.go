package ttl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// A loader collects what a journal holds. Records come by id, so a touch follows its value.
type loader struct {
	now     moment
	counter counter
	graced  bool
	items   []*item
	garbage []journal.Op // deletes what a salvage has left without meaning
}

// load builds the state from the journal.
func (s *Store) load() error {
	l := loader{now: s.clock.now()}
	var malformed error
	err := s.journal.ViewAll(func(r journal.Record) bool {
		switch {
		case len(r.Updates) == 0 && l.take(r.ID, r.Data):
		case s.opts.Salvage:
			l.discard(r.ID)
		default:
			malformed = s.errMalformed(r.ID)
		}
		return malformed == nil
	})
	if err = cmp.Or(err, malformed); err != nil {
		return err
	}
	s.revision, s.ceiling, s.nextID = l.counter.revision, l.counter.ceiling, firstID
	if n := len(l.items); n > 0 {
		s.nextID = l.items[n-1].id + 2
	}
	if s.index = newIndex(l.items); len(s.index.byKey) < len(l.items) {
		l.dropDoubles()
		s.index = newIndex(l.items)
	}
	s.schedule = make(schedule, 0, len(l.items))
	for _, it := range l.items {
		s.revision = max(s.revision, it.revision)
		deadline := it.deadline
		if it.deadline = never; s.follower == nil {
			deadline = max(deadline, s.opts.Grace)
		}
		s.schedule.setDeadline(it, deadline)
	}
	s.schedule = shrunk(s.schedule)
	if s.follower != nil {
		s.follower.loaded(&l)
		return nil
	}
	return s.takeOver(&l)
}

// take reports whether a record is well formed.
func (l *loader) take(id uint64, data []byte) bool {
	switch {
	case id > maxCount:
		return false
	case id == counterID:
		c, ok := parseCounter(data)
		if ok {
			l.counter = c
		}
		return ok
	case id == graceID:
		l.graced = len(data) == 0
		return l.graced
	case id%2 == 1:
		t, ok := parseTouch(data)
		if last := len(l.items) - 1; ok && last >= 0 && l.items[last].id == id-1 {
			l.items[last].deadline = l.items[last].takeTouch(t, l.now)
		} else if ok {
			l.discard(id)
		}
		return ok
	}
	h, key, _, ok := parseValue(data)
	if ok {
		l.items = append(l.items, &item{
			key: string(key), id: id, revision: h.revision, created: h.created,
			ttl: h.ttl, deadline: l.now.fromWall(h.deadline, h.ttl), container: h.container,
		})
	}
	return ok
}

func (l *loader) discard(id uint64) {
	l.garbage = append(l.garbage, journal.Op{Kind: journal.Delete, ID: id})
}

// dropDoubles keeps the latest item of each key. There are several where a salvage has lost a removal.
func (l *loader) dropDoubles() {
	latest := map[string]*item{}
	for _, it := range l.items {
		if other := latest[it.key]; other == nil || other.revision <= it.revision {
			latest[it.key] = it
		}
	}
	l.items = slices.DeleteFunc(l.items, func(it *item) bool {
		if latest[it.key] == it {
			return false
		}
		l.discard(it.id)
		l.discard(it.id + 1)
		return true
	})
}

// takeOver makes a loaded store ready for writes.
func (s *Store) takeOver(l *loader) error {
	if s.revision > s.ceiling { // A salvage has dropped the counter, which was at most a block ahead.
		s.revision += revisionBlock
	}
	s.revision = max(s.revision, s.ceiling)
	if len(l.garbage) > 0 {
		if err := s.submit(l.garbage, true); err != nil {
			return err
		}
	}
	if graced := s.opts.Grace > 0; graced != l.graced {
		op := journal.Op{Kind: journal.Delete, ID: graceID}
		if graced {
			op.Kind = journal.Put
		}
		// Only followers read it, so a full disk is no reason to stay closed.
		if err := s.submit([]journal.Op{op}, true); err != nil && !errors.Is(err, segment.ErrNoSpace) {
			return err
		}
	}
	return s.await(s.ticket)
}

func (s *Store) errMalformed(id uint64) error {
	return fmt.Errorf("journal record %d is not one of a %v: %w", id, format.TTL, &segment.CorruptError{File: s.journal.Log().Dir})
}
