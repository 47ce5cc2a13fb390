package ttl

import (
	"iter"
	"slices"
	"sort"
	"strings"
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

// An index finds items by key, and walks them in the order of their keys. Only a key's creation
// pays for the order.
type index struct {
	byKey      map[string]*item
	pages      []*page // in order; none is empty
	containers int
	peak       int // the most that byKey has held
}

// A page is a run of items, in order.
type page struct{ items []*item }

const pageSize = 128

// seek returns the place of the first item that is not before key, which may be a page's end.
func (x *index) seek(key string) (p, i int) {
	p = sort.Search(len(x.pages)-1, func(p int) bool { return x.pages[p+1].items[0].key > key })
	items := x.pages[p].items
	return p, sort.Search(len(items), func(i int) bool { return items[i].key >= key })
}

func (x *index) insert(it *item) {
	if x.byKey == nil {
		x.byKey = map[string]*item{}
	}
	x.byKey[it.key] = it
	x.peak = max(x.peak, len(x.byKey))
	if len(x.pages) == 0 {
		x.addPage(0, []*item{it})
		return
	}
	p, i := x.seek(it.key)
	pg := x.pages[p]
	pg.items, it.page = slices.Insert(pg.items, i, it), pg
	if len(pg.items) == pageSize {
		x.addPage(p+1, slices.Clone(pg.items[pageSize/2:]))
		pg.items = slices.Clone(pg.items[:pageSize/2])
	}
}

func (x *index) addPage(p int, items []*item) {
	pg := &page{items}
	for _, it := range items {
		it.page = pg
	}
	x.pages = slices.Insert(x.pages, p, pg)
}

func (x *index) remove(it *item) {
	x.setContainer(it, false)
	delete(x.byKey, it.key)
	if pg := it.page; len(pg.items) > 1 {
		i := slices.Index(pg.items, it)
		pg.items = shrunk(slices.Delete(pg.items, i, i+1))
	} else {
		p, _ := x.seek(it.key)
		x.pages = shrunk(slices.Delete(x.pages, p, p+1))
	}
	// A map never gives back its room.
	if x.peak > 1024 && len(x.byKey) < x.peak/16 {
		x.peak = len(x.byKey)
		x.byKey = make(map[string]*item, x.peak)
		for it := range x.from("", "") {
			x.byKey[it.key] = it
		}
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
		if len(x.pages) == 0 {
			return
		}
		for p, i := x.seek(max(prefix, start)); p < len(x.pages); p, i = p+1, 0 {
			for _, it := range x.pages[p].items[i:] {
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
