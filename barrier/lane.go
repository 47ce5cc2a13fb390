package barrier

import "encoding/binary"

// A lane is a queue of held items along which the level never falls. They lie in chunks, which are
// read in this order: head, runs, buffers, tail.
type lane struct {
	head    []byte // the rest of the chunk that is being read
	runs    []run
	buffers [][]byte
	tail    []byte // the chunk that is being filled

	// Of the first item, or of one before it until the next peek.
	arrival uint64
	level   int64
	top     int64 // the level of the last item
}

// A run is the addresses of chunks that were spilled one after the other.
type run struct{ from, to int64 }

// An entry is an item in a chunk:
//
//	0         8       16    24           32        36       40     41
//	| arrival | level | seq | checkpoint | channel | length | kind | data ...
const entrySize = 41

var le = binary.LittleEndian

// put adds an item for which the tail has room.
func (l *lane) put(arrival uint64, level int64, it *Item) {
	start := len(l.tail)
	l.tail = l.tail[:start+entrySize+len(it.Data)]
	e := (*[entrySize]byte)(l.tail[start:])
	le.PutUint64(e[0:], arrival)
	le.PutUint64(e[8:], uint64(level))
	le.PutUint64(e[16:], it.Seq)
	le.PutUint64(e[24:], uint64(it.Checkpoint))
	le.PutUint32(e[32:], uint32(it.Channel))
	le.PutUint32(e[36:], uint32(len(it.Data)))
	e[40] = byte(it.Kind)
	copy(l.tail[start+entrySize:], it.Data)
	l.top = level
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
func (l *lane) peek() { l.arrival, l.level = le.Uint64(l.head), int64(le.Uint64(l.head[8:])) }

// pop removes the head's first item. Its Data points into the chunk, which is never written again.
func (l *lane) pop(it *Item) {
	e := (*[entrySize]byte)(l.head)
	end := entrySize + int(le.Uint32(e[36:]))
	it.Seq, it.Checkpoint = le.Uint64(e[16:]), int64(le.Uint64(e[24:]))
	it.Channel, it.Kind = int(le.Uint32(e[32:])), Kind(e[40])
	it.Data = nil
	if end > entrySize {
		it.Data = l.head[entrySize:end:end]
	}
	l.head = l.head[end:]
}
