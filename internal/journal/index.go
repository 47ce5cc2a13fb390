package journal

import "slices"

// An index is a B+ tree of the pieces of all records, by id and then by n. Being ordered, it needs
// no sort to list them and no pause to grow, and it is fastest on the ascending ids that most
// programs use. A node that a snapshot shares is copied before it is changed.
type index struct {
	root    node
	records int
	updates int
	gen     uint64 // nodes of an earlier one are shared
	path    []step // from the root to the leaf of the last seek
	span    span   // of that leaf
	onPath  bool   // the path and the span still hold, so a seek nearby need not descend
}

type step struct {
	node *node
	i    int // -1 before the first piece of all
}

// snapshot returns a tree that will not change.
func (x *index) snapshot() *node {
	x.gen++
	x.onPath = false
	root := x.root
	return &root
}

// seek readies the path to a record's last piece for a change, and returns that piece. If there is
// none, it returns nil, and the path leads to the piece before.
func (x *index) seek(id uint64) *piece {
	if !x.near(id) {
		x.descend(id)
	}
	s := &x.path[len(x.path)-1]
	if s.i = s.node.floor(id, x.span); s.i < 0 || s.node.keys[s.i].id != id {
		return nil
	}
	return &s.node.keys[s.i]
}

// near reports whether the path leads to the leaf for id.
func (x *index) near(id uint64) bool {
	return x.onPath && id >= x.span.lo && (id < x.span.hi || x.span.hi == 0)
}

// descend leads the path to the leaf for id, through nodes that are not shared.
func (x *index) descend(id uint64) {
	path, in, n := x.path[:0], span{}, x.own(&x.root)
	for n.kids != nil {
		i := max(n.floor(id, in), 0)
		path, in, n = append(path, step{n, i}), n.spanOf(i, in), x.own(&n.kids[i])
	}
	x.path, x.span, x.onPath = append(path, step{node: n}), in, true
}

func (x *index) own(n *node) *node {
	if n.gen != x.gen {
		*n = node{keys: slices.Clone(n.keys), kids: slices.Clone(n.kids), gen: x.gen}
	}
	return n
}

// apply makes an operation, hands the pieces that it leaves dead to release, and reports whether it
// found its record.
func (x *index) apply(o *op, release func(piece)) (found bool) {
	switch o.kind {
	case Put:
		x.put(o.piece, release)
		return true
	case relocate:
		release(x.move(o.piece))
		return true
	case Update:
		if x.update(o.piece) {
			return true
		}
	case Delete:
		found = x.delete(o.id, release)
	}
	release(o.piece)
	return found
}

// put makes p the only piece of its record, and hands the others to release.
func (x *index) put(p piece, release func(piece)) {
	p.n = 0
	if x.onPath && x.span.hi == 0 { // The next of ascending ids needs no search.
		leaf := x.path[len(x.path)-1].node
		if n := len(leaf.keys); 0 < n && n < min(cap(leaf.keys), fanout) && leaf.keys[n-1].id < p.id {
			leaf.keys = append(leaf.keys, p)
			x.records++
			return
		}
	}
	if old := x.stripUpdates(p.id, release); old != nil {
		release(*old)
		*old = p // An inner node's copy of it serves only for its id and n.
		return
	}
	x.insert(p)
	x.records++
}

// update adds p to its record, if there is one.
func (x *index) update(p piece) bool {
	last := x.seek(p.id)
	if last == nil {
		return false
	}
	p.n = last.n + 1
	x.updates++
	x.insert(p)
	return true
}

// move lets p take the place of the piece of its id and n. It returns that piece, or p if there is none.
func (x *index) move(p piece) piece {
	old, ok := x.root.piece(p.id, p.n)
	if !ok {
		return p
	}
	n := x.own(&x.root)
	for n.kids != nil {
		n = x.own(&n.kids[n.search(p.id, p.n)])
	}
	n.keys[n.search(p.id, p.n)] = p
	return old
}

// delete removes a record, if there is one, and hands its pieces to release.
func (x *index) delete(id uint64, release func(piece)) bool {
	old := x.stripUpdates(id, release)
	if old == nil {
		return false
	}
	release(*old)
	x.remove()
	x.records--
	return true
}

// stripUpdates removes a record's Updates, and seeks its Put.
func (x *index) stripUpdates(id uint64, release func(piece)) *piece {
	for {
		last := x.seek(id)
		if last == nil || last.n == 0 {
			return last
		}
		release(*last)
		x.remove()
		x.updates--
	}
}

// insert puts key behind the piece that the path leads to.
func (x *index) insert(key piece) {
	var kid *node
	for level := len(x.path) - 1; level >= 0; level-- {
		n, i := x.path[level].node, x.path[level].i+1
		var right *node
		if len(n.keys) == fanout {
			right = x.split(n, i)
			if i >= len(n.keys) {
				n, i = right, i-len(n.keys)
			}
		}
		if len(n.keys) == cap(n.keys) {
			n.keys = refit(n.keys)
		}
		n.keys = append(n.keys, key)
		if i < len(n.keys)-1 {
			copy(n.keys[i+1:], n.keys[i:])
			n.keys[i] = key
		}
		if kid != nil {
			n.kids = slices.Insert(n.kids, i, *kid)
		}
		if i == 0 && n != right {
			x.announceFirst(level)
		}
		if right == nil {
			return
		}
		key, kid = right.keys[0], right
	}
	x.root = node{keys: []piece{x.root.keys[0], key}, kids: []node{x.root, *kid}, gen: x.gen}
}

// split moves the upper part of a full node, which is about to get a key at i, into a new one.
func (x *index) split(n *node, i int) *node {
	right := &node{gen: x.gen}
	x.onPath = false
	if n.kids == nil && i == fanout && x.atEnd() {
		right.keys = make([]piece, 0, fanout) // Ascending ids leave full leaves behind them.
		return right
	}
	const stay = fanout * 5 / 8 // in their array, which they fill well enough
	if n.kids != nil {
		n.kids, right.kids = slices.Clone(n.kids[:stay]), slices.Clone(n.kids[stay:])
	}
	n.keys, right.keys = n.keys[:stay], refit(n.keys[stay:])
	return right
}

// atEnd reports whether the path leads to the last piece of all.
func (x *index) atEnd() bool {
	return !slices.ContainsFunc(x.path, func(s step) bool { return s.i < len(s.node.keys)-1 })
}

// refit copies keys into an array with a little room, so that memory follows the number of pieces.
func refit(keys []piece) []piece {
	return append(make([]piece, 0, min(len(keys)+fanout/4, fanout)), keys...)
}

// announceFirst tells the ancestors of the path's node at level that its first key has changed.
func (x *index) announceFirst(level int) {
	first := x.path[level].node.keys[0]
	x.onPath = false
	for level--; level >= 0; level-- {
		s := x.path[level]
		if s.node.keys[s.i] = first; s.i > 0 {
			return
		}
	}
}

// remove takes out the piece that the path leads to.
func (x *index) remove() {
	x.onPath = false
	for level := len(x.path) - 1; level >= 0; level-- {
		n, i := x.path[level].node, x.path[level].i
		n.keys = append(n.keys[:i], n.keys[i+1:]...)
		if n.kids != nil {
			n.kids = slices.Delete(n.kids, i, i+1)
		}
		if len(n.keys) == 0 {
			continue
		}
		if i == 0 {
			x.announceFirst(level)
		}
		if level == 0 || !x.merge(&x.path[level-1]) {
			break
		}
	}
	if len(x.root.keys) == 0 {
		x.root.kids = nil
	}
	for len(x.root.kids) == 1 {
		x.root = x.root.kids[0]
	}
}

// merge joins a child that has shrunk with a neighbour, if both fit into one, and leads the step to
// the child that is left over. Otherwise it lets the child's memory shrink too.
func (x *index) merge(s *step) bool {
	kids := s.node.kids
	n := &kids[s.i]
	for right := max(s.i, 1); len(n.keys) < fanout/2 && right <= s.i+1 && right < len(kids); right++ {
		a, b := kids[right-1], kids[right]
		if len(a.keys)+len(b.keys) <= fanout*3/4 {
			kids[right-1] = node{keys: slices.Concat(a.keys, b.keys), gen: x.gen}
			if a.kids != nil {
				kids[right-1].kids = slices.Concat(a.kids, b.kids)
			}
			s.i = right
			return true
		}
	}
	if cap(n.keys)-len(n.keys) > fanout*3/8 {
		n.keys = slices.Clone(n.keys)
	}
	return false
}
