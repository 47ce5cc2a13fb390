package lease

// A shared queue keeps two kinds of key in its backend:
//
//	/shale/lease/NAME/MEMBER     one for each Queue, with the TTL: the slots that it allows each pool
//	/shale/lease/NAME/MEMBER/N   a ticket for each of its queries, waiting or running
//
// Tickets stand in the order of the revisions that wrote them. They count for as long as their member's
// key is there, so one renewal keeps them all, and whoever sees that key go removes them.
//
// Each Queue follows all the keys, and admits a query of its own once fewer tickets stand before it than
// the pool has slots. That needs no request, and is safe however far behind the Queue is: when it has
// seen a ticket's revision it has seen all that were written before, and can only have missed removals.

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/shale/shale/ttl"
)

// shared is the part of a Queue that deals with the backend. The queue's lock guards it.
type shared struct {
	q       *Queue
	backend ttl.Backend
	prefix  string
	ttl     time.Duration

	cancel  context.CancelFunc // ends the goroutines
	running sync.WaitGroup
	trouble error // the failure of the latest call to the backend

	// This queue's membership: see member.go.
	self      string // the id under which it is, or is about to be, a member
	joined    uint64 // the revision of that; 0 while it is no member
	safeUntil time.Duration
	lapse     *time.Timer
	expelled  signal

	// What it knows of the keys: see follow.go and ticket.go.
	revision uint64
	others   map[string]*member
	mine     map[string]*ticket // by key
	lines    map[*pool]*line
	unlike   int // tickets in the lines whose terms are not their pool's

	// Its dozing: see doze.go.
	rouse     func() // ends the latest doze
	heard     int    // events since then
	overslept bool   // that one saw no landmark go, so the next must wait until there is much news

	// What it has yet to write: see write.go.
	issued    uint64
	unwritten []*ticket
	garbage   map[string]chan<- error // keys to remove, and who waits for that, if anyone
	announce  bool                    // the slots have changed
	work      signal
}

// A signal wakes a goroutine, now or when it next waits.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// share makes q a member of the queue in its backend.
func (q *Queue) share() error {
	ctx, cancel := context.WithCancel(context.Background())
	s := &shared{
		q:        q,
		backend:  q.opts.Backend,
		prefix:   "/shale/lease/" + url.PathEscape(q.opts.Name) + "/",
		ttl:      q.opts.TTL,
		cancel:   cancel,
		rouse:    func() {},
		expelled: make(signal, 1),
		mine:     map[string]*ticket{},
		garbage:  map[string]chan<- error{},
		work:     make(signal, 1),
	}
	q.shared = s
	s.rebuild()
	stream, err := s.observe(ctx)
	if err == nil {
		if err = s.join(ctx); err != nil {
			err = errors.Join(err, stream.Close())
		}
	}
	if err != nil {
		cancel()
		return err
	}
	s.running.Go(func() { s.follow(ctx, stream) })
	s.running.Go(func() { s.renew(ctx) })
	s.running.Go(func() { s.write(ctx) })
	return nil
}

// bounded limits one call to the backend, so that one that hangs is made again.
func (s *shared) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(max(s.ttl, 2*time.Second), 10*time.Second))
}

func (s *shared) apply(ctx context.Context, writes ...ttl.Write) (revision uint64, err error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	return s.backend.Apply(ctx, ttl.Txn{Then: writes})
}

// report notes how a call to the backend ended, and whether its goroutine should go on.
// After a failure it pauses first. It takes the lock.
func (s *shared) report(ctx context.Context, err error) (goOn bool) {
	s.q.mu.Lock()
	if s.q.err != nil {
		s.q.mu.Unlock()
		return false
	}
	isNews := s.trouble == nil
	s.trouble = err
	if ttl.IsLasting(err) {
		s.q.stop(fmt.Errorf("the backend of queue %q: %w", s.q.opts.Name, err))
	}
	s.q.mu.Unlock()
	if err == nil {
		return true
	}
	if isNews {
		s.q.opts.Logger.Warn("lease: the backend failed", "queue", s.q.opts.Name, "err", err)
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(min(s.ttl/20, 250*time.Millisecond)):
		return true
	}
}

// outage returns an error if the backend is out of reach.
func (s *shared) outage() error {
	switch {
	case s.trouble != nil:
		return unavailable(s.trouble)
	case !s.isSafe():
		return ErrUnavailable
	}
	return nil
}

// unavailable names the cause without wrapping it: a deadline in there is not the caller's.
func unavailable(cause error) error {
	return fmt.Errorf("%w: %s", ErrUnavailable, cause.Error())
}

// halt ends the goroutines, and so the renewals.
func (s *shared) halt() {
	s.cancel()
	s.setSafeUntil(0)
}

// leave removes what a halted queue has in the backend, but for the leases that are still held.
func (s *shared) leave() error {
	s.running.Wait()
	s.q.mu.Lock()
	if s.others != nil {
		s.others = nil // there will be no more news of them
		s.rebuild()
	}
	s.q.mu.Unlock()
	return s.sweep()
}
