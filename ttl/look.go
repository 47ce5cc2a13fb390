package ttl

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// A reading is the read that holds Store.mu.
type reading struct {
	ticket  uint64 // the last write that its answer rests on
	patient bool   // it may let go of the lock for a flush, and start again
}

// These make a read start again: at once, and when the keys that are due have been dealt with.
var (
	errAgain   = errors.New("read again")
	errOverdue = errors.New("a key is overdue")
)

func (s *Store) need(ticket uint64) { s.reading.ticket = max(s.reading.ticket, ticket) }

// read runs look under the lock, as often as it asks, and returns once its answer is durable.
// Each run is as of the time of the first, or keys that keep falling due would keep it running.
func (s *Store) read(look func(now moment) error) error {
	var now moment
	for patient := true; ; patient = false {
		s.mu.Lock()
		s.reading = reading{patient: patient}
		err := s.catchUp()
		if err == nil {
			if patient {
				now = s.clock.now()
			}
			err = look(now)
		}
		ticket := s.reading.ticket
		s.mu.Unlock()
		switch err = cmp.Or(s.await(ticket), err); {
		case errors.Is(err, errAgain):
		case !errors.Is(err, errOverdue):
			return err
		case s.follower != nil:
			s.follower.pause()
		default:
			if err := s.expireInTurns(now); err != nil {
				return err
			}
		}
	}
}

func (s *Store) readItem(key string, look func(*item) error) error {
	return s.read(func(now moment) error {
		it, err := s.find(key, now)
		switch {
		case err != nil:
			return err
		case it == nil:
			s.need(s.removal)
			return noKeyError(key)
		}
		s.need(it.ticket)
		return look(it)
	})
}

// match returns up to limit items under a query's key or prefix, by key.
func (s *Store) match(q Query, limit int, now moment) ([]*item, error) {
	if q.Prefix {
		return s.first(limit, q.Key, q.Key, now)
	}
	it, err := s.find(q.Key, now)
	if it == nil {
		return nil, err
	}
	return []*item{it}, nil
}

// first returns what scan shows, up to a limit.
func (s *Store) first(limit int, prefix, start string, now moment) (items []*item, err error) {
	err = s.scan(prefix, start, now, func(it *item) bool {
		items = append(items, it)
		return len(items) < limit
	})
	return items, err
}

// scan shows visit the items whose keys begin with prefix, from start on, until it returns false.
func (s *Store) scan(prefix, start string, now moment, visit func(*item) bool) (err error) {
	s.need(s.removal)
	for it := range s.index.from(prefix, start) {
		hidden := false
		if s.follower != nil {
			hidden, err = s.follower.hides(it, now)
		} else if s.overdue(it, now) {
			err = errOverdue
		}
		if err != nil || !hidden && !visit(it) {
			break
		}
	}
	return err
}

func (it *item) entry() Entry { return Entry{Key: it.key, Revision: it.revision, Created: it.created} }

func (s *Store) record(it *item) (Record, error) {
	r := Record{Entry: it.entry(), TTL: it.ttl, Container: it.container}
	value, deadline, err := s.fetch(it)
	if err == nil && it.touched {
		err = s.view(it, it.id+1, func(data []byte) bool {
			t, ok := parseTouch(data)
			if t.revision == it.revision {
				deadline = t.deadline
			}
			return ok
		})
	}
	if r.Value = value; it.ttl != 0 {
		r.Deadline = time.Unix(0, deadline)
	}
	return r, err
}

// fetch returns a copy of an item's value, and the deadline that was written with it.
func (s *Store) fetch(it *item) (value []byte, deadline int64, err error) {
	err = s.view(it, it.id, func(data []byte) bool {
		h, _, stored, ok := parseValue(data)
		value, deadline = bytes.Clone(stored), h.deadline
		return ok
	})
	return value, deadline, err
}

// view shows one of an item's records to parse.
func (s *Store) view(it *item, id uint64, parse func(data []byte) bool) error {
	// The journal shows a write once it is durable. A reader first waits for that without the lock,
	// and then with it, or a key that is written all the time could never be read.
	if s.reading.patient && s.opts.Storage.Sync == segment.SyncAlways && it.ticket > s.durable.Load() {
		s.need(s.ticket)
		return errAgain
	}
	if err := s.await(it.ticket); err != nil {
		return err
	}
	heard, ok := s.follower.count(), true
	err := s.journal.View(id, func(r journal.Record) { ok = parse(r.Data) })
	switch {
	case s.follower.count() != heard:
		return errAgain
	case err == nil && !ok:
		return s.errMalformed(id)
	}
	return err
}
