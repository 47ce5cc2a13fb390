package barrier

import (
	"container/heap"
	"fmt"
	"slices"

	"github.com/shale/shale/internal/scratch"
)

// A hold keeps items until their level is decided, and gives them back in their order of arrival.
//
// It deals them onto lanes as in a game of patience: an item goes behind the highest level that is
// not above its own. Levels never fall along a lane, so if a lane's first item must wait, all of it
// must, and no item is ever skipped or moved. Channels that keep pace share a lane, whatever their
// number; a channel that runs ahead needs one, however far it runs.
type hold struct {
	lanes   []*lane // by the falling level of their last items
	ready   readyLanes
	waiting []*lane // those whose first item is known not to be decided
	arrived uint64  // numbers the items

	items, bytes int64
	scratch      *scratch.Space
	spilled      int64
	limit        int64
	memory       int64    // the capacity of the lanes' buffers, and of the spare ones
	spare        [][]byte // buffers to fill again
}

// The size of a buffer, and so of a record in a spill file. It shrinks if there are many lanes.
const (
	minChunk = 1 << 10
	maxChunk = 32 << 10
)

// add copies an item, since its Data may be a small part of a large buffer. It cannot fail: the
// caller spills afterwards.
func (h *hold) add(level int64, it *Item) {
	l := h.laneFor(level)
	if size := longEntry + len(it.Data); size > cap(l.tail)-len(l.tail) {
		l.extend(h.buffer(size))
	}
	l.put(h.arrived, level, it)
	h.arrived++
	h.items++
	h.bytes += int64(len(it.Data))
}

func (h *hold) laneFor(level int64) *lane {
	i, end := 0, len(h.lanes)
	for i < end {
		if mid := int(uint(i+end) / 2); h.lanes[mid].top > level {
			i = mid + 1
		} else {
			end = mid
		}
	}
	if i == len(h.lanes) {
		l := &lane{arrival: h.arrived, level: level, next: h.arrived, top: level}
		h.lanes, h.waiting = append(h.lanes, l), append(h.waiting, l)
	}
	return h.lanes[i]
}

// buffer returns an empty buffer with room for need bytes.
func (h *hold) buffer(need int) []byte {
	size := int(min(max(h.limit/int64(2*len(h.lanes)), minChunk), maxChunk))
	if need > size/4 {
		size = max(1, size/need) * need // Large items tend to be of one size, and would leave large gaps.
	}
	for last := len(h.spare) - 1; last >= 0; last-- {
		b := h.spare[last]
		h.spare[last], h.spare = nil, h.spare[:last]
		if need <= cap(b) && size/2 <= cap(b) && cap(b) <= 2*size {
			return b
		}
		h.memory -= int64(cap(b))
	}
	h.memory += int64(size)
	return make([]byte, 0, size)
}

// isFull reports whether it is time to spill.
func (h *hold) isFull() bool { return h.memory > h.limit }

// spill moves all that is in memory to the files, and keeps as many buffers as the limit allows.
// After an error each item is in one place or the other, and spill may be called again.
func (h *hold) spill() error {
	for _, l := range h.lanes {
		for l.extend(nil); len(l.buffers) > 0; l.buffers[0], l.buffers = nil, l.buffers[1:] {
			b := l.buffers[0]
			if len(b) > 0 {
				from, to, err := h.scratch.Append(b)
				if err != nil {
					return fmt.Errorf("spill: %w", err)
				}
				l.addRun(from, to)
				h.spilled += to - from
			}
			h.recycle(b[:0])
		}
	}
	return nil
}

func (h *hold) recycle(b []byte) {
	if h.memory > h.limit || cap(b) < minChunk/2 {
		h.memory -= int64(cap(b))
		return
	}
	h.spare = append(h.spare, b)
}

// wake readies the lanes that were waiting for a level up to decided.
func (h *hold) wake(decided int64) {
	h.waiting = slices.DeleteFunc(h.waiting, func(l *lane) bool {
		if l.level <= decided {
			heap.Push(&h.ready, l)
		}
		return l.level <= decided
	})
}

// hasReady reports whether take may find an item.
func (h *hold) hasReady() bool { return len(h.ready) > 0 }

// take removes the earliest item whose level is decided, if there is one.
func (h *hold) take(decided int64, it *Item) (ok bool, err error) {
	for len(h.ready) > 0 {
		l := h.ready[0]
		if len(l.head) == 0 {
			if err := h.load(l); err != nil {
				return false, err
			}
			continue
		}
		if l.peek(); l.level > decided {
			h.waiting = append(h.waiting, l)
			heap.Pop(&h.ready)
		} else if h.ready.overtaken() {
			heap.Fix(&h.ready, 0)
		} else {
			l.pop(it)
			h.items--
			h.bytes -= int64(len(it.Data))
			return true, nil
		}
	}
	return false, nil
}

// load gives the first ready lane its next chunk to read, or drops the lane if it has none.
func (h *hold) load(l *lane) (err error) {
	switch {
	case len(l.runs) > 0:
		r := &l.runs[0]
		if l.head, r.from, err = h.scratch.Take(r.from); err != nil {
			return fmt.Errorf("replay: %w", err)
		}
		if r.from == r.to {
			l.runs = l.runs[1:]
		}
	case len(l.buffers) > 0:
		l.head, l.buffers[0], l.buffers = l.buffers[0], nil, l.buffers[1:]
		h.memory -= int64(cap(l.head))
	case len(l.tail) > 0:
		// The rest of the buffer is still of use, which counts when alignments are short.
		l.head, l.tail = l.tail, l.tail[len(l.tail):]
		h.memory -= int64(len(l.head))
	default:
		heap.Pop(&h.ready)
		h.drop(l)
	}
	return nil
}

// drop forgets an empty lane. With the last go the spare buffers, but for one.
func (h *hold) drop(l *lane) {
	h.lanes = slices.DeleteFunc(h.lanes, func(other *lane) bool { return other == l })
	if len(h.lanes) == 0 {
		clear(h.spare)
		h.spare, h.memory = h.spare[:0], int64(cap(l.tail))
	}
	h.recycle(l.tail)
}

func (h *hold) close() error {
	*h = hold{scratch: h.scratch, spilled: h.spilled}
	return h.scratch.Close()
}

// readyLanes is a heap of the lanes whose first item may be decided, by its arrival.
type readyLanes []*lane

// overtaken reports whether the first lane has fallen behind another.
func (r readyLanes) overtaken() bool {
	return len(r) > 1 && r.Less(1, 0) || len(r) > 2 && r.Less(2, 0)
}

func (r readyLanes) Len() int           { return len(r) }
func (r readyLanes) Less(i, j int) bool { return r[i].arrival < r[j].arrival }
func (r readyLanes) Swap(i, j int)      { r[i], r[j] = r[j], r[i] }
func (r *readyLanes) Push(l any)        { *r = append(*r, l.(*lane)) }

func (r *readyLanes) Pop() any {
	*r = slices.Delete(*r, len(*r)-1, len(*r))
	return nil
}
