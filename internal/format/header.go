package format

import (
	"math"

	"github.com/cespare/xxhash/v2"
)

// A segment file is a header, a seal, and records from offset Start:
//
//	0          32      40     48                  96      104    128
//	| identity | epoch | salt | previous extent | check | seal | records ...
const (
	Start      = 128
	SealOffset = 104
	extentSize = 48
)

// An Extent describes the records of one file.
type Extent struct {
	ID          uint64 // a log's files are numbered without gaps
	Salt        uint64 // random, and new in each life of the file
	First, Next uint64 // the file holds the records from First to before Next
	End         int    // the offset behind its last record
	Bytes       uint64 // the payload bytes that were appended to the log up to End
}

// Add counts one more record with a payload of the given length.
func (e *Extent) Add(length int) {
	e.Next++
	e.End += RecordSize(length)
	e.Bytes += uint64(length)
}

func (e Extent) put(b []byte) {
	_ = b[extentSize-1]
	le.PutUint64(b, e.ID)
	le.PutUint64(b[8:], e.Salt)
	le.PutUint64(b[16:], e.First)
	le.PutUint64(b[24:], e.Next)
	le.PutUint64(b[32:], uint64(e.End))
	le.PutUint64(b[40:], e.Bytes)
}

func parseExtent(b []byte) (Extent, bool) {
	e := Extent{
		ID:    le.Uint64(b),
		Salt:  le.Uint64(b[8:]),
		First: le.Uint64(b[16:]),
		Bytes: le.Uint64(b[40:]),
	}
	return e.endingAt(le.Uint64(b[24:]), le.Uint64(b[32:]))
}

// endingAt sets Next and End from stored numbers, and reports whether any file could have them.
func (e Extent) endingAt(next, end uint64) (Extent, bool) {
	e.Next, e.End = next, int(end)
	return e, e.ID < math.MaxInt64 && 0 < e.First && e.First <= next && next-e.First <= MaxRecords &&
		Start <= end && end < math.MaxInt32 && end%Align == 0
}

// A Header is written once, when its file becomes the log's tail. It closes the file before it,
// so each file is described in two places and a roll touches only the new one.
type Header struct {
	Identity
	Epoch uint64 // the manifest's, when the file was begun
	Salt  uint64
	Prev  Extent
}

// Extent returns the extent of the header's own file before its first record.
func (h Header) Extent() Extent {
	return Extent{ID: h.Prev.ID + 1, Salt: h.Salt, First: h.Prev.Next, Next: h.Prev.Next, End: Start, Bytes: h.Prev.Bytes}
}

// Put writes the header at the start of a file.
func (h Header) Put(file []byte) {
	h.put(file)
	le.PutUint64(file[32:], h.Epoch)
	le.PutUint64(file[40:], h.Salt)
	h.Prev.put(file[48:])
	le.PutUint64(file[96:], xxhash.Sum64(file[:96]))
}

// ParseHeader returns the header in a file's first Start bytes, if it is valid.
func ParseHeader(start *[Start]byte) (Header, bool) {
	id, isOurs := parseIdentity(start[:])
	prev, isSane := parseExtent(start[48:])
	h := Header{Identity: id, Epoch: le.Uint64(start[32:]), Salt: le.Uint64(start[40:]), Prev: prev}
	return h, isOurs && isSane && le.Uint64(start[96:]) == xxhash.Sum64(start[:96])
}

// PutSeal records in a file that it was cut to e. Valid records may lie behind a cut, and without
// the seal they would come back if the next file's header were lost.
func PutSeal(file []byte, e Extent) {
	seal := file[SealOffset:Start]
	le.PutUint64(seal, e.Next)
	le.PutUint64(seal[8:], uint64(e.End))
	le.PutUint64(seal[16:], xxhash.Sum64(seal[:16])^e.Salt)
}

// ParseSeal returns e as its file's seal ends it, if the file has one.
func ParseSeal(start *[Start]byte, e Extent) (Extent, bool) {
	seal := start[SealOffset:]
	e, isSane := e.endingAt(le.Uint64(seal), le.Uint64(seal[8:]))
	return e, isSane && le.Uint64(seal[16:]) == xxhash.Sum64(seal[:16])^e.Salt
}
