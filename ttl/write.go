package ttl

import (
	"context"
	"fmt"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// Set creates the key or replaces its value, and starts its ttl. A ttl of 0 is for good.
func (s *Store) Set(key string, value []byte, ttl time.Duration) error {
	_, err := s.put(Write{Key: key, Value: value, TTL: ttl})
	return err
}

// Create is Set for a key that is absent, or else returns [ErrConflict].
func (s *Store) Create(key string, value []byte, ttl time.Duration) (revision uint64, err error) {
	return s.put(Write{Key: key, Value: value, TTL: ttl}, Cond{Key: key, Is: Absent})
}

// CompareAndSet is Set for a key whose [Entry.Revision] is still old, or else returns [ErrConflict].
// The revision of an absent key is 0.
func (s *Store) CompareAndSet(key string, value []byte, ttl time.Duration, old uint64) (revision uint64, err error) {
	return s.put(Write{Key: key, Value: value, TTL: ttl}, Cond{Key: key, Is: WrittenAt, Revision: old})
}

func (s *Store) put(w Write, conds ...Cond) (uint64, error) {
	if err := w.validate(); err != nil {
		return 0, err
	}
	return s.transact(conds, []Write{w})
}

// Apply implements [Backend]. Once the writes are made, it waits for their flush whatever ctx says.
func (s *Store) Apply(ctx context.Context, txn Txn) (revision uint64, err error) {
	if err := txn.Validate(); err != nil {
		return 0, err
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return s.transact(txn.If, txn.Then)
}

func (s *Store) transact(conds []Cond, writes []Write) (revision uint64, err error) {
	if err := checkSize(writes); err != nil {
		return 0, err
	}
	err = s.update(func(now moment) error {
		for _, c := range conds {
			if err := s.test(c, now); err != nil {
				return err
			}
		}
		if err := s.plan(writes, now); err != nil {
			return err
		}
		err := s.commit(now)
		revision = s.revision
		return err
	})
	if err != nil {
		return 0, err
	}
	return revision, nil
}

func checkSize(writes []Write) error {
	var size int64
	for i := range writes {
		w := &writes[i]
		if len(w.Key) > MaxKeyBytes {
			return fmt.Errorf("%w: a key of %d bytes, and the longest is %d", segment.ErrTooLarge, len(w.Key), MaxKeyBytes)
		}
		size += valueHeaderSize + int64(len(w.Key)) + int64(len(w.Value))
	}
	if size > engine.MaxBytes {
		return fmt.Errorf("%w: %d bytes with keys and headers, and one write takes at most 1 GiB", segment.ErrTooLarge, size)
	}
	return nil
}

// test returns ErrConflict unless c holds.
func (s *Store) test(c Cond, now moment) error {
	it, err := s.find(c.Key, now)
	if err != nil {
		return err
	}
	var written, created uint64
	if it != nil {
		written, created = it.revision, it.created
	}
	switch {
	case c.Is == Absent && written == 0,
		c.Is == Present && written != 0,
		c.Is == WrittenAt && written == c.Revision,
		c.Is == CreatedAt && created == c.Revision:
		return nil
	}
	return fmt.Errorf("key %q: %w", c.Key, ErrConflict)
}

// plan makes the writes the draft's changes.
func (s *Store) plan(writes []Write, now moment) error {
	if err := s.expireInTheWay(writes, now); err != nil {
		return err
	}
	for i := range writes {
		w := &writes[i]
		it := s.index.byKey[w.Key]
		c := change{op: Changed, item: it, value: w.Value, ttl: w.TTL, deadline: now.after(w.TTL), container: w.Do == PutContainer}
		switch {
		case w.Do == Remove && it == nil:
			continue
		case w.Do == Remove:
			c = change{op: Deleted, item: it}
		case w.Do == Replace && it == nil:
			s.draft.reset()
			return fmt.Errorf("key %q is absent: %w", w.Key, ErrConflict)
		case w.Do == Replace:
			c.ttl, c.deadline, c.container = it.ttl, it.deadline, it.container
		case it == nil:
			c.op, c.item = Created, newItem(w.Key, s.nextID)
			s.nextID += 2
		}
		s.draft.changes = append(s.draft.changes, c)
	}
	return nil
}

// expireInTheWay expires what is due among the writes' keys and above them: a new key must not keep
// a container whose time is up. An expiry is a write of its own, so this comes before any planning.
func (s *Store) expireInTheWay(writes []Write, now moment) (err error) {
	for i := 0; i < len(writes) && err == nil && s.schedule.next() <= now.instant; i++ {
		_, err = s.find(writes[i].Key, now)
		for key := range ancestors(writes[i].Key) {
			if err == nil {
				_, err = s.find(key, now)
			}
		}
	}
	return err
}

// Delete removes the key, and no key beneath it. It returns segment.ErrNotFound if there is none.
func (s *Store) Delete(key string) error {
	return s.updateItem(key, func(it *item, now moment) error {
		s.draft.changes = append(s.draft.changes, change{op: Deleted, item: it})
		return s.commit(now)
	})
}

// Touch starts the key's ttl again, or returns segment.ErrNotFound. It does not write the value,
// takes no revision and fires no watch. A key without a ttl is left alone.
func (s *Store) Touch(key string) error {
	return s.updateItem(key, func(it *item, now moment) error {
		if it.ttl == 0 {
			return nil
		}
		defer s.draft.reset()
		deadline := now.after(it.ttl)
		s.draft.add(journal.Put, it.id+1, touch{it.revision, now.toWall(deadline)}.appendTo(s.draft.buf))
		if err := s.submit(s.draft.ops, false); err != nil {
			return err
		}
		it.touched, it.ticket = true, s.ticket
		s.schedule.setDeadline(it, deadline)
		s.stats.Touches++
		s.arm()
		return nil
	})
}

// Renew implements [Backend], as Touch.
func (s *Store) Renew(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.Touch(key)
}

// HasContainers implements [Backend], and returns true.
func (s *Store) HasContainers() bool { return true }

func (s *Store) updateItem(key string, write func(*item, moment) error) error {
	return s.update(func(now moment) error {
		it, err := s.find(key, now)
		switch {
		case err != nil:
			return err
		case it == nil:
			return noKeyError(key)
		}
		return write(it, now)
	})
}
