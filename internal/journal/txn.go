package journal

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// A txn is the operations of a transaction that are in the log, or one operation outside any.
type txn struct {
	id       uint64
	ops      []op
	unsorted bool
	copy     bool        // it is one operation of compaction's
	counts   []FileCount // also of operations that were moved since
	values   []byte      // of the operations, if there is an observer
	prepare  *preparation

	// A trace has no operations, but counts and these numbers of entries, or 0.
	commit    uint64 // the Commit that gave it its effect
	uncounted uint64 // the last copy, if no Commit counts it yet
}

type op struct {
	piece // with n as its number in the transaction
	kind  Kind
	value uint32 // where in txn.values its length and its data lie
}

// relocate is the kind of an op that is a stamped copy. Its n is its rank.
const relocate Kind = 0

type preparation struct {
	piece  // with n as the number of operations
	data   []byte
	handle *Prepared
}

// op returns operation n, if all before it are there and in order.
func (t *txn) op(n uint32) *op {
	if uint64(n) < uint64(len(t.ops)) && t.ops[n].n == n {
		return &t.ops[n]
	}
	return nil
}

func (t *txn) value(o *op) []byte {
	stored := t.values[o.value:]
	return slices.Clip(stored[4:][:binary.LittleEndian.Uint32(stored)])
}

// liesAt reports whether the entry at a place is the latest copy of an operation or of the Prepare.
func (t *txn) liesAt(h head, at place) bool {
	if h.kind == Prepare {
		return t.prepare != nil && t.prepare.at == at
	}
	o := t.op(h.n)
	return o != nil && o.at == at
}

// countsFrom returns the counts without those of the files before the given one.
func countsFrom(counts []FileCount, file uint64) []FileCount {
	for len(counts) > 0 && counts[0].File < file {
		counts = counts[1:]
	}
	return counts
}

// A txTable holds transactions by id. Most leave it before the next comes, and never get into its map.
type txTable struct {
	latest   *txn
	others   map[uint64]*txn
	prepared int // how many have a preparation
}

// find returns a transaction, or nil.
func (table *txTable) find(id uint64) *txn {
	if table.latest != nil && table.latest.id == id {
		return table.latest
	}
	if len(table.others) == 0 {
		return nil
	}
	return table.others[id]
}

// keep adds t, unless it is there.
func (table *txTable) keep(t *txn) {
	if table.latest != t && table.latest != nil {
		if table.others == nil {
			table.others = map[uint64]*txn{}
		}
		table.others[table.latest.id] = table.latest
	}
	table.latest = t
}

func (table *txTable) forget(t *txn) {
	if t.prepare != nil {
		table.prepared--
	}
	if len(table.others) > 0 {
		delete(table.others, t.id)
	}
	if table.latest == t {
		table.latest = nil
	}
}

func (table *txTable) len() int {
	if table.latest != nil && table.others[table.latest.id] == nil {
		return len(table.others) + 1
	}
	return len(table.others)
}

// each yields the transactions in any order.
func (table *txTable) each(yield func(*txn) bool) {
	for _, t := range table.others {
		if t != table.latest && !yield(t) {
			return
		}
	}
	if table.latest != nil {
		yield(table.latest)
	}
}

// byID returns the transactions that match.
func (table *txTable) byID(match func(*txn) bool) (found []*txn) {
	for t := range table.each {
		if match(t) {
			found = append(found, t)
		}
	}
	slices.SortFunc(found, func(a, b *txn) int { return cmp.Compare(a.id, b.id) })
	return found
}

func (t *txn) unprepared() bool { return t.prepare == nil }
