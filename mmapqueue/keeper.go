package mmapqueue

import (
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

// A keeper times a queue's own work. A tick comes only when something has made it due, so an idle
// queue wakes nobody. Its flags are set and cleared under Queue.mu, and read without.
type keeper struct {
	adding  atomic.Bool // a span of the ledger has begun since the last tick
	changed atomic.Bool // a cursor or the ledger has changed since the last tick

	timer *time.Timer
	due   time.Time     // zero while no tick is
	watch time.Duration // the pause before the next look at what other processes have done
}

// maxWatch is how long a large backlog that another process has drained may keep its space.
const maxWatch = 4 * time.Second

func (k *keeper) stop() {
	if k.timer != nil {
		k.timer.Stop()
	}
}

// period is how long a cursor stays unflushed, and how exactly an item is dated.
func (q *Queue) period() time.Duration {
	if q.opts.MaxAge == 0 {
		return time.Second
	}
	return min(max(q.opts.MaxAge/16, 10*time.Millisecond), time.Second)
}

// tickWithin needs mu.
func (q *Queue) tickWithin(delay time.Duration) {
	k, due := &q.keeper, time.Now().Add(delay)
	switch {
	case q.IsClosed() || !k.due.IsZero() && k.due.Before(due):
		return
	case k.timer == nil:
		k.timer = time.AfterFunc(delay, q.tick)
	default:
		k.timer.Reset(delay)
	}
	k.due = due
}

// beginSpan follows the first add after a tick.
func (q *Queue) beginSpan() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.keeper.adding.Swap(true) {
		q.ledger.beginSpan(time.Now())
		_ = q.saveLedger() // The next write reports a failure.
	}
}

// saveLedger needs mu.
func (q *Queue) saveLedger() error {
	q.flushSoon()
	return q.ledger.save()
}

// flushSoon needs mu.
func (q *Queue) flushSoon() {
	if !q.keeper.changed.Swap(true) {
		q.tickWithin(q.period())
	}
}

// passed follows a change by which the head may have moved.
func (q *Queue) passed() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushSoon()
	if q.role == roster.Producer && !q.IsClosed() {
		_ = q.release() // The tick tries again, and reports it.
	}
}

func (q *Queue) tick() {
	q.workMu.Lock()
	defer q.workMu.Unlock()
	if q.IsClosed() {
		return
	}
	q.roster.Doubt()
	q.mu.Lock()
	k := &q.keeper
	if k.due = (time.Time{}); k.changed.Swap(false) {
		k.watch = 0
	}
	var err error
	if q.role == roster.Producer {
		err = q.tidy()
	}
	q.mu.Unlock()

	watch := false
	if err = errors.Join(err, q.flushNotes()); err == nil {
		watch, err = q.awaitsOthers()
	}
	if errors.Is(err, segment.ErrFailed) {
		return // It is logged, and each later write reports it.
	}
	if err != nil {
		q.log.Options().Logger.Warn("shale: cannot give back a queue's space", "dir", q.Path(), "cause", err)
	}
	if watch || err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		k.watch = min(max(2*k.watch, time.Second), maxWatch)
		q.tickWithin(k.watch)
	}
}

// awaitsOthers reports whether space hangs on another process, which cannot wake this one.
func (q *Queue) awaitsOthers() (bool, error) {
	if q.role == roster.Consumer {
		return q.roster.Reclaim()
	}
	end := q.end()
	return q.head.Load() < end && q.roster.Shared() && q.log.Reclaimable(end), nil
}

// tidy ends the span, gives back what was removed, and drops what has expired. It needs mu.
func (q *Queue) tidy() error {
	q.keeper.adding.Store(false) // First, so that an item which the span misses begins the next.
	end := q.end()
	now := time.Now()
	changed := q.ledger.endSpan(end, now)
	if err := q.release(); err != nil {
		return err
	}
	if maxAge := q.opts.MaxAge; maxAge > 0 {
		if err := q.dropBefore(q.ledger.addedBy(now.Add(-maxAge))); err != nil {
			return err
		}
		if head := q.head.Load(); head < end {
			waited := now.Sub(time.Unix(0, q.ledger.Spans[q.ledger.spanOf(head)].To))
			q.tickWithin(min(maxAge, math.MaxInt64/2) - max(waited, 0))
		}
	}
	if q.ledger.forgetBefore(q.head.Load()); !changed {
		return nil
	}
	return q.ledger.save()
}
