package format

import (
	"math"

	"github.com/cespare/xxhash/v2"
)

// TagSize is the length of the tag that opens the value of a note, a cell beside a queue's log, so that
// one cannot pass for another. Behind it stands one number in a cursor and in the roster, or a Ledger.
const TagSize = 8

// Tag returns the tag of the note in the named file.
func Tag(fileName string) []byte { return le.AppendUint64(nil, xxhash.Sum64String(fileName)) }

// A Ledger is what a queue's producer records beside the items:
//
//	0       8         16        24
//	| floor | dropped | refused | spans ...
type Ledger struct {
	Floor            uint64 // the item behind the last that was dropped
	Dropped, Refused uint64
	Spans            []Span // oldest first
}

// A Span dates the items before Next that no earlier span dates.
type Span struct {
	Next     uint64 // Unending while items are still being added to it
	From, To int64  // they were added between these times, in nanoseconds since 1970
}

const (
	// Unending is the Next of a span that has not ended.
	Unending = math.MaxUint64
	// MaxSpans is how many spans fit into a cell.
	MaxSpans = (MaxValue - TagSize - ledgerHeaderSize) / spanSize

	ledgerHeaderSize = 24
	spanSize         = 24
)

// Append appends the encoded ledger to b.
func (l *Ledger) Append(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, l.Floor), l.Dropped), l.Refused)
	for _, s := range l.Spans {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, s.Next), uint64(s.From)), uint64(s.To))
	}
	return b
}

// ParseLedger decodes a note's value. One that is too short is an empty ledger.
func ParseLedger(b []byte) (l Ledger) {
	if len(b) < ledgerHeaderSize {
		return l
	}
	l.Floor, l.Dropped, l.Refused = le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:])
	for b = b[ledgerHeaderSize:]; len(b) >= spanSize; b = b[spanSize:] {
		l.Spans = append(l.Spans, Span{Next: le.Uint64(b), From: int64(le.Uint64(b[8:])), To: int64(le.Uint64(b[16:]))})
	}
	return l
}

// NumberSize is the length of the value of a cursor or of the roster.
const NumberSize = 8

// AppendNumber appends the value of a cursor or of the roster to b.
func AppendNumber(b []byte, n uint64) []byte { return le.AppendUint64(b, n) }

// ParseNumber decodes the value of a cursor or of the roster. Any other value is 0.
func ParseNumber(b []byte) uint64 {
	if len(b) != NumberSize {
		return 0
	}
	return le.Uint64(b)
}
