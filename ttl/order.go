package ttl

import (
	"slices"
	"sort"
	"strings"
)

// A page is a node of the B-tree that keeps items in the order of their keys. Pages are never
// merged: one goes when it is empty.
type page struct {
	parent *page
	below  []branch // nil in a leaf

	// A leaf is sorted only when it is split or walked. A search for a new item's place would wait
	// for memory at each step, where a sort waits for many items at once.
	items    []*item
	unsorted bool
}

// A branch is a page and the least key that may be in it. That of a first branch is not looked at.
type branch struct {
	key  string
	page *page
}

const pageSize = 128

func (p *page) sorted() []*item {
	if p.unsorted {
		slices.SortFunc(p.items, func(a, b *item) int { return strings.Compare(a.key, b.key) })
		p.unsorted = false
	}
	return p.items
}

// seek returns the branch that key belongs to.
func (p *page) seek(key string) int {
	return sort.Search(len(p.below)-1, func(i int) bool { return p.below[i+1].key > key })
}

// insert adds an item to the tree whose root is p. The root stays the same page.
func (p *page) insert(it *item) {
	if second := p.place(it); second.page != nil {
		first := &page{parent: p}
		first.adopt(p.items, p.below)
		p.adopt(nil, []branch{{page: first}, second})
	}
}

// place adds an item beneath p. If that fills p, it returns a new page with p's upper half.
func (p *page) place(it *item) (upper branch) {
	const half = pageSize / 2
	if p.below == nil {
		p.items, p.unsorted, it.page = append(p.items, it), true, p
		if len(p.items) == pageSize {
			upper = branch{strings.Clone(p.sorted()[half].key), &page{parent: p.parent}}
			upper.page.adopt(slices.Clone(p.items[half:]), nil)
			p.items = slices.Delete(p.items, half, pageSize)
		}
		return upper
	}
	i := p.seek(it.key)
	if added := p.below[i].page.place(it); added.page != nil {
		p.below = slices.Insert(p.below, i+1, added)
	}
	if len(p.below) == pageSize {
		upper = branch{p.below[half].key, &page{parent: p.parent}}
		upper.page.adopt(nil, slices.Clone(p.below[half:]))
		p.below = slices.Delete(p.below, half, pageSize)
	}
	return upper
}

// adopt makes sorted items, or branches, all that p holds.
func (p *page) adopt(items []*item, below []branch) {
	p.items, p.below = items, below
	for _, it := range items {
		it.page = p
	}
	for _, b := range below {
		b.page.parent = p
	}
}

// remove takes an item out of its leaf, p.
func (p *page) remove(it *item) {
	i := slices.Index(p.items, it)
	p.items = shrunk(slices.Delete(p.items, i, i+1))
	for ; len(p.items)+len(p.below) == 0 && p.parent != nil; p = p.parent {
		up := p.parent
		if up.below = slices.DeleteFunc(up.below, func(b branch) bool { return b.page == p }); len(up.below) == 0 {
			up.below = nil
		}
	}
}

// walk yields the items from the key start on, and reports whether yield wants more.
func (p *page) walk(start string, yield func(*item) bool) bool {
	if p.below != nil {
		for _, b := range p.below[p.seek(start):] {
			if !b.page.walk(start, yield) {
				return false
			}
			start = ""
		}
		return true
	}
	items := p.sorted()
	if start != "" {
		items = items[sort.Search(len(items), func(i int) bool { return items[i].key >= start }):]
	}
	for _, it := range items {
		if !yield(it) {
			return false
		}
	}
	return true
}
