package ttl

import (
	"iter"
	"maps"
	"slices"
	"sort"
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
	pages      []bound // in order; none is empty
	containers int
	peak       int // the most that byKey has held
}

// A bound is a page and the least key that may be in it. That of the first page is not looked at.
type bound struct {
	key  string
	page *page
}

// A page is a run of items. It is sorted only when it is split or walked: a search for a new item's
// place would wait for memory at each step, where a sort waits for many items at once.
type page struct {
	items    []*item
	unsorted bool
}

const pageSize = 128

func (pg *page) sorted() []*item {
	if pg.unsorted {
		slices.SortFunc(pg.items, func(a, b *item) int { return strings.Compare(a.key, b.key) })
		pg.unsorted = false
	}
	return pg.items
}

// newIndex returns the index of items. Of two with one key, byKey holds either.
func newIndex(items []*item) index {
	x := index{byKey: make(map[string]*item, len(items)), peak: len(items)}
	var ordering sync.WaitGroup
	ordering.Go(func() {
		for _, it := range items {
			x.place(it)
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

// seek returns the page that key belongs in.
func (x *index) seek(key string) int {
	return sort.Search(max(len(x.pages)-1, 0), func(p int) bool { return x.pages[p+1].key > key })
}

func (x *index) insert(it *item) {
	x.byKey[it.key] = it
	x.peak = max(x.peak, len(x.byKey))
	x.place(it)
}

// place puts an item in its page.
func (x *index) place(it *item) {
	if len(x.pages) == 0 {
		x.addPage(0, []*item{it})
		return
	}
	p := x.seek(it.key)
	pg := x.pages[p].page
	pg.items, pg.unsorted, it.page = append(pg.items, it), true, pg
	if len(pg.items) == pageSize {
		x.addPage(p+1, slices.Clone(pg.sorted()[pageSize/2:]))
		pg.items = slices.Delete(pg.items, pageSize/2, pageSize)
	}
}

func (x *index) addPage(p int, items []*item) {
	pg := &page{items: items}
	for _, it := range items {
		it.page = pg
	}
	x.pages = slices.Insert(x.pages, p, bound{items[0].key, pg})
}

func (x *index) remove(it *item) {
	x.setContainer(it, false)
	delete(x.byKey, it.key)
	if pg := it.page; len(pg.items) > 1 {
		i := slices.Index(pg.items, it)
		pg.items = shrunk(slices.Delete(pg.items, i, i+1))
	} else {
		p := x.seek(it.key)
		x.pages = shrunk(slices.Delete(x.pages, p, p+1))
	}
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
		start := max(prefix, start)
		for n, b := range x.pages[x.seek(start):] {
			items := b.page.sorted()
			if n == 0 {
				items = items[sort.Search(len(items), func(i int) bool { return items[i].key >= start }):]
			}
			for _, it := range items {
				if !strings.HasPrefix(it.key, prefix) || !yield(it) {
					return
				}
			}
		}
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
