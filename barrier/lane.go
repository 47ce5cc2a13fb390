package barrier

import "encoding/binary"

// A lane is a queue of held items along which the level never falls. They lie in chunks, which are
// read in this order: head, runs, buffers, tail.
type lane struct {
	head    []byte // the rest of the chunk that is being read
	runs    []run
	buffers [][]byte
	tail    []byte // the chunk that is being filled

	// The first item's place in line. Until the next peek both may be too low.
	arrival uint64
	level   int64

	next uint64 // the arrival behind that of the last item
	top  int64  // the level of the last item
}

// A run is the addresses of chunks that were spilled one after the other.
type run struct{ from, to int64 }

// An entry is an item in a chunk. The part in brackets is left out for the usual item, which has
// no Checkpoint and arrived right behind the one before it, at the same level.
//
//	0        8     16
//	| fields | seq | [ arrival | level | checkpoint ] data ...
//
// From the lowest bit, the fields are 1 for a long entry, 2 of kind, 30 of channel and 31 of length.
const (
	shortEntry  = 16
	longEntry   = 40
	maxChannels = 1 << 30
)

var le = binary.LittleEndian

// put adds an item for which the tail has room.
func (l *lane) put(arrival uint64, level int64, it *Item) {
	fields := uint64(it.Kind)<<1 | uint64(it.Channel)<<3 | uint64(len(it.Data))<<33
	e, size := l.tail[len(l.tail):cap(l.tail)], shortEntry
	if arrival != l.next || level != l.top || it.Checkpoint != 0 {
		fields, size = fields|1, longEntry
		le.PutUint64(e[16:], arrival)
		le.PutUint64(e[24:], uint64(level))
		le.PutUint64(e[32:], uint64(it.Checkpoint))
	}
	le.PutUint64(e, fields)
	le.PutUint64(e[8:], it.Seq)
	l.next, l.top = arrival+1, level
	l.tail = l.tail[:len(l.tail)+size+copy(e[size:], it.Data)]
}

// extend ends the tail, and goes on in b.
func (l *lane) extend(b []byte) {
	if cap(l.tail) > 0 {
		l.buffers = append(l.buffers, l.tail)
	}
	l.tail = b
}

func (l *lane) addRun(from, to int64) {
	if last := len(l.runs) - 1; last >= 0 && l.runs[last].to == from {
		l.runs[last].to = to
		return
	}
	l.runs = append(l.runs, run{from, to})
}

// peek reads the place in line of the head's first item.
func (l *lane) peek() {
	if l.head[0]&1 != 0 {
		l.arrival, l.level = le.Uint64(l.head[16:]), int64(le.Uint64(l.head[24:]))
	}
}

// pop removes the item that peek saw. Its Data points into the chunk, which is never written again.
func (l *lane) pop(it *Item) {
	fields, start := le.Uint64(l.head), shortEntry
	it.Kind, it.Channel, it.Seq = Kind(fields>>1&3), int(fields>>3%maxChannels), le.Uint64(l.head[8:])
	it.Checkpoint, it.Data = 0, nil
	if fields&1 != 0 {
		it.Checkpoint, start = int64(le.Uint64(l.head[32:])), longEntry
	}
	end := start + int(fields>>33)
	if end > start {
		it.Data = l.head[start:end:end]
	}
	l.head = l.head[end:]
	l.arrival++
}
