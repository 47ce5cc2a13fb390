package ttl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// A Record is all that a Store holds of a key.
type Record struct {
	Entry
	TTL       time.Duration // 0 is for good
	Deadline  time.Time     // by the wall clock, as it is stored; zero without a TTL
	Container bool
}

// Get returns the key's value. From its deadline on, a key is segment.ErrNotFound.
func (s *Store) Get(key string) (value []byte, err error) {
	err = s.readItem(key, func(it *item, _ moment) (err error) {
		value, _, err = s.fetch(it)
		return err
	})
	if err != nil {
		return nil, err
	}
	return value, nil
}

// Lookup is Get with the key's revisions and deadline.
func (s *Store) Lookup(key string) (r Record, err error) {
	err = s.readItem(key, func(it *item, _ moment) (err error) {
		r, err = s.record(it)
		return err
	})
	if err != nil {
		return Record{}, err
	}
	return r, nil
}

// TimeLeft returns the time until the key expires, or 0 if it has no ttl.
func (s *Store) TimeLeft(key string) (left time.Duration, err error) {
	err = s.readItem(key, func(it *item, now moment) error {
		if left = 0; it.ttl != 0 {
			left = it.deadline - now.instant
		}
		return nil
	})
	return left, err
}

// List yields the records whose keys begin with prefix, by ascending key. It takes little memory,
// and holds up no writer for long: a change made meanwhile may or may not show. [Store.Read] gives
// one moment. An error ends the listing.
func (s *Store) List(prefix string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for start := prefix; ; {
			page, err := s.listPage(prefix, start)
			if err != nil {
				yield(Record{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			start = page[len(page)-1].Key + "\x00"
			for _, r := range page {
				if !yield(r, nil) {
					return
				}
			}
		}
	}
}

func (s *Store) listPage(prefix, start string) (page []Record, err error) {
	const maxRecords, maxBytes = 256, 1 << 20
	err = s.read(func(now moment) error {
		items, err := s.scan(prefix, start, maxRecords, now)
		page = nil
		for size := 0; err == nil && len(page) < len(items) && size < maxBytes; {
			var r Record
			r, err = s.record(items[len(page)])
			page, size = append(page, r), size+len(r.Value)
		}
		return err
	})
	return page, err
}

// Children returns, sorted, each name for which the key path/name is present or has a key beneath
// it. The path is "/" or looks like "/a/b", and need not be a key itself.
func (s *Store) Children(path string) (names []string, err error) {
	prefix := path
	if path != "/" {
		if err := checkPath(path); err != nil {
			return nil, err
		}
		prefix += "/"
	}
	err = s.read(func(now moment) error {
		names = nil
		for start := prefix; ; {
			items, err := s.scan(prefix, start, 1, now)
			if err != nil || len(items) == 0 {
				return err
			}
			name, _, deeper := strings.Cut(items[0].key[len(prefix):], "/")
			if start = items[0].key + "\x00"; deeper {
				start = prefix + name + string('/'+1)
			}
			if name != "" {
				names = append(names, name)
			}
			s.need(items[0].ticket)
		}
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Read implements [Backend].
func (s *Store) Read(ctx context.Context, q Query) (Snapshot, error) {
	return s.snapshot(ctx, q, func() {})
}

// Observe implements [Backend]: it lists and watches without a gap. The Stream is a [*Watcher].
func (s *Store) Observe(ctx context.Context, q Query) (Snapshot, Stream, error) {
	var w *Watcher
	snapshot, err := s.snapshot(ctx, q, func() {
		w = &Watcher{store: s, query: q}
		s.enlist(w)
	})
	if err != nil {
		if w != nil {
			w.abort(err)
		}
		return Snapshot{}, nil, err
	}
	return snapshot, w, nil
}

// snapshot answers q, and calls taken at the same revision.
func (s *Store) snapshot(ctx context.Context, q Query, taken func()) (snapshot Snapshot, err error) {
	if err := cmp.Or(q.Validate(), ctx.Err()); err != nil {
		return Snapshot{}, err
	}
	err = s.read(func(now moment) error {
		items, err := s.match(q, now)
		if err != nil {
			return err
		}
		if q.CreatedBefore != 0 {
			items = slices.DeleteFunc(items, func(it *item) bool { return it.created >= q.CreatedBefore })
		}
		slices.SortStableFunc(items, func(a, b *item) int { return cmp.Compare(a.created, b.created) })
		if q.Last != 0 {
			items = items[max(0, len(items)-q.Last):]
		}
		snapshot = Snapshot{Revision: s.revision, Entries: make([]Entry, len(items))}
		for i, it := range items {
			snapshot.Entries[i] = it.entry()
			if snapshot.Entries[i].Value, _, err = s.fetch(it); err != nil {
				return err
			}
		}
		s.need(s.ticket)
		taken()
		return nil
	})
	if err != nil {
		return Snapshot{}, err
	}
	return snapshot, nil
}

// A reading is the read that holds Store.mu.
type reading struct {
	ticket  uint64 // the last write that its answer rests on
	patient bool   // it may let go of the lock for a flush, and start again
}

// errAgain makes a read start again.
var errAgain = errors.New("read again")

func (s *Store) need(ticket uint64) { s.reading.ticket = max(s.reading.ticket, ticket) }

// read runs look under the lock, again after errAgain, and returns once its answer is durable.
func (s *Store) read(look func(now moment) error) error {
	for patient := true; ; patient = false {
		s.mu.Lock()
		s.reading = reading{patient: patient}
		err := s.catchUp()
		if err == nil {
			err = look(s.clock.now())
		}
		ticket := s.reading.ticket
		s.mu.Unlock()
		if err = cmp.Or(s.await(ticket), err); !errors.Is(err, errAgain) {
			return err
		}
	}
}

func (s *Store) readItem(key string, look func(*item, moment) error) error {
	return s.read(func(now moment) error {
		it, err := s.find(key, now)
		if it == nil {
			s.need(s.removal)
			return cmp.Or(err, errNoKey(key))
		}
		s.need(it.ticket)
		return look(it, now)
	})
}

// match returns the items under a query's key or prefix, by key.
func (s *Store) match(q Query, now moment) ([]*item, error) {
	if q.Prefix {
		return s.scan(q.Key, q.Key, len(s.index.byKey), now)
	}
	it, err := s.find(q.Key, now)
	if it == nil {
		return nil, err
	}
	return []*item{it}, nil
}

// scan returns up to limit items whose keys begin with prefix, from start on.
func (s *Store) scan(prefix, start string, limit int, now moment) ([]*item, error) {
	var items []*item
	for it := range s.index.from(prefix, start) {
		if !s.overdue(it, now) {
			if items = append(items, it); len(items) == limit {
				break
			}
		} else if s.follower == nil {
			if err := s.expireAll(now); err != nil {
				return nil, err
			}
			return s.scan(prefix, start, limit, now)
		}
	}
	s.need(s.removal)
	return items, nil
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
