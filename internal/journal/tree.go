package journal

import (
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
	size uint32 // in the file, plus stampedBit
	at   place
}

// stampedBit is set in the size of a piece that has a stamp. Sizes are aligned, so it is free.
const stampedBit = 1

// A node is a part of an index, and the root of a snapshot. This file reads it, and index.go changes it.
type node struct {
	keys []piece // of an inner node, exactly the first piece below each child
	kids []node  // nil in a leaf; by value, which saves a cache miss for each level
	gen  uint64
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
