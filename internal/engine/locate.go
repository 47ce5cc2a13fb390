package engine

import (
	"math/bits"
	"sync/atomic"

	"github.com/shale/shale/internal/format"
)

// A header is valid only where it was written, and carries its ordinal, so a file can be searched
// for a record without an index: one probe finds it where all are of one size. A file of mixed
// sizes gets an index once its searches have cost as much as making one does.

// A place is a bound in a file: the records before seq start before off, the others at or after.
type place struct {
	seq uint64
	off int
}

// A finder is what the readers of a file have learnt of it.
type finder struct {
	last   atomic.Uint64 // the ordinal and the offset of the record that was last read
	index  atomic.Pointer[index]
	effort atomic.Uint64 // spent on searches since the index was made, in steps from header to header
}

// An index holds the offset of each record whose ordinal is a multiple of 1<<shift.
type index struct {
	shift   int
	offsets []uint32
}

// shortWalk is how many records ahead it is quicker to step than to search.
const shortWalk = 2

// locate returns the header of record seq, which lies at lo. If that header is damaged, all records
// from lo to before next are lost.
func (v *view) locate(data []byte, seq uint64) (h format.RecordHeader, lo place, next uint64, found bool) {
	for lo = v.near(data, seq); ; {
		h, off, ok := format.FindRecord(data, lo.off, len(data), v.Salt)
		switch at := v.First + uint64(h.Ordinal); {
		case !ok:
			return h, lo, v.Next, false
		case at > seq:
			return h, lo, min(at, v.Next), false
		case at == seq:
			return h, place{seq, off}, at + 1, true
		default:
			lo = place{at + 1, off + h.Size()}
		}
	}
}

// fetch touches the cache lines in which a record likely lies, so that memory sends its payload
// together with its header and not after it.
func (v *view) fetch(data []byte, off, size int) {
	const line, most = 64, 2 << 10
	var sum byte
	for end := min(off+min(size, most), len(data)) - 1; end > off; end -= line {
		sum ^= data[end]
	}
	v.fetched = sum
}

// near returns a place from which the walk to seq is short, if it can.
func (v *view) near(data []byte, seq uint64) place {
	lo := place{v.First, format.Start}
	if last := v.last.Load(); last != 0 && v.First+last>>32 <= seq {
		lo = place{v.First + last>>32, int(uint32(last))}
	}
	if seq-lo.seq <= shortWalk {
		return lo
	}
	if ix := v.index.Load(); ix != nil && (seq-v.First)>>ix.shift < uint64(len(ix.offsets)) {
		i := (seq - v.First) >> ix.shift
		if off := int(ix.offsets[i]); off != 0 {
			v.fetch(data, off, int(ix.offsets[min(int(i)+1, len(ix.offsets)-1)])-off)
			return place{v.First + i<<ix.shift, off}
		}
	}
	lo, effort := v.interpolate(data, seq, lo)
	if effort += seq - lo.seq; effort > 0 && v.effort.Add(effort) > v.Next-v.First && v.effort.Swap(0) > effort/2 {
		v.index.Store(v.makeIndex(data))
	}
	return lo
}

// interpolate moves lo towards seq by guessing where it lies, and says what the wrong guesses cost.
// The work is bounded, since a guess may fall into a huge payload.
func (v *view) interpolate(data []byte, seq uint64, lo place) (_ place, effort uint64) {
	const maxProbes, maxSearch, probeEffort = 12, 8 << 10, 32
	hi := place{v.Next, v.End}
	for range maxProbes {
		if lo.off >= hi.off {
			break
		}
		from := lo.off + int(uint64(hi.off-lo.off)*(seq-lo.seq)/(hi.seq-lo.seq))&^(format.Align-1)
		v.fetch(data, from, (hi.off-lo.off)/int(hi.seq-lo.seq))
		h, off, ok := format.FindRecord(data, from, from+min(hi.off-from, maxSearch), v.Salt)
		switch at := v.First + uint64(h.Ordinal); {
		case !ok:
			hi.off = from
		case at > seq:
			hi = place{at, from}
		case seq-at <= shortWalk:
			return place{at, off}, effort
		default:
			lo = place{at, off}
		}
		effort += probeEffort
	}
	return lo, effort
}

// makeIndex walks the headers. The index is sparse enough to take at most a 64th of the file's
// size, and has 0 where a header is damaged.
func (v *view) makeIndex(data []byte) *index {
	const bytesPerEntry = 256
	records := v.Next - v.First
	shift := bits.Len64((bytesPerEntry - 1) / max(uint64(len(data))/records, 1))
	ix := &index{shift, make([]uint32, (records-1)>>shift+1)}
	for from := format.Start; ; {
		h, off, ok := format.FindRecord(data, from, len(data), v.Salt)
		if !ok || uint64(h.Ordinal) >= records {
			return ix
		}
		if h.Ordinal&(1<<shift-1) == 0 {
			ix.offsets[h.Ordinal>>shift] = uint32(off)
		}
		from = off + h.Size()
	}
}

// remember notes a record's place for the next reader, who most often wants it or the next.
func (v *view) remember(seq uint64, off int) { v.last.Store((seq-v.First)<<32 | uint64(off)) }
