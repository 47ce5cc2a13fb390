package lease

import (
	"slices"
	"time"
)

// Stats describe a [Queue] at one moment.
type Stats struct {
	// Memory is what may be handed out, after the reserve.
	Memory int64
	Pools  []PoolStats // by ascending MinCost

	// The counts of this Queue's queries since New: those admitted, those that ended with
	// [ErrTimeout], and those refused with [ErrFull].
	Admitted, TimedOut, Refused uint64
}

// PoolStats describe one pool.
type PoolStats struct {
	Name   string
	Slots  int   // in a shared queue, the fewest that any process allows
	Memory int64 // a slot's share

	// Who runs and who waits, in order. In a shared queue the queries of other processes are among
	// them, as last heard, and count as running once their turn for a slot has come.
	Running, Waiting []Query
}

// A Query is one that runs or waits.
type Query struct {
	ID     string
	Cost   float64
	Memory int64         // what it has, or will be given
	Waited time.Duration // so far; 0 if it runs, or is remote
	Remote bool          // it is another Queue's
}

// Stats returns who runs and who waits.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.now()
	stats := Stats{Memory: q.budget, Admitted: q.admitted, TimedOut: q.timedOut, Refused: q.refused}
	for _, p := range q.pools {
		s := PoolStats{Name: p.terms.Pool, Slots: p.terms.Slots, Memory: p.terms.Memory}
		s.Running, s.Waiting = slices.Grow(s.Running, p.running.len), slices.Grow(s.Waiting, p.waiting.len)
		var remote []*ticket
		if q.shared != nil {
			s.Slots, remote = q.shared.lines[p].slots, q.shared.lines[p].tickets
		}
		// addRemote adds the tickets of other queues that stand before t, or all that are left.
		place := 0
		addRemote := func(t *ticket) {
			for ; place < len(remote) && (t == nil || t.fence == 0 || remote[place].fence < t.fence); place++ {
				if r := remote[place]; r.query == nil {
					to := &s.Waiting
					if place < s.Slots {
						to = &s.Running
					}
					*to = append(*to, Query{ID: r.ID, Cost: r.Cost, Memory: r.Memory, Remote: true})
				}
			}
		}
		for u := range p.running.all() {
			addRemote(u.ticket)
			s.Running = append(s.Running, Query{ID: u.id, Cost: u.cost, Memory: u.terms.Memory})
		}
		for u := range p.waiting.all() {
			addRemote(u.ticket)
			s.Waiting = append(s.Waiting, Query{ID: u.id, Cost: u.cost, Memory: s.Memory, Waited: now - u.since})
		}
		addRemote(nil)
		stats.Pools = append(stats.Pools, s)
	}
	return stats
}
