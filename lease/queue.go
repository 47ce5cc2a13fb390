// Package lease is admission control: a query waits in a [Queue] until its pool has a free slot, and
// runs under a [Lease] that names its share of the memory.
//
// A queue is local to its process, or shared among processes through a [ttl.Backend], or disabled.
// The calls are the same for all three.
package lease

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/shale/shale/segment"
)

// maxSpare bounds the finished queries that are kept for reuse.
const maxSpare = 1024

// A Queue admits queries, first come first served within each pool. It is safe for concurrent use.
type Queue struct {
	// What each admission changes lies in one cache line, since that moves from core to core with the lock.
	mu       sync.Mutex
	used     int64  // the memory of this queue's leases
	serial   uint64 // the last that a query was given
	admitted uint64
	waiters  int
	spare    *query // the finished queries, linked by next
	spares   int
	outdated int // the leases from before the last change of the pools or the memory

	// These are under mu too.
	opts   Options // only Memory and Pools change
	pools  []*pool // by ascending minCost
	named  map[string]*pool
	budget int64 // the memory that may be handed out
	err    error // why nobody is admitted any more

	// All wait equally long, so one timer, set for the oldest, serves them all.
	timer    *time.Timer
	timerSet bool

	timedOut, refused uint64

	shared  *shared   // nil unless there is a backend
	start   time.Time // the zero of the queue's clock
	closing func() error
}

// New returns a queue. With a [Options.Backend] it joins the shared queue there, and fails if it cannot.
func New(opts Options) (*Queue, error) {
	opts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	q := &Queue{opts: opts, start: time.Now()}
	q.closing = sync.OnceValue(q.close)
	q.arrange()
	if opts.Backend != nil && !opts.Disabled {
		if err := q.share(); err != nil {
			return nil, fmt.Errorf("joining queue %q: %w", opts.Name, err)
		}
	}
	return q, nil
}

func (q *Queue) now() time.Duration { return time.Since(q.start) }

// Enqueue waits until the query is admitted, and returns the lease that the caller must release. The id
// names the query in errors and in [Stats], and need not be unique. ctx bounds only the wait.
//
// After an error the query holds no slot. It is a [*TimeoutError], [ErrFull], ctx's error or
// segment.ErrClosed; from a shared queue also [ErrUnavailable], or the backend's refusal.
func (q *Queue) Enqueue(ctx context.Context, id string, cost float64) (*Lease, error) {
	// This is inlined, so a lease that stays in its caller is not allocated.
	return q.enqueue(ctx, id, cost, new(Lease))
}

func (q *Queue) enqueue(ctx context.Context, id string, cost float64, l *Lease) (*Lease, error) {
	if !(cost >= 0) {
		return nil, fmt.Errorf("query %q: cost %v is not 0 or more", id, cost)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	q.mu.Lock()
	p := q.route(cost)
	free := q.shared == nil && p.waiting.len == 0 && q.hasRoom(p)
	if q.err != nil || !free {
		if err := q.refusal(id, p); err != nil {
			q.mu.Unlock()
			return nil, err
		}
	}
	u := q.arrive(id, cost, p)
	if free {
		q.run(u)
		q.mu.Unlock()
	} else {
		q.line(u)
		q.mu.Unlock()
		if err := q.wait(ctx, u); err != nil {
			return nil, err
		}
	}
	l.queue, l.query, l.serial, l.terms, l.ticket = q, u, u.serial, u.terms, u.ticket
	return l, nil
}

// hasRoom reports whether this queue's own leases leave room for one more in p.
// The memory can be short only while leases from before a change are still running.
func (q *Queue) hasRoom(p *pool) bool {
	return p.running.len < p.terms.Slots && p.terms.Memory <= max(q.budget-q.used, 0) || q.opts.Disabled
}

// refusal returns why a query may not wait in p, if it may not.
func (q *Queue) refusal(id string, p *pool) error {
	if q.err != nil {
		return q.err
	}
	waiting := p.waiting.len
	if q.shared != nil {
		if len(id) > maxID {
			return fmt.Errorf("a query id of %d bytes is %w: a shared queue takes %d", len(id), segment.ErrTooLarge, maxID)
		}
		if q.opts.MaxWaiters > 0 {
			waiting -= q.shared.vacant(p) // those wait only for the backend's answer
		}
	}
	if q.opts.MaxWaiters > 0 && waiting >= q.opts.MaxWaiters {
		q.refused++
		return fmt.Errorf("query %q: %w in pool %q", id, ErrFull, p.terms.Pool)
	}
	return nil
}

func (q *Queue) arrive(id string, cost float64, p *pool) (u *query) {
	if u = q.spare; u != nil {
		q.spare, q.spares = u.next, q.spares-1
	} else {
		u = new(query)
	}
	u.id, u.cost, u.pool = id, cost, p
	return u
}

// run gives u a slot and its memory.
func (q *Queue) run(u *query) {
	u.terms = u.pool.terms
	u.pool.running.push(u)
	q.used += u.terms.Memory
	q.admitted++
	q.serial++
	u.serial = q.serial
}

// finish takes them back.
func (q *Queue) finish(u *query) {
	u.unlink()
	q.used -= u.terms.Memory
	if u.terms != u.pool.terms {
		q.outdated--
	}
	u.id, u.serial, u.terms, u.ticket = "", 0, nil, nil
	if q.spares < maxSpare {
		u.next, q.spare, q.spares = q.spare, u, q.spares+1
	}
}

// line puts u at the end of its pool's line.
func (q *Queue) line(u *query) {
	if u.answer == nil {
		u.answer = make(chan error, 1)
	}
	q.serial++
	u.serial, u.since = q.serial, q.now()
	u.pool.waiting.push(u)
	q.waiters++
	if !q.timerSet {
		q.setTimer(q.opts.Timeout)
	}
	if q.shared != nil {
		q.shared.issue(u)
	}
}

// wait returns u's answer. Each wait is answered once, under the lock, so a query that is admitted
// just as ctx ends gets its lease, and the slot is not lost between the two.
func (q *Queue) wait(ctx context.Context, u *query) error {
	done := ctx.Done()
	if done == nil {
		return <-u.answer
	}
	select {
	case err := <-u.answer:
		return err
	case <-done:
	}
	err := ctx.Err()
	q.mu.Lock()
	if u.in == &u.pool.waiting {
		q.reject(u, err)
		if q.shared != nil { // Its ticket may have stood in another's way.
			q.admit()
		}
	}
	q.mu.Unlock()
	return <-u.answer
}

// admit lets in everyone whose turn has come, and wakes nobody else.
func (q *Queue) admit() {
	for _, p := range q.pools {
		q.admitTo(p)
	}
}

func (q *Queue) admitTo(p *pool) {
	for u := p.waiting.head; u != nil && q.hasRoom(p); u = p.waiting.head {
		if q.shared != nil && !q.shared.grant(u) {
			break
		}
		u.unlink()
		q.waiters--
		q.run(u)
		u.answer <- nil
	}
}

// reject ends u's wait with err.
func (q *Queue) reject(u *query, err error) {
	u.unlink()
	q.waiters--
	if q.shared != nil {
		q.shared.withdraw(u.ticket)
	}
	u.answer <- err
}

func (q *Queue) setTimer(d time.Duration) {
	q.timerSet = true
	if q.timer == nil {
		q.timer = time.AfterFunc(d, q.expire)
	} else {
		q.timer.Reset(d)
	}
}

// expire rejects those who have waited too long.
func (q *Queue) expire() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.now()
	oldest := now
	for _, p := range q.pools {
		for u := range p.waiting.all() {
			if now-u.since < q.opts.Timeout {
				oldest = min(oldest, u.since)
				break
			}
			q.reject(u, q.timeoutError(u, now-u.since))
		}
	}
	q.admit()
	q.timerSet = false
	if q.waiters > 0 {
		q.setTimer(q.opts.Timeout - (now - oldest))
	}
}

func (q *Queue) timeoutError(u *query, waited time.Duration) error {
	if q.shared != nil {
		if err := q.shared.outage(); err != nil {
			return fmt.Errorf("query %q waited %v: %w", u.id, waited, err)
		}
	}
	q.timedOut++
	return &TimeoutError{ID: u.id, Pool: u.pool.terms.Pool, Waited: waited}
}

// Enabled reports whether the queue limits anything: it is the opposite of [Options.Disabled].
func (q *Queue) Enabled() bool { return !q.opts.Disabled }

// MinOperatorMemory returns [Options.MinOperatorMemory], the least that a planner should give each
// operator when it divides a lease's memory.
func (q *Queue) MinOperatorMemory() int64 { return q.opts.MinOperatorMemory }

// DefaultQueryMemory returns the memory that a query of that cost would be given now. It takes no slot.
// For a cost that Enqueue refuses it returns 0.
func (q *Queue) DefaultQueryMemory(cost float64) int64 {
	if !(cost >= 0) {
		return 0
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.route(cost).terms.Memory
}

// SetMemoryPerNode changes [Options.Memory]. Leases keep their share, and nobody is admitted until the
// new share fits beside them.
func (q *Queue) SetMemoryPerNode(bytes int64) error {
	if bytes < 0 {
		return fmt.Errorf("memory per node: %d is negative", bytes)
	}
	return q.change(func() { q.opts.Memory = bytes })
}

// SetPools changes [Options.Pools]. Waiting queries go to the new pools by their cost, in the order of
// their arrival. Leases keep their share, and take a slot of the new pool with their pool's name, or
// else of the one for their cost. Nobody is admitted until a slot is free and the new share fits.
func (q *Queue) SetPools(pools []Pool) error {
	pools, err := resolvePools(pools)
	if err != nil {
		return err
	}
	return q.change(func() { q.opts.Pools = pools })
}

func (q *Queue) change(set func()) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return q.err
	}
	set()
	q.arrange()
	return nil
}

// Close wakes all who wait with segment.ErrClosed, and admits nobody more. It can be repeated.
//
// Leases can still be released. Shared ones are no longer renewed: their holders are told that they
// are lost, and their slots are free once they are released or the TTL has passed.
func (q *Queue) Close() error { return q.closing() }

func (q *Queue) close() error {
	q.mu.Lock()
	q.stop(segment.ErrClosed)
	q.mu.Unlock()
	if q.shared != nil {
		return q.shared.leave()
	}
	return nil
}

// stop answers every wait, now and later, with err.
func (q *Queue) stop(err error) {
	q.err = err
	for _, p := range q.pools {
		for u := range p.waiting.all() {
			q.reject(u, err)
		}
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	if q.shared != nil {
		q.shared.halt()
	}
}
