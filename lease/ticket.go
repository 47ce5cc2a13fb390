package lease

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// maxID bounds a query's id in a shared queue, and so the size of a write.
const maxID = 1024

// A request is the value of a ticket's key. It never changes: a query that is to run under other
// terms takes another ticket.
type request struct {
	terms
	ID    string  `json:"id"`
	Cost  float64 `json:"cost"`
	Place uint64  `json:"place"` // among the tickets of one write, which share a revision
}

// A ticket is a query's place in a shared queue.
type ticket struct {
	request
	key   string // empty until it is sent to the backend
	fence uint64 // its order among all tickets; 0 until it is known to be written
	line  *line  // nil while it stands in none

	// Only this queue's own tickets have these.
	query     *query
	withdrawn bool
	lost      chan struct{} // made when it is admitted
}

func (t *ticket) setRevision(revision uint64) { t.fence = revision*maxBatch + t.Place }

func (t *ticket) revision() uint64 { return t.fence / maxBatch }

func (t *ticket) isLost() bool {
	select {
	case <-t.lost:
		return true
	default:
		return false
	}
}

func (t *ticket) lose() {
	if !t.isLost() {
		close(t.lost)
	}
}

// A line is the tickets of all members in one pool.
type line struct {
	terms   terms
	slots   int       // the fewest that any member allows
	tickets []*ticket // by fence
}

// place returns how many tickets stand before t.
func (l *line) place(t *ticket) int {
	i, _ := slices.BinarySearchFunc(l.tickets, t.fence, func(t *ticket, fence uint64) int { return cmp.Compare(t.fence, fence) })
	return i
}

func (s *shared) enterLine(t *ticket) {
	l := s.lines[s.q.home(t.Pool, t.Cost)]
	l.tickets = slices.Insert(l.tickets, l.place(t), t)
	t.line = l
	if t.terms != l.terms {
		s.unlike++
	}
}

func (s *shared) leaveLine(t *ticket) {
	l := t.line
	if l == nil {
		return
	}
	// Most leave near the front, so that is the part to move.
	i := l.place(t)
	i += slices.Index(l.tickets[i:], t)
	copy(l.tickets[1:], l.tickets[:i])
	l.tickets[0], l.tickets = nil, l.tickets[1:]
	t.line = nil
	if t.terms != l.terms {
		s.unlike--
	}
}

// rebuild sorts all tickets into new lines.
func (s *shared) rebuild() {
	s.lines, s.unlike = map[*pool]*line{}, 0
	for _, p := range s.q.pools {
		s.lines[p] = &line{terms: *p.terms}
	}
	s.agreeOnSlots()

	var tickets []*ticket
	for _, t := range s.mine {
		if t.fence != 0 {
			tickets = append(tickets, t)
		}
	}
	for _, m := range s.others {
		for _, t := range m.tickets {
			tickets = append(tickets, t)
		}
	}
	slices.SortFunc(tickets, func(a, b *ticket) int { return cmp.Compare(a.fence, b.fence) })
	for _, t := range tickets {
		s.enterLine(t)
	}
}

// agreeOnSlots holds each pool to the fewest slots that a member allows it.
func (s *shared) agreeOnSlots() {
	for _, l := range s.lines {
		l.slots = l.terms.Slots
	}
	for _, m := range s.others {
		s.allowFor(m)
	}
}

func (s *shared) allowFor(m *member) {
	for _, l := range s.lines {
		if slots := m.Slots[l.terms.Pool]; slots > 0 {
			l.slots = min(l.slots, slots)
		}
	}
}

// rearrange follows a change of the queue's pools or memory.
func (s *shared) rearrange() {
	s.rebuild()
	for _, p := range s.q.pools {
		for u := range p.waiting.all() {
			if u.ticket.terms != *p.terms {
				s.reissue(p.waiting.head)
				break
			}
		}
	}
	s.announce = true
	s.rouse()
	s.work.raise()
}

// issue gives u a ticket, which is yet to be written.
func (s *shared) issue(u *query) {
	u.ticket = &ticket{query: u, request: request{terms: *u.pool.terms, ID: u.id, Cost: min(u.cost, math.MaxFloat64)}}
	s.unwritten = append(s.unwritten, u.ticket)
	s.work.raise()
	if u == u.pool.waiting.head {
		s.rouse()
	}
}

// reissue gives a new ticket to the waiter u, if there is one, and to all behind it in its pool:
// only the first in a pool is ever admitted, so none may come to stand before it.
func (s *shared) reissue(u *query) {
	for ; u != nil; u = u.next {
		s.withdraw(u.ticket)
		s.issue(u)
	}
}

// withdraw gives up one of this queue's tickets. It stops counting here at once, so the next in line,
// if it is also ours, need not wait for the backend. The others count it until it is removed.
func (s *shared) withdraw(t *ticket) {
	if t.withdrawn {
		return
	}
	t.withdrawn = true
	if t.key != "" {
		delete(s.mine, t.key)
		s.leaveLine(t)
		s.discard(t.key)
	} else if len(s.unwritten) > 2*s.q.waiters+maxBatch {
		// While the backend is out of reach, those who give up must not pile up here.
		s.unwritten = slices.DeleteFunc(s.unwritten, func(t *ticket) bool { return t.withdrawn })
	}
}

// vacant returns how many of p's slots are left for the queries that wait here.
func (s *shared) vacant(p *pool) int {
	l := s.lines[p]
	vacant := l.slots - p.running.len
	for _, t := range l.tickets[:min(l.slots, len(l.tickets))] {
		if t.query == nil {
			vacant--
		}
	}
	return max(vacant, 0)
}

// grant reports whether it is u's turn among all members, and if so makes its ticket a lease's.
func (s *shared) grant(u *query) bool {
	t := u.ticket
	if t.line == nil || t.revision() > s.revision || t.line.place(t) >= t.line.slots || !s.fits(t) || !s.isSafe() {
		return false
	}
	t.lost = make(chan struct{})
	return true
}

// fits reports whether t's memory is free whichever of the tickets before it are running. Those behind
// it need no thought: of any that run together, the last has counted all the others.
func (s *shared) fits(t *ticket) bool {
	if s.unlike == 0 || t.Memory == 0 {
		return true // the shares of all slots fit together
	}
	// A pool's tickets can hold no more than all of them ask for, nor than its slots full of the largest.
	type demand struct{ sum, slots, largest uint64 }
	demands := map[string]demand{}
	for _, l := range s.lines {
		for _, before := range l.tickets[:l.place(t)] {
			d, memory := demands[before.Pool], uint64(before.Memory)
			demands[before.Pool] = demand{min(d.sum+memory, math.MaxInt64), max(d.slots, uint64(before.Slots)), max(d.largest, memory)}
		}
	}
	free := uint64(s.q.budget - t.Memory)
	for _, d := range demands {
		need := d.sum
		if overflow, all := bits.Mul64(d.slots, d.largest); overflow == 0 {
			need = min(need, all)
		}
		if need > free {
			return false
		}
		free -= need
	}
	return true
}
