package journal

import "math/bits"

// postpone keeps back an operation of a load that would miss the cache at each level of the tree, and
// all that follow it. They are applied in the order of their ids, in batches that grow with the index.
func (s *state) postpone(o *op) bool {
	const fitsCache = 32 << 10
	pieces := s.index.records + s.index.updates
	if len(s.backlog) == 0 {
		if pieces < fitsCache || s.index.near(o.id) || o.id >= s.highest {
			return false
		}
		if cap(s.backlog) < pieces/8 {
			s.backlog = make([]op, 0, pieces/4)
		}
	}
	if s.backlog = append(s.backlog, *o); len(s.backlog) == cap(s.backlog) {
		s.catchUp()
	}
	return true
}

// catchUp applies the backlog.
func (s *state) catchUp() {
	if cap(s.scratch) < len(s.backlog) {
		s.scratch = make([]op, len(s.backlog))
	}
	groupByID(s.backlog, s.scratch)
	for i := range s.backlog {
		s.index.apply(&s.backlog[i], s.release)
	}
	s.backlog = s.backlog[:0]
}

// groupByID orders operations by id, except within short runs. Those on one id keep their order.
// It is a radix sort, since comparisons would cost more than the order saves.
func groupByID(ops, scratch []op) {
	const shortRun, maxBits = 16, 10
	if len(ops) <= shortRun {
		return
	}
	lo, hi := ops[0].id, ops[0].id
	for i := range ops {
		lo, hi = min(lo, ops[i].id), max(hi, ops[i].id)
	}
	if lo == hi {
		return
	}
	shift := max(bits.Len64(hi-lo)-min(bits.Len(uint(len(ops))), maxBits), 0)
	var buckets [1<<maxBits + 1]int
	next := buckets[:(hi-lo)>>shift+2]
	for i := range ops {
		next[(ops[i].id-lo)>>shift+1]++
	}
	for i := range next[1:] {
		next[i+1] += next[i]
	}
	for i := range ops {
		bucket := &next[(ops[i].id-lo)>>shift]
		scratch[*bucket] = ops[i]
		*bucket++
	}
	copy(ops, scratch)
	start := 0
	for _, end := range next {
		groupByID(ops[start:end], scratch[start:end])
		start = end
	}
}
