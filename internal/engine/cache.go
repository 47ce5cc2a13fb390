package engine

import (
	"cmp"
	"math/bits"
	"slices"
	"sort"
	"sync/atomic"
)

// A cache holds the mapped files that take no more records, in order. It is under Log.mu.
type cache struct {
	files []*file
	// It starts small, and grows only for readers who keep coming back for files that it has let go.
	misses, limit int
	latest        uint64 // the file that was last loaded
	// loose counts the mappings that are being made or unmade. Any of them may be of a dead file,
	// which Windows would refuse to rename.
	loose atomic.Int32
}

const (
	minMapped     = 32
	missesPerFile = 8
)

// missed counts a file that had to be loaded, unless its reader is going through the log in order.
func (c *cache) missed(id uint64) {
	if id != c.latest+1 && len(c.files) >= c.size() {
		c.misses++
	}
	c.latest = id
}

// settle takes back what the cache has grown by and no longer uses.
func (c *cache) settle() { c.misses = min(c.misses, max(len(c.files)-minMapped, 0)*missesPerFile) }

// size returns how many files may stay mapped.
func (c *cache) size() int {
	if bits.UintSize == 32 {
		return 4 // The address space is small.
	}
	return min(minMapped+c.misses/missesPerFile, cmp.Or(c.limit, 256))
}

func (c *cache) holding(seq uint64) *file {
	// Among a few files, a search by halves mispredicts more branches than it saves.
	const few = 16
	files := c.files
	for len(files) > few {
		if half := len(files) / 2; seq < files[half].extent.First {
			files = files[:half]
		} else {
			files = files[half:]
		}
	}
	for _, f := range slices.Backward(files) {
		if seq >= f.extent.First {
			if seq < f.extent.Next {
				return f
			}
			break
		}
	}
	return nil
}

func (c *cache) index(id uint64) int {
	return sort.Search(len(c.files), func(i int) bool { return id <= c.files[i].extent.ID })
}

func (c *cache) withID(id uint64) *file {
	if i := c.index(id); i < len(c.files) && c.files[i].extent.ID == id {
		return c.files[i]
	}
	return nil
}

func (c *cache) insert(f *file) { c.files = slices.Insert(c.files, c.index(f.extent.ID), f) }

// evict takes out the files that match. The caller unpins them.
func (c *cache) evict(match func(*file) bool) (evicted []*file) {
	c.files = slices.DeleteFunc(c.files, func(f *file) bool {
		if !match(f) {
			return false
		}
		if evicted = append(evicted, f); f.unused() {
			f.evictedFrom = c
			c.loose.Add(1)
		}
		return true
	})
	return evicted
}

// evictExcess brings the cache down to its size. Files that are in use stay, so that whoever
// reclaims one can see its readers.
func (c *cache) evictExcess() []*file {
	excess := len(c.files) - c.size()
	return c.evict(func(f *file) bool {
		if excess <= 0 || !f.unused() {
			return false
		}
		excess--
		return true
	})
}
