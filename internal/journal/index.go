package journal

import (
	"slices"
	"sort"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A place is an engine.Pos in eight bytes.
type place uint64

const offsetBits = 28 // in units of format.Align

func placeOf(at engine.Pos) place { return place(at.File<<offsetBits | uint64(at.Offset/format.Align)) }

func (p place) file() uint64 { return uint64(p >> offsetBits) }

func (p place) pos() engine.Pos {
	return engine.Pos{File: p.file(), Offset: int(p&(1<<offsetBits-1)) * format.Align}
}

// A piece says where a Put or an Update lies.
type piece struct {
	id   uint64
	n    uint32 // 0 for a record's Put, and from 1 for its Updates
	size uint32 // in the file
	at   place
}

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

type node struct {
	keys []piece // of an inner node, exactly the first piece below each child
	kids []node  // nil in a leaf; by value, which saves a cache miss for each level
	gen  uint64
}

type step struct {
	node *node
	i    int // -1 before the first piece of all
}

const fanout = 64

// A span is what a node's ancestors tell of its ids: they begin at lo, and none is above hi, which is
// the first id behind the node. Of the last node of a level, hi is not known, and is 0. A search
// enters a node only for an id below hi.
type span struct{ lo, hi uint64 }

// floor returns the position of the last key whose id is not above id, or -1.
func (n *node) floor(id uint64, in span) int {
	keys := n.keys
	last := len(keys) - 1
	if in.hi == 0 {
		if last < 0 || keys[last].id <= id {
			return last
		}
		in = span{keys[0].id, keys[last].id}
	}
	if id < in.lo {
		return -1
	}
	// Where ids are dense or evenly spread, a guess saves most of a search's cache misses.
	i := min(int(float64(id-in.lo)*float64(len(keys))/float64(in.hi-in.lo)), last)
	for keys[i].id > id {
		i--
	}
	for i < last && keys[i+1].id <= id {
		i++
	}
	return i
}

// spanOf returns the span of child i of a node whose own is in.
func (n *node) spanOf(i int, in span) span {
	if in.lo = n.keys[i].id; i+1 < len(n.keys) {
		in.hi = n.keys[i+1].id
	}
	return in
}

// last returns the leaf and the position of a record's last piece below n.
func (n *node) last(id uint64) (leaf *node, i int, found bool) {
	for in := (span{}); ; n, in = &n.kids[i], n.spanOf(i, in) {
		if i = n.floor(id, in); i < 0 {
			return nil, 0, false
		}
		if n.kids == nil {
			return n, i, n.keys[i].id == id
		}
	}
}

func (n *node) has(id uint64) bool {
	_, _, found := n.last(id)
	return found
}

// pieces appends the pieces of a record that lie below n.
func (n *node) pieces(into []piece, id uint64) []piece {
	leaf, i, found := n.last(id)
	if !found {
		return into
	}
	if updates := leaf.keys[i].n; updates <= uint32(i) {
		return append(into, leaf.keys[i-int(updates):i+1]...)
	}
	return n.gather(into, id)
}

// gather is pieces for a record that spans leaves.
func (n *node) gather(into []piece, id uint64) []piece {
	for i, key := range n.keys {
		switch {
		case key.id > id:
			return into
		case n.kids == nil && key.id == id:
			into = append(into, key)
		case n.kids != nil && (i+1 == len(n.keys) || n.keys[i+1].id >= id):
			into = n.kids[i].gather(into, id)
		}
	}
	return into
}

// search returns the position of the last key that is not behind piece rank of a record, or -1.
func (n *node) search(id uint64, rank uint32) int {
	return sort.Search(len(n.keys), func(i int) bool {
		return n.keys[i].id > id || n.keys[i].id == id && n.keys[i].n > rank
	}) - 1
}

// piece returns one piece of a record, if it lies below n.
func (n *node) piece(id uint64, rank uint32) (piece, bool) {
	for {
		i := n.search(id, rank)
		if i < 0 {
			return piece{}, false
		}
		if n.kids == nil {
			return n.keys[i], n.keys[i].id == id && n.keys[i].n == rank
		}
		n = &n.kids[i]
	}
}

// leaves shows all pieces below n in order, until visit says to stop. It reports whether it has shown all.
func (n *node) leaves(visit func([]piece) bool) bool { return n.leavesFrom(0, 0, visit) }

// leavesFrom is leaves without the pieces before the given one.
func (n *node) leavesFrom(id uint64, rank uint32, visit func([]piece) bool) bool {
	i := 0
	if id > 0 || rank > 0 {
		i = n.search(id, rank)
	}
	if n.kids == nil {
		if i < 0 || i < len(n.keys) && (n.keys[i].id < id || n.keys[i].id == id && n.keys[i].n < rank) {
			i++
		}
		return visit(n.keys[i:])
	}
	for i = max(i, 0); i < len(n.kids); i, id, rank = i+1, 0, 0 {
		if !n.kids[i].leavesFrom(id, rank, visit) {
			return false
		}
	}
	return true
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
