package ttl

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/shale/shale/segment"
)

// A reaper writes the expiries that no call has needed to. It is under Store.mu.
type reaper struct {
	timer   *time.Timer
	at      instant // what the timer is set for
	running bool
	failing bool // the last run failed, and said so
	done    sync.WaitGroup
}

const (
	// reapBatch bounds the work that is done under the lock in one piece.
	reapBatch = 512
	// reapRetry is the pause after an expiry could not be written.
	reapRetry = time.Second
)

// arm sets the timer for the schedule's first appointment.
func (s *Store) arm() {
	r, next := &s.reaper, s.schedule.next()
	if next == r.at || r.running || s.follower != nil {
		return
	}
	r.at = next
	switch {
	case next == never:
		r.timer.Stop()
	case r.timer == nil:
		r.timer = time.AfterFunc(next-s.clock.now().instant, s.reap)
	default:
		r.timer.Reset(next - s.clock.now().instant)
	}
}

// reap expires what is due, and leaves a true deadline at the head of the schedule, so that a store
// that falls idle does not wake for those that touches have moved.
func (s *Store) reap() {
	r := &s.reaper
	s.mu.Lock()
	if s.closed || r.running {
		s.mu.Unlock()
		return
	}
	r.running, r.at = true, never
	r.done.Add(1)
	defer r.done.Done()
	var err error
	for more := true; more && err == nil; {
		more, err = s.expireBatch(s.clock.now(), never)
		s.mu.Unlock() // Callers get their turn.
		s.mu.Lock()
	}
	r.running = false
	if err == nil {
		s.arm()
	} else if !s.closed && !errors.Is(err, segment.ErrFailed) {
		r.at = s.schedule.next()
		r.timer.Reset(reapRetry)
	}
	news, ticket := err != nil && !r.failing, s.ticket
	r.failing = err != nil
	s.mu.Unlock()
	if log := s.journal.Log(); news {
		log.Options().Logger.Warn("shale: expiries cannot be written", "dir", log.Dir, "cause", err)
	}
	if err = cmp.Or(s.await(ticket), err); errors.Is(err, segment.ErrFailed) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.feeds.finish(err) // They would wait for ever.
	}
}

// expireBatch keeps some of the appointments up to horizon: it expires the items that are due, and
// postpones those that were touched. It reports whether there may be more.
func (s *Store) expireBatch(now moment, horizon instant) (more bool, err error) {
	var due []appointment
	more = true
	for n := 0; n < reapBatch && more; n++ {
		switch at := s.schedule.next(); {
		case at == never || at > horizon:
			more = false
		case s.schedule[0].item.deadline <= now.instant:
			it := s.schedule[0].item
			due = append(due, appointment{it.deadline, it})
			s.schedule.setDeadline(it, never)
			s.draft.changes = append(s.draft.changes, change{op: Expired, item: it})
		case s.schedule[0].item.deadline > at:
			s.schedule.postpone()
		default:
			more = false
		}
	}
	if err = s.commit(now); err != nil {
		for _, a := range due {
			s.schedule.setDeadline(a.item, a.at)
		}
	}
	return more, err
}

// expireAll expires all that is due.
func (s *Store) expireAll(now moment) (err error) {
	for err == nil && s.schedule.next() <= now.instant {
		_, err = s.expireBatch(now, now.instant)
	}
	return err
}

// expireInTurns is expireAll for a caller without the lock. Others get it between two batches.
func (s *Store) expireInTurns(now moment) (err error) {
	for more := true; more && err == nil; {
		err = s.update(func(moment) (err error) {
			more, err = s.expireBatch(now, now.instant)
			return err
		})
	}
	return err
}

// overdue reports whether an item should have expired, by its own deadline or with its children.
func (s *Store) overdue(it *item, now moment) bool {
	if !it.container {
		return it.deadline <= now.instant
	}
	// A container beneath it counts by what lies beneath that, which is met here as well.
	return s.schedule.next() <= now.instant && s.index.emptied(it.key, func(child *item) bool {
		return child.deadline <= now.instant || child.container && s.index.emptied(child.key, func(*item) bool { return true })
	})
}

// find returns the key's item, or nil. If the reaper is late for it, find writes the expiry, so
// that no restart or step of the clock brings back a key that a caller has found gone.
func (s *Store) find(key string, now moment) (*item, error) {
	it := s.index.byKey[key]
	switch {
	case it == nil:
		return nil, nil
	case s.follower != nil:
		if hidden, err := s.follower.hides(it, now); hidden || err != nil {
			return nil, err
		}
		return it, nil
	case !s.overdue(it, now):
		return it, nil
	case it.container:
		return nil, s.expireAll(now)
	}
	s.draft.changes = append(s.draft.changes, change{op: Expired, item: it})
	return nil, s.commit(now)
}
