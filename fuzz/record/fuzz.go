// Package record fuzzes the parsers of records, headers, slots and manifests.
package record

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/shale/shale/internal/format"
)

// Fuzz parses data as each thing that a store holds, and then as the payload of a record.
// It panics on a broken invariant.
func Fuzz(data []byte) int {
	start := [format.Start]byte{}
	copy(start[:], data)
	header, isHeader := format.ParseHeader(&start)
	if isHeader {
		again := start
		header.Put(again[:])
		require(again == start, "a header does not encode as it was parsed")
	}
	if e, ok := format.ParseSeal(&start, header.Extent()); ok {
		require(e.First <= e.Next && e.End >= format.Start, "a seal gives an impossible extent")
	}
	cells(data)
	found := scan(data, header.Salt)
	roundTrip(data, header.Salt, binary.LittleEndian.Uint32(start[:]))
	if found {
		return 1
	}
	return 0
}

func cells(data []byte) {
	slot := make([]byte, format.SlotSize)
	copy(slot, data)
	value := data[:min(len(data), format.ManifestSize)]
	if s, ok := format.ParseSlot(slot); ok {
		require(bytes.HasPrefix(slot, s.Put(make([]byte, format.SlotSize))), "a slot does not encode as it was parsed")
		value = s.Value
	}
	if m, ok := format.ParseManifest(value); ok {
		var again [format.ManifestSize]byte
		m.Put(&again)
		require(bytes.Equal(again[:], value), "a manifest does not encode as it was parsed")
	}
}

// scan checks that the search finds just the records that parse, and that each lies within file.
func scan(file []byte, salt uint64) (found bool) {
	from := 0
	for off := 0; off < len(file)+format.Align; off += format.Align {
		h, ok := format.ParseRecord(file, off, salt)
		if !ok {
			continue
		}
		require(off+h.Size() <= len(file) && len(h.Payload(file, off)) == int(h.Length), "a record passes the file's end")
		same, at, _ := format.FindRecord(file, from, len(file), salt)
		require(at == off && same == h, fmt.Sprint("the search misses the record at ", off))
		from, found = off+format.Align, true
	}
	_, _, more := format.FindRecord(file, from, len(file), salt)
	require(!more, "the search finds a record that does not parse")
	return found
}

// roundTrip checks that a record reads back, and only in its place, under its salt and unchanged.
// The checks have 32 bits, so one match by chance is let pass, and two are not.
func roundTrip(payload []byte, salt uint64, choice uint32) {
	const off = format.Start
	ordinal, more := choice%format.MaxRecords, choice>>31 == 1
	file := make([]byte, off+format.RecordSize(len(payload)))
	format.PutRecord(file, off, salt, ordinal, more, format.Sum(payload), payload)
	h, ok := format.ParseRecord(file, off, salt)
	require(ok && h.Known() && h.Ordinal == ordinal && h.More() == more && bytes.Equal(h.Payload(file, off), payload), "a record does not read back")

	passes := func(file []byte, off int, salt uint64) bool {
		h, ok := format.ParseRecord(file, off, salt)
		return ok && format.Sum(h.Payload(file, off)) == h.Sum
	}
	flipped := func(bit byte) []byte {
		file := slices.Clone(file)
		file[off+int(choice%uint32(format.RecordHeaderSize+len(payload)))] ^= bit
		return file
	}
	require(!passes(file[:len(file)-1], off, salt), "a record passes in a file that is too short")
	require(!passes(file, off, salt+2) || !passes(file, off, salt^1<<63), "a record passes under other salts")
	require(!passes(file[8:], off-8, salt) || !passes(file[64:], off-64, salt), "a record passes in other places")
	require(!passes(flipped(1), off, salt) || !passes(flipped(0x80), off, salt), "a record passes with a flipped bit")
}

func require(holds bool, otherwise string) {
	if !holds {
		panic(otherwise)
	}
}
