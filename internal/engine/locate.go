package engine

import (
	"math/bits"
	"sync/atomic"

	"github.com/shale/shale/internal/format"
)

// A header is valid only where it was written, and carries its ordinal, so a file can be searched
// for a record without an index: one probe finds it where all are of one size. Only a file of mixed
// sizes that is read at random gets an index, which its readers fill as they go.

// A place is a bound in a file: the records before seq start before off, the others at or after.
type place struct {
	seq uint64
	off int
}

// A finder is what the readers of a file have learnt of it.
type finder struct {
	last   atomic.Uint64 // the ordinal and the offset of the record that was last read
	index  atomic.Pointer[index]
	misses atomic.Int32 // the searches that one probe did not end
}

// An index holds the offset of each record whose ordinal is a multiple of 1<<shift, or 0.
type index struct {
	shift   int
	offsets []atomic.Uint32
}

// locate returns the header of record seq, which lies at lo. If that header is damaged, all records
// from lo to before next are lost.
func (v *view) locate(data []byte, seq uint64) (h format.RecordHeader, lo place, next uint64, found bool) {
	ix := v.index.Load()
	for lo = v.near(data, seq, ix); ; {
		h, off, ok := v.probe(data, lo.off, len(data))
		at := v.First + uint64(h.Ordinal)
		if !ok {
			return h, lo, v.Next, false
		}
		if at > seq {
			return h, lo, min(at, v.Next), false
		}
		ix.note(h.Ordinal, off)
		if at == seq {
			return h, place{seq, off}, at + 1, true
		}
		lo = place{at + 1, off + h.Size()}
	}
}

// probe finds the first header in a range. It touches the next cache lines first, so that memory
// fetches a small record's payload together with its header and not after it.
func (v *view) probe(data []byte, from, to int) (format.RecordHeader, int, bool) {
	const line = 64
	if len(data)-from > 3*line {
		v.fetched = data[from+line] ^ data[from+2*line] ^ data[from+3*line]
	}
	return format.FindRecord(data, from, to, v.Salt)
}

// near returns a place from which the walk to seq is short, if it can.
func (v *view) near(data []byte, seq uint64, ix *index) place {
	const shortWalk = 2
	lo := place{v.First, format.Start}
	if last := v.last.Load(); last != 0 && v.First+last>>32 <= seq {
		lo = place{v.First + last>>32, int(uint32(last))}
	}
	if seq-lo.seq <= shortWalk {
		return lo
	}
	if ordinal := seq - v.First; ix.covers(ordinal) {
		seq = v.First + ordinal>>ix.shift<<ix.shift
		if off := ix.offsets[ordinal>>ix.shift].Load(); off != 0 {
			return place{seq, int(off)}
		}
		if lo.seq >= seq {
			return lo
		}
	}
	lo, probes := v.interpolate(data, seq, lo)
	if probes > 1 && !ix.covers(seq-v.First) {
		v.considerIndex()
	}
	return lo
}

// interpolate moves lo towards seq by guessing where it lies. The work is bounded, since a guess
// may fall into a huge payload.
func (v *view) interpolate(data []byte, seq uint64, lo place) (_ place, probes int) {
	const maxProbes, maxSearch = 12, 8 << 10
	for hi := (place{v.Next, v.End}); probes < maxProbes && lo.seq < seq && lo.off < hi.off; {
		probes++
		from := lo.off + int(uint64(hi.off-lo.off)*(seq-lo.seq)/(hi.seq-lo.seq))&^(format.Align-1)
		h, off, ok := v.probe(data, from, from+min(hi.off-from, maxSearch))
		switch at := v.First + uint64(h.Ordinal); {
		case !ok:
			hi.off = from
		case at <= seq:
			if lo = (place{at, off}); seq-at < 4 {
				return lo, probes + int(seq-at)
			}
		default:
			hi = place{at, from}
		}
	}
	return lo, probes
}

// considerIndex makes an index once enough searches would have gained by it. It is sparse enough to
// take at most a 64th of the file's size.
func (v *view) considerIndex() {
	const enough, bytesPerEntry = 32, 256
	if v.misses.Add(1)%enough != 0 {
		return
	}
	mean := max(uint64(v.End)/(v.Next-v.First), format.RecordHeaderSize)
	shift := bits.Len64((bytesPerEntry - 1) / mean)
	// The tail's index has room for the records to come.
	v.index.Store(&index{shift, make([]atomic.Uint32, uint64(len(v.data))/mean>>shift+1)})
}

func (ix *index) covers(ordinal uint64) bool {
	return ix != nil && ordinal>>ix.shift < uint64(len(ix.offsets))
}

func (ix *index) note(ordinal uint32, off int) {
	if ix.covers(uint64(ordinal)) && ordinal&(1<<ix.shift-1) == 0 {
		if entry := &ix.offsets[ordinal>>ix.shift]; entry.Load() == 0 {
			entry.Store(uint32(off))
		}
	}
}

// remember notes a record's place for the next reader, who most often wants it or the next.
func (v *view) remember(seq uint64, off int) { v.last.Store((seq-v.First)<<32 | uint64(off)) }
