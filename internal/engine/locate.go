package engine

import "github.com/shale/shale/internal/format"

// A place is a bound in a file: the records before seq start before off, the others at or after.
type place struct {
	seq uint64
	off int
}

// locate returns the offset and the header of record seq. If that header is damaged, it returns
// the places between which all records are lost instead.
//
// There is no index. A header is valid only where it was written and carries its ordinal, so the
// file itself can be searched by interpolation: one probe where records are of one size, a few
// where they are not, and a damaged header is just one that is never found.
func (v *view) locate(data []byte, seq uint64) (h format.RecordHeader, lo, hi place, found bool) {
	lo, hi = place{v.First, format.Start}, place{v.Next, v.End}
	if last := v.last.Load(); last != 0 {
		if near := (place{v.First + last>>32, int(uint32(last))}); near.seq <= seq {
			lo = near
		}
	}
	for probes := 0; lo.off < hi.off; probes++ {
		from := guess(lo, hi, seq, probes)
		h, off, ok := format.FindRecord(data, from, hi.off, v.Salt)
		switch at := v.First + uint64(h.Ordinal); {
		case !ok:
			hi.off = from
		case at == seq:
			return h, place{seq, off}, hi, true
		case at < seq:
			lo = place{at + 1, off + h.Size()}
		default:
			hi = place{min(at, hi.seq), from}
		}
	}
	return h, lo, hi, false
}

// guess returns an offset from lo.off to before hi.off at which to look for seq.
func guess(lo, hi place, seq uint64, probes int) int {
	const (
		// A step to the next header costs about as much as searching this many bytes for one.
		stepBytes = 256
		// After this many probes the sizes are skewed, and halving is surer.
		patience = 8
	)
	before, records, span := seq-lo.seq, hi.seq-lo.seq, uint64(hi.off-lo.off)
	switch {
	case before <= 2 || probes > 0 && before*stepBytes*records <= span:
		return lo.off
	case probes >= patience && probes%2 == 0:
		return lo.off + int(span/2)&^(format.Align-1)
	}
	return lo.off + int(span*before/records)&^(format.Align-1)
}

// remember notes a record's place for the next reader, who most often wants it or the next.
func (v *view) remember(seq uint64, off int) { v.last.Store((seq-v.First)<<32 | uint64(off)) }
