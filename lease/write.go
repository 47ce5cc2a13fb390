package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// maxBatch bounds the writes of one transaction; etcd takes 128 by default. It is also the step
// between the fencing numbers of two revisions, so all members must agree on it.
const maxBatch = 64

// A batch is one transaction. All that is asked for while one is under way shares the next.
type batch struct {
	writes    []ttl.Write
	removed   map[string]chan<- error
	tickets   []*ticket
	announces bool
}

// discard has a key removed.
func (s *shared) discard(key string) {
	if _, ok := s.garbage[key]; !ok {
		s.garbage[key] = nil
		s.work.raise()
	}
}

// release gives up a lease's ticket, and returns what waits, without the lock, until the backend knows.
func (s *shared) release(t *ticket) (wait func() error) {
	wasVoid := t.withdrawn
	s.withdraw(t)
	s.q.admit()
	switch {
	case wasVoid:
		return func() error { return nil }
	case s.q.err != nil:
		return s.leave
	}
	done := make(chan error, 1)
	s.garbage[t.key] = done
	return func() error { return <-done }
}

// write sends the backend one batch after another, which keeps the tickets in the order of arrival.
func (s *shared) write(ctx context.Context) {
	defer func() {
		s.q.mu.Lock()
		defer s.q.mu.Unlock()
		s.answerReleases(s.trouble)
	}()
	failed := false
	for {
		s.q.mu.Lock()
		b := s.gather(failed)
		s.q.mu.Unlock()
		if len(b.writes) == 0 {
			select {
			case <-ctx.Done():
				return
			case <-s.work:
				continue
			}
		}
		// A write is seen to its end even by a queue that closes: else it might land behind the last sweep.
		revision, err := s.apply(context.WithoutCancel(ctx), b.writes...)
		s.q.mu.Lock()
		if failed = err != nil; failed {
			s.retry(b, err)
		} else {
			s.settle(b, revision)
		}
		s.q.mu.Unlock()
		if !s.report(ctx, err) {
			return
		}
	}
}

// gather takes the next batch. After a failure the removals go alone, as a full backend still takes those.
func (s *shared) gather(afterFailure bool) batch {
	b := batch{removed: map[string]chan<- error{}}
	for key, done := range s.garbage {
		if len(b.writes) == maxBatch {
			return b
		}
		b.writes = append(b.writes, ttl.Write{Do: ttl.Remove, Key: key})
		b.removed[key] = done
		delete(s.garbage, key)
	}
	if s.joined == 0 || afterFailure && len(b.writes) > 0 {
		return b
	}
	if s.announce && len(b.writes) < maxBatch {
		b.writes = append(b.writes, ttl.Write{Do: ttl.Replace, Key: s.prefix + s.self, Value: s.profile()})
		b.announces, s.announce = true, false
	}
	for len(s.unwritten) > 0 && len(b.writes) < maxBatch {
		t := s.unwritten[0]
		s.unwritten[0], s.unwritten = nil, s.unwritten[1:]
		if t.withdrawn {
			continue
		}
		s.issued++
		t.key, t.Place = s.prefix+s.self+"/"+strconv.FormatUint(s.issued, 10), uint64(len(b.tickets))
		s.mine[t.key] = t
		b.writes = append(b.writes, ttl.Write{Key: t.key, Value: encode(t.request)})
		b.tickets = append(b.tickets, t)
	}
	return b
}

// settle acts on a batch that was written.
func (s *shared) settle(b batch, revision uint64) {
	for _, done := range b.removed {
		if done != nil {
			done <- nil
		}
	}
	for _, t := range b.tickets {
		if !t.withdrawn {
			t.setRevision(revision)
			s.enterLine(t)
		}
	}
	s.q.admit()
}

// retry acts on a batch that may or may not have been written. Its tickets have no known place, so
// they are replaced.
func (s *shared) retry(b batch, err error) {
	for key, done := range b.removed {
		if s.garbage[key] == nil {
			s.garbage[key] = done
		}
	}
	s.answerReleases(err)
	s.announce = s.announce || b.announces
	for _, t := range b.tickets {
		switch {
		case t.withdrawn:
		case errors.Is(err, segment.ErrNoSpace):
			s.q.reject(t.query, fmt.Errorf("query %q: %w", t.ID, err))
		default:
			s.reissue(t.query)
		}
	}
}

// answerReleases ends the wait of every Release. The keys stay to be removed.
func (s *shared) answerReleases(cause error) {
	var err error
	if cause != nil {
		err = unavailable(cause)
	}
	for key, done := range s.garbage {
		if done != nil {
			done <- err
			s.garbage[key] = nil
		}
	}
}

// sweep does the removals that a halted queue still owes, and ends its membership once it holds no lease.
// It takes the lock.
func (s *shared) sweep() error {
	s.q.mu.Lock()
	keys := slices.Collect(maps.Keys(s.garbage))
	clear(s.garbage)
	if len(s.mine) == 0 {
		keys = slices.Insert(keys, 0, s.prefix+s.self)
	}
	s.q.mu.Unlock()
	for chunk := range slices.Chunk(keys, maxBatch) {
		var writes []ttl.Write
		for _, key := range chunk {
			writes = append(writes, ttl.Write{Do: ttl.Remove, Key: key})
		}
		if _, err := s.apply(context.Background(), writes...); errors.Is(err, segment.ErrClosed) {
			return nil // its user has closed the backend first, and so left the rest to the TTL
		} else if err != nil {
			return unavailable(err)
		}
	}
	return nil
}
