package format

import (
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A record is a header, its payload, and padding up to a multiple of Align:
//
//	0      4         7       8             12           16
//	| length | ordinal | flags | payload sum | header check | payload ...
//
// The header check covers the other fields, the file's salt and the record's offset. A record is
// therefore valid only in its place and in this life of its file.
const (
	RecordHeaderSize = 16
	Align            = 8
	// MaxRecords is how many records one file can number.
	MaxRecords = 1 << 24
)

const (
	flagRecord = 1 << iota // always set, so that zeros are never a record
	flagMore               // the next record belongs to the same batch
	knownFlags = flagRecord | flagMore
)

// piece bounds the work of one call into assembly, which the garbage collector cannot interrupt.
const piece = 1 << 20

// A RecordHeader is a header that passed its check.
type RecordHeader struct {
	Length  uint32
	Ordinal uint32 // the record's number within its file, from 0
	Sum     uint32
	flags   uint8
}

// More reports whether the record's batch goes on behind it.
func (h RecordHeader) More() bool { return h.flags&flagMore != 0 }

// Known reports whether this code understands all of the record's flags.
func (h RecordHeader) Known() bool { return h.flags&^knownFlags == 0 }

// Plausible reports whether a writer sets such flags. It is all that can be said without the salt.
func (h RecordHeader) Plausible() bool { return h.flags&flagRecord != 0 && h.Known() }

// Size returns the room that the record takes.
func (h RecordHeader) Size() int { return RecordSize(int(h.Length)) }

// Payload returns the unchecked payload of the record at off, with its capacity capped.
func (h RecordHeader) Payload(file []byte, off int) []byte {
	start := off + RecordHeaderSize
	end := start + int(h.Length)
	return file[start:end:end]
}

// RecordSize returns the room that a payload of the given length takes.
func RecordSize(length int) int { return RecordHeaderSize + (length+Align-1)&^(Align-1) }

// Sum returns a payload's checksum: the low half of its XXH64.
func Sum(payload []byte) uint32 {
	if len(payload) > piece {
		return sumInPieces(payload)
	}
	return uint32(xxhash.Sum64(payload))
}

func sumInPieces(payload []byte) uint32 {
	var digest xxhash.Digest
	digest.Reset()
	for part := range slices.Chunk(payload, piece) {
		_, _ = digest.Write(part) // It never fails.
	}
	return uint32(digest.Sum64())
}

// PutRecord writes a record at off. The header goes last, so that a reader in another process
// seldom meets it before its payload.
func PutRecord(file []byte, off int, salt uint64, ordinal uint32, more bool, sum uint32, payload []byte) {
	EncodeRecord(file[off:], off, salt, ordinal, more, sum, payload)
}

// EncodeRecord is PutRecord into the start of a buffer, whose bytes are bound for off.
func EncodeRecord(to []byte, off int, salt uint64, ordinal uint32, more bool, sum uint32, payload []byte) {
	fields := uint64(len(payload)) | uint64(ordinal)<<32 | flagRecord<<56
	if more {
		fields |= flagMore << 56
	}
	checks := uint64(sum) | uint64(headerCheck(fields, sum, off, salt))<<32
	record := to[:RecordHeaderSize+len(payload)]
	header := (*[RecordHeaderSize]byte)(record)
	if len(payload) > piece {
		copyInPieces(record[RecordHeaderSize:], payload)
	} else {
		copy(record[RecordHeaderSize:], payload)
	}
	le.PutUint64(header[:], fields)
	le.PutUint64(header[8:], checks)
}

//go:noinline
func copyInPieces(to, from []byte) {
	for part := range slices.Chunk(from, piece) {
		to = to[copy(to, part):]
	}
}

// ParseRecord returns the header at off, if it passes its check and its record lies within file.
func ParseRecord(file []byte, off int, salt uint64) (RecordHeader, bool) {
	room := len(file) - off - RecordHeaderSize
	if room < 0 {
		return RecordHeader{}, false
	}
	header := file[off : off+RecordHeaderSize]
	fields, checks := le.Uint64(header), le.Uint64(header[8:])
	h := RecordHeader{
		Length:  uint32(fields),
		Ordinal: uint32(fields>>32) % MaxRecords,
		Sum:     uint32(checks),
		flags:   uint8(fields >> 56),
	}
	return h, h.Length <= uint32(room&^(Align-1)) && h.flags&flagRecord != 0 &&
		uint32(checks>>32) == headerCheck(fields, h.Sum, off, salt)
}

// FindRecord returns the first valid header that starts in [from, to), and its offset.
func FindRecord(file []byte, from, to int, salt uint64) (h RecordHeader, off int, ok bool) {
	to = min(to, len(file)-RecordHeaderSize+1)
	for off = from; off < to; off += Align {
		// Most bytes fail on the length alone.
		if le.Uint32(file[off:]) > uint32(len(file)) {
			continue
		}
		if h, ok = ParseRecord(file, off, salt); ok {
			return h, off, true
		}
	}
	return RecordHeader{}, to, false
}

// headerCheck runs under the append lock, where two multiplications cost a third of an XXH64.
func headerCheck(fields uint64, sum uint32, off int, salt uint64) uint32 {
	const prime1, prime2 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F // XXH64's
	return uint32(fold(fold(fields^salt, prime1)^uint64(sum)^uint64(off)<<32, prime2) >> 32)
}

func fold(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return hi ^ lo
}
