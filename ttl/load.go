package ttl

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// load builds the state from the journal's records, which come by id: a touch follows its value.
func (s *Store) load() error {
	s.index, s.schedule, s.nextID = index{}, nil, firstID
	stats, now := s.stats, s.clock.now()
	var last *item
	var garbage []journal.Op // what a salvage has left without meaning
	discard := func(id uint64) { garbage = append(garbage, journal.Op{Kind: journal.Delete, ID: id}) }
	var malformed error
	err := s.journal.ViewAll(func(r journal.Record) bool {
		if last != nil && last.id != r.ID&^1 {
			last = nil
		}
		if len(r.Updates) > 0 {
			r.Data = nil // No store writes one, so the record counts as malformed.
		}
		it, loser, ok := s.replay(r.ID, r.Data, last, now)
		switch {
		case !ok && !s.opts.Salvage:
			malformed = s.errMalformed(r.ID)
		case !ok, it == nil && r.ID != counterID:
			discard(r.ID)
		case loser != nil:
			discard(loser.id)
			discard(loser.id + 1)
		}
		last = it
		return malformed == nil
	})
	s.stats = stats
	if err = cmp.Or(err, malformed); err != nil {
		return err
	}
	if s.follower != nil {
		s.follower.loaded()
		return nil
	}
	if s.revision > s.ceiling { // A salvage has dropped the counter, which was at most a block ahead.
		s.revision += revisionBlock
	}
	s.revision = max(s.revision, s.ceiling)
	if len(garbage) == 0 {
		return nil
	}
	ticket, err := s.journal.Submit(garbage, true)
	if err != nil {
		return err
	}
	return s.await(uint64(ticket))
}

// replay takes in a record, given the item of its id if there is one. It returns the item that the
// record now belongs to, if any, and another of the same key that this has displaced. Two can have
// one key where a salvage has dropped the first one's removal, and the higher revision wins.
func (s *Store) replay(id uint64, data []byte, it *item, now moment) (owner, loser *item, ok bool) {
	deadline := func(wall int64, ttl time.Duration) instant { return max(now.fromWall(wall, ttl), s.opts.Grace) }
	switch {
	case id > maxCount:
		return nil, nil, false
	case id == counterID:
		c, ok := parseCounter(data)
		if ok {
			s.revision, s.ceiling = max(s.revision, c.revision), c.ceiling
		}
		return nil, nil, ok
	case id%2 == 1:
		t, ok := parseTouch(data)
		if !ok || it == nil {
			return nil, nil, ok
		}
		if it.touched = true; t.revision == it.revision {
			s.schedule.setDeadline(it, deadline(t.deadline, it.ttl))
		}
		return it, nil, true
	}
	h, key, value, ok := parseValue(data)
	if !ok {
		return nil, nil, false
	}
	c := change{op: Changed, item: it, value: value, deadline: deadline(h.deadline, h.ttl)}
	if it == nil {
		if loser = s.index.byKey[string(key)]; loser != nil {
			if loser.revision > h.revision {
				return nil, nil, true
			}
			s.apply(&change{op: Deleted, item: loser}, h)
		}
		c.op, c.item = Created, newItem(string(key), id)
	}
	s.revision, s.nextID = max(s.revision, h.revision), max(s.nextID, id+2)
	s.apply(&c, h)
	return c.item, loser, true
}

func (s *Store) errMalformed(id uint64) error {
	return fmt.Errorf("journal record %d is not one of a %v: %w", id, format.TTL, &segment.CorruptError{File: s.journal.Log().Dir})
}

// Restore builds a store in dir from what [Store.List] gave, with the same deadlines and revisions.
// Its own revisions go on above revision, which is the old store's [Stats.Revision]. A dir that holds
// records is fs.ErrExist. After another error it holds some of the new ones, and should be removed.
func Restore(dir string, storage segment.Options, revision uint64, records iter.Seq2[Record, error]) (err error) {
	j, err := journal.Open(dir, journal.Config{Storage: storage, Kind: format.TTL})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.Close()) }() // It syncs all at once.
	if j.Len() > 0 {
		return fmt.Errorf("restore into %q: %w", dir, fs.ErrExist)
	}
	put := func(id uint64, data []byte) error {
		_, err := j.Submit([]journal.Op{{Kind: journal.Put, ID: id, Data: data}}, false)
		return err
	}
	seen := map[string]bool{}
	var buf []byte
	for r, err := range records {
		if err != nil {
			return err
		}
		h, err := r.header()
		if err != nil {
			return err
		}
		if seen[r.Key] {
			return fmt.Errorf("%w: key %q comes twice", ErrInvalid, r.Key)
		}
		buf = h.appendTo(buf[:0], r.Key, r.Value)
		if err := put(firstID+2*uint64(len(seen)), buf); err != nil {
			return err
		}
		seen[r.Key], revision = true, max(revision, r.Revision)
	}
	if revision > maxCount/2 {
		return fmt.Errorf("%w: revision %d is too high to count on from", ErrInvalid, revision)
	}
	return put(counterID, counter{revision: revision, ceiling: revision}.appendTo(nil))
}

// header refuses a Record that no store can have given.
func (r *Record) header() (valueHeader, error) {
	h := valueHeader{revision: r.Revision, created: r.Created, ttl: r.TTL, container: r.Container}
	if r.TTL != 0 {
		h.deadline = r.Deadline.UnixNano()
	}
	w := Write{Key: r.Key, Value: r.Value, TTL: r.TTL}
	switch err := cmp.Or(w.validate(), checkSize([]Write{w})); {
	case err != nil:
		return h, err
	case r.TTL == 0 && !r.Deadline.IsZero(), r.TTL != 0 && !time.Unix(0, h.deadline).Equal(r.Deadline):
		return h, fmt.Errorf("%w: key %q: deadline %v does not go with ttl %v", ErrInvalid, r.Key, r.Deadline, r.TTL)
	case r.TTL != 0 && r.Container:
		return h, fmt.Errorf("%w: key %q: a container has no ttl", ErrInvalid, r.Key)
	case !h.valid():
		return h, fmt.Errorf("%w: key %q cannot be created at revision %d and written at %d", ErrInvalid, r.Key, r.Created, r.Revision)
	}
	return h, nil
}
