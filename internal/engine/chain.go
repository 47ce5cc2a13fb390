package engine

import (
	"slices"
	"sort"

	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A chain is a log's files as of one moment. It learns what they hold from their headers on
// demand, so that neither Open nor the heap grows with their number.
type chain struct {
	*folder.Folder
	atlas        atlas
	first, front uint64 // the first file and the first record
	tail         format.Extent
}

// chain needs mu.
func (l *Log) chain() chain {
	return chain{Folder: &l.Folder, atlas: l.atlas, first: l.state.FirstFile, front: l.state.Front, tail: l.tail}
}

// around narrows the search for seq to the files between its neighbours in the cache. It needs mu.
func (l *Log) around(seq uint64) chain {
	c, files := l.chain(), l.cache.files
	i := sort.Search(len(files), func(i int) bool { return seq < files[i].extent.Next })
	if i > 0 && files[i-1].extent.Next > c.front {
		c.first, c.front = files[i-1].extent.ID+1, files[i-1].extent.Next
	}
	if i < len(files) {
		c.tail = files[i].extent
	}
	return c
}

// find returns the extent that holds seq. Most files hold equally many records, so it guesses twice
// by proportion, and only then bisects.
func (c chain) find(seq uint64) (format.Extent, error) {
	if seq >= c.tail.First {
		return c.tail, nil
	}
	lo, hi := c.first, c.tail.ID
	lost := &CorruptError{First: c.front, Last: c.tail.First - 1}
	for try := 0; lo < hi; try++ {
		guess := lo + (hi-lo)/2
		if try < 2 && lost.First <= seq && seq <= lost.Last {
			share := float64(seq-lost.First) / (float64(lost.Last-lost.First) + 1)
			guess = min(lo+uint64(share*float64(hi-lo)), hi-1)
		}
		e, ok, err := c.describeAny(guess, hi)
		switch {
		case err != nil:
			return e, err
		case !ok:
			hi = guess
		case seq < e.First:
			hi, lost.Last = guess, e.First-1
		case seq >= e.Next:
			lo, lost.First = e.ID+1, max(e.Next, c.front)
		default:
			return e, nil
		}
	}
	lost.File = c.SegmentPath(lo)
	return format.Extent{}, lost
}

// describeAny describes the first of the files from id to before limit that can be described.
func (c chain) describeAny(id, limit uint64) (e format.Extent, ok bool, err error) {
	if e, ok, err = c.describe(id); ok || err != nil {
		return e, ok, err
	}
	present, err := c.Segments()
	for err == nil && !ok {
		i, _ := slices.BinarySearch(present, id+1)
		if i == len(present) {
			break
		}
		// An absent file is described by its successor.
		if id = max(id+1, present[i]-1); id >= limit {
			break
		}
		e, ok, err = c.describe(id)
	}
	return e, ok, err
}

// describe returns a file's extent, from its successor's header or else from the file itself.
func (c chain) describe(id uint64) (e format.Extent, ok bool, err error) {
	if id == c.tail.ID {
		return c.tail, true, nil
	}
	if f := c.atlas[id]; f != nil {
		return f.Extent, true, nil
	}
	return c.Describe(id)
}
