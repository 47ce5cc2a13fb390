package ttl

import (
	"iter"
	"maps"
	"strings"
	"sync"
	"time"
)

// An item is what the store keeps in memory of a key. The value stays in the journal.
type item struct {
	key               string
	id                uint64 // of its value record; that of its touch record is one more
	revision, created uint64
	ttl               time.Duration
	deadline          instant // never, without a ttl
	ticket            uint64  // of its last write, which must be durable before the item is shown
	page              *page
	slot              int32 // in the schedule, if it has a ttl
	container         bool
	touched           bool // the journal holds a touch record
}

// newItem copies the key, which may be a small part of a large string.
func newItem(key string, id uint64) *item {
	return &item{key: strings.Clone(key), id: id, deadline: never}
}

// takeTouch notes a touch that was read, and returns the deadline that the item has with it.
func (it *item) takeTouch(t touch, now moment) instant {
	if it.touched = true; t.revision != it.revision {
		return it.deadline
	}
	return now.fromWall(t.deadline, it.ttl)
}

// An index finds items by key, and walks them in the order of their keys. Only a key's creation
// and a walk pay for the order.
type index struct {
	byKey      map[string]*item
	root       *page
	containers int
	peak       int // the most that byKey has held
}

// newIndex returns the index of items. Of two with one key, byKey holds either.
func newIndex(items []*item) index {
	x := index{byKey: make(map[string]*item, len(items)), root: new(page), peak: len(items)}
	var ordering sync.WaitGroup
	ordering.Go(func() {
		for _, it := range items {
			x.root.insert(it)
		}
	})
	for _, it := range items {
		if x.byKey[it.key] = it; it.container {
			x.containers++
		}
	}
	ordering.Wait()
	return x
}

func (x *index) insert(it *item) {
	x.byKey[it.key] = it
	x.peak = max(x.peak, len(x.byKey))
	x.root.insert(it)
}

func (x *index) remove(it *item) {
	x.setContainer(it, false)
	delete(x.byKey, it.key)
	it.page.remove(it)
	// A map never gives back its room.
	if x.peak > 1024 && len(x.byKey) < x.peak/16 {
		small := make(map[string]*item, len(x.byKey))
		maps.Copy(small, x.byKey)
		x.byKey, x.peak = small, len(small)
	}
}

// shrunk moves s to a smaller array if most of its own is idle.
func shrunk[T any](s []T) []T {
	if cap(s) > 16 && len(s) < cap(s)/8 {
		return append(make([]T, 0, 2*len(s)), s...)
	}
	return s
}

func (x *index) setContainer(it *item, container bool) {
	switch {
	case container && !it.container:
		x.containers++
	case it.container && !container:
		x.containers--
	}
	it.container = container
}

// from yields the items whose keys begin with prefix, from start on. The index must not change meanwhile.
func (x *index) from(prefix, start string) iter.Seq[*item] {
	return func(yield func(*item) bool) {
		x.root.walk(max(prefix, start), func(it *item) bool { return strings.HasPrefix(it.key, prefix) && yield(it) })
	}
}

// emptied reports whether there are items beneath key, and all of them go.
func (x *index) emptied(key string, goes func(*item) bool) bool {
	some := false
	for it := range x.from(key+"/", "") {
		if some = true; !goes(it) {
			return false
		}
	}
	return some
}
