package lease

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"time"
)

// terms are what a pool offers under one configuration. They never change, so a lease can keep them.
type terms struct {
	Pool   string `json:"pool"`
	Slots  int    `json:"slots"`
	Memory int64  `json:"memory"`
}

// A pool is the state of a Pool. Each change of the configuration makes new ones.
type pool struct {
	terms            *terms
	minCost          float64
	running, waiting list
}

// A query is one call of Enqueue, until it fails or its lease is released. Then it is used again.
type query struct {
	id     string
	cost   float64
	serial uint64        // new when it begins to wait and when it is admitted; 0 once released
	since  time.Duration // when it began to wait, on the queue's clock
	pool   *pool
	terms  *terms  // nil until it is admitted
	ticket *ticket // nil unless the queue is shared

	answer     chan error // takes one answer to each wait; nil admits
	in         *list
	prev, next *query
}

// A list links queries through their own fields, so that to join or leave it allocates nothing.
type list struct {
	head, tail *query
	len        int
}

func (l *list) push(u *query) {
	u.in, u.prev, u.next = l, l.tail, nil
	if l.tail == nil {
		l.head = u
	} else {
		l.tail.next = u
	}
	l.tail = u
	l.len++
}

// unlink takes u out of its list.
func (u *query) unlink() {
	l := u.in
	if u.prev == nil {
		l.head = u.next
	} else {
		u.prev.next = u.next
	}
	if u.next == nil {
		l.tail = u.prev
	} else {
		u.next.prev = u.prev
	}
	l.len--
	u.in = nil
}

// all yields the queries in order. The loop may unlink the one that it was given.
func (l *list) all() iter.Seq[*query] {
	return func(yield func(*query) bool) {
		for u := l.head; u != nil; {
			next := u.next
			if !yield(u) {
				return
			}
			u = next
		}
	}
}

// route returns the pool for a query of that cost.
func (q *Queue) route(cost float64) *pool {
	return q.pools[sort.Search(len(q.pools)-1, func(i int) bool { return q.pools[i+1].minCost > cost })]
}

// home returns the pool whose slot a query takes that was given to the named one. If that pool is gone,
// the query still counts, so that to rename a pool does not double its slots.
func (q *Queue) home(name string, cost float64) *pool {
	if p := q.named[name]; p != nil {
		return p
	}
	return q.route(cost)
}

// arrange makes the pools that q.opts describes, and moves every query into them.
func (q *Queue) arrange() {
	var queries []*query
	for _, p := range q.pools {
		queries = slices.AppendSeq(queries, p.running.all())
		queries = slices.AppendSeq(queries, p.waiting.all())
	}
	slices.SortFunc(queries, func(a, b *query) int { return cmp.Compare(a.serial, b.serial) })

	var shares []int64
	q.budget, shares = q.opts.divide()
	q.pools, q.named, q.outdated = nil, map[string]*pool{}, 0
	for i, p := range q.opts.Pools {
		q.pools = append(q.pools, &pool{terms: &terms{p.Name, p.Slots, shares[i]}, minCost: p.MinCost})
		q.named[p.Name] = q.pools[i]
	}
	for _, u := range queries {
		if u.terms != nil {
			u.pool = q.home(u.terms.Pool, u.cost)
			u.pool.running.push(u)
			q.outdated++
		} else {
			u.pool = q.route(u.cost)
			u.pool.waiting.push(u)
		}
	}
	if q.shared != nil {
		q.shared.rearrange()
	}
	q.admit()
}
