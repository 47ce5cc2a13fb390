package ttl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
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
	var id uint64
	err = s.readItem(key, func(it *item) (err error) {
		if id = it.id; s.follower != nil {
			value, _, err = s.fetch(it)
		}
		return err
	})
	if err != nil || s.follower != nil {
		return value, err
	}
	// A writer copies without the lock. An id is never given to another key while the store is open,
	// so if a write has come in between, what it left is as good an answer.
	ok := true
	err = s.journal.View(id, func(r journal.Record) {
		_, _, value, ok = parseValue(r.Data)
		value = bytes.Clone(value)
	})
	switch {
	case errors.Is(err, segment.ErrNotFound):
		return nil, noKeyError(key)
	case err != nil:
		return nil, err
	case !ok:
		return nil, s.errMalformed(id)
	}
	return value, nil
}

// Lookup is Get with the key's revisions and deadline.
func (s *Store) Lookup(key string) (r Record, err error) {
	err = s.readItem(key, func(it *item) (err error) {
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
	err = s.readItem(key, func(it *item) error {
		if left = 0; it.ttl != 0 {
			left = max(it.deadline-s.clock.now().instant, 1) // A follower can show a key that awaits a Grace.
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

// pageRecords and pageBytes bound what a listing copies while it holds the lock.
const pageRecords, pageBytes = 256, 1 << 20

func (s *Store) listPage(prefix, start string) (page []Record, err error) {
	err = s.read(func(now moment) error {
		items, err := s.first(pageRecords, prefix, start, now)
		page = make([]Record, 0, len(items))
		for size := 0; err == nil && len(page) < len(items) && size < pageBytes; {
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
	err = s.read(func(now moment) (err error) {
		names = nil
		for start, deeper := prefix, true; deeper && err == nil; {
			deeper = false
			err = s.scan(prefix, start, now, func(it *item) bool {
				var name string
				if name, _, deeper = strings.Cut(it.key[len(prefix):], "/"); deeper {
					start = prefix + name + string('/'+1) // past all that lies beneath it
				}
				if name != "" {
					names = append(names, name)
				}
				s.need(it.ticket)
				return !deeper
			})
		}
		return err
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
	snapshot, err := s.snapshot(ctx, q, func() { w = s.watch(q) })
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
	// A large answer is listed first, so that only what changes meanwhile is copied under the lock.
	var listed []Entry
	limit := pageRecords
	look := func(now moment) error {
		items, err := s.match(q, limit, now)
		if err != nil {
			return err
		} else if len(items) == limit {
			return errLarge
		}
		snapshot.Revision = s.revision
		if snapshot.Entries, err = s.entries(items, listed); err == nil {
			s.need(s.ticket)
			taken()
		}
		return err
	}
	if err = s.read(look); errors.Is(err, errLarge) {
		for r, err := range s.List(q.Key) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return Snapshot{}, err
			}
			listed = append(listed, r.Entry)
		}
		limit = math.MaxInt
		err = s.read(look)
	}
	if err != nil {
		return Snapshot{}, err
	}
	slices.SortFunc(snapshot.Entries, func(a, b Entry) int {
		if a.Created == b.Created {
			return strings.Compare(a.Key, b.Key)
		}
		return cmp.Compare(a.Created, b.Created)
	})
	return snapshot, nil
}

var errLarge = errors.New("too many to copy under the lock")

// entries returns those of items, with the values in listed where they are current. Both go by key.
func (s *Store) entries(items []*item, listed []Entry) (entries []Entry, err error) {
	entries = make([]Entry, len(items))
	for i, it := range items {
		for len(listed) > 0 && listed[0].Key < it.key {
			listed = listed[1:]
		}
		if entries[i] = it.entry(); len(listed) > 0 && listed[0].Key == it.key && listed[0].Revision == it.revision {
			entries[i].Value, listed = listed[0].Value, listed[1:]
		} else if entries[i].Value, _, err = s.fetch(it); err != nil {
			return nil, err
		}
	}
	return entries, nil
}
