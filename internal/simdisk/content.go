package simdisk

import (
	"maps"
	"math/rand/v2"
	"slices"
)

const (
	sectorSize = 512
	blockSize  = 4096
)

// A sector never changes once made, so that images can share it.
type sector [sectorSize]byte

var zeros = new(sector)

// A node is a folder, or a file as both the page cache and the device hold it.
type node struct {
	folder            bool
	size, durableSize int
	cached, durable   []*sector
	// unsynced holds each value that a sector had since its last flush, oldest first.
	// The kernel may have written any of them.
	unsynced map[int][]*sector
	// dropped marks the sectors of a failed flush. The cache takes them for clean.
	dropped map[int]bool
}

func newFile(size int) *node {
	blank := slices.Repeat([]*sector{zeros}, sectors(size))
	return &node{size: size, cached: blank, durable: slices.Clone(blank), unsynced: map[int][]*sector{}, dropped: map[int]bool{}}
}

func sectors(size int) int { return (size + sectorSize - 1) / sectorSize }

func (n *node) clone() *node {
	c := *n
	c.cached, c.durable = slices.Clone(n.cached), slices.Clone(n.durable)
	c.unsynced, c.dropped = maps.Clone(n.unsynced), maps.Clone(n.dropped)
	return &c
}

// read fills p from the cache.
func (n *node) read(p []byte) {
	for i, s := range n.cached[:sectors(min(len(p), n.size))] {
		copy(p[i*sectorSize:], s[:])
	}
}

// observe notes what was stored into the sectors [from, to) of the file's mapping.
func (n *node) observe(mapping []byte, from, to int) (changed bool) {
	for i := from; i < min(to, sectors(n.size)); i++ {
		if now := (*sector)(mapping[i*sectorSize:]); *now != *n.cached[i] {
			n.cached[i] = new(*now)
			n.unsynced[i] = append(slices.Clip(n.unsynced[i]), n.cached[i])
			delete(n.dropped, i)
			changed = true
		}
	}
	return changed
}

// flush writes the dirty sectors in [from, to) or, if it fails, marks them clean unwritten.
func (n *node) flush(from, to int, fails bool) {
	for i := range n.unsynced {
		switch {
		case i < from || i >= to || n.dropped[i]:
		case fails:
			n.dropped[i] = true
		default:
			n.durable[i] = n.cached[i]
			delete(n.unsynced, i)
		}
	}
	if !fails {
		n.durableSize = n.size
	}
}

// cut returns the file as a power cut leaves it.
func (n *node) cut(rng *rand.Rand, keep func() bool) *node {
	if n.folder {
		return &node{folder: true}
	}
	size := n.durableSize
	if keep() {
		size = n.size
		if n.size > n.durableSize && rng.IntN(8) == 0 {
			size = max(n.durableSize, rng.IntN(n.size)&^(blockSize-1))
		}
	}
	c := newFile(size)
	copy(c.durable, n.durable)
	for _, i := range slices.Sorted(maps.Keys(n.unsynced)) {
		if i < len(c.durable) && keep() {
			c.durable[i] = survivor(rng, n.durable[i], n.unsynced[i])
		}
	}
	c.durableSize = size
	copy(c.cached, c.durable)
	return c
}

// survivor picks what the device holds of a sector that was written to it: mostly the newest value,
// at times an earlier one, or a torn mix in which each byte is old or new.
func survivor(rng *rand.Rand, old *sector, values []*sector) *sector {
	switch rng.IntN(16) {
	case 0, 1:
		return values[rng.IntN(len(values))]
	case 2:
		torn, at := *old, rng.IntN(sectorSize)
		copy(torn[:at], values[len(values)-1][:])
		return &torn
	case 3:
		torn := *values[rng.IntN(len(values))]
		for range 1 + rng.IntN(64) {
			at := rng.IntN(sectorSize)
			torn[at] = old[at]
		}
		return &torn
	}
	return values[len(values)-1]
}
