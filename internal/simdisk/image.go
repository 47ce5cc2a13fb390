package simdisk

import (
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

// An inode numbers a node. The root folder is 1, and 0 is none.
type inode int

const root inode = 1

type entry struct {
	folder inode
	name   string
}

// A move is one atomic change to the names: without from it is a creation, without to a removal.
type move struct {
	node     inode
	from, to entry
	unsynced []inode // the folders whose sync it still waits for
}

func (m move) apply(names map[entry]inode) {
	delete(names, m.from)
	if m.to != (entry{}) {
		names[m.to] = m.node
	}
}

// An Image is a disk at one moment, with its page cache. To mount it as it is, is to go on after
// the death of the process. It never changes.
type Image struct {
	nodes          map[inode]*node
	names, durable map[entry]inode
	moves          []move // from durable to names
	last           inode
}

// ImageOf returns a synced disk that holds files, by their slash-separated paths from the root.
func ImageOf(files map[string][]byte) *Image {
	im := &Image{nodes: map[inode]*node{root: {folder: true}}, names: map[entry]inode{}, last: root}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		at, parts := root, strings.Split(name, "/")
		for i, part := range parts {
			e := entry{at, part}
			if im.names[e] == 0 {
				n := &node{folder: true}
				if i == len(parts)-1 {
					n = fileOf(files[name])
				}
				im.names[e] = im.add(n)
			}
			at = im.names[e]
		}
	}
	im.durable = maps.Clone(im.names)
	return im
}

func fileOf(data []byte) *node {
	n := newFile(len(data))
	for i := range n.cached {
		var s sector
		if copy(s[:], data[i*sectorSize:]); s != *zeros {
			n.cached[i] = new(s)
		}
	}
	copy(n.durable, n.cached)
	n.durableSize = n.size
	return n
}

// Files returns what a program would read from the image, in the form that ImageOf takes.
func (im *Image) Files() map[string][]byte {
	files := map[string][]byte{}
	im.walk(root, "", func(name string, n *node) {
		files[name] = make([]byte, n.size)
		n.read(files[name])
	})
	return files
}

func (im *Image) walk(folder inode, prefix string, visit func(string, *node)) {
	for e, id := range im.names {
		switch {
		case e.folder != folder:
		case im.nodes[id].folder:
			im.walk(id, path.Join(prefix, e.name), visit)
		default:
			visit(path.Join(prefix, e.name), im.nodes[id])
		}
	}
}

// Cut returns the image after a power cut. All that was synced is kept, and of the other sectors,
// sizes and names a subset that rng picks, with other odds for each file.
func (im *Image) Cut(rng *rand.Rand) *Image {
	return im.cut(rng, func() func() bool {
		odds := [...]float64{0, 0.1, 0.5, 0.9, 0.98, 1}[rng.IntN(6)]
		return func() bool { return rng.Float64() < odds }
	})
}

// Synced returns the image after the power cut that keeps nothing unsynced.
func (im *Image) Synced() *Image {
	return im.cut(nil, func() func() bool { return func() bool { return false } })
}

func (im *Image) cut(rng *rand.Rand, newCoin func() func() bool) *Image {
	c := &Image{nodes: map[inode]*node{}, durable: maps.Clone(im.durable), moves: im.moves, last: im.last}
	keep := newCoin()
	c.commit(func(move) bool { return keep() })
	c.names, c.moves = maps.Clone(c.durable), nil
	for _, id := range slices.Sorted(maps.Keys(im.nodes)) {
		c.nodes[id] = im.nodes[id].cut(rng, newCoin())
	}
	return c
}

// commit makes the chosen moves durable. A move takes with it the earlier ones of the same names,
// since no file system gives a name to one file before it has taken it from another.
func (im *Image) commit(chosen func(move) bool) {
	needed := map[entry]bool{}
	var done, left []move
	for _, m := range slices.Backward(im.moves) {
		if chosen(m) || needed[m.from] || needed[m.to] {
			needed[m.from], needed[m.to] = true, true
			delete(needed, entry{})
			done = append(done, m)
		} else {
			left = append(left, m)
		}
	}
	for _, m := range slices.Backward(done) {
		m.apply(im.durable)
	}
	slices.Reverse(left)
	im.moves = left
}

func (im *Image) add(n *node) inode {
	im.last++
	im.nodes[im.last] = n
	return im.last
}

func (im *Image) clone() *Image {
	c := &Image{nodes: map[inode]*node{}, names: maps.Clone(im.names), durable: maps.Clone(im.durable), moves: slices.Clone(im.moves), last: im.last}
	for id, n := range im.nodes {
		c.nodes[id] = n.clone()
	}
	return c
}
