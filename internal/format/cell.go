package format

import "github.com/cespare/xxhash/v2"

// A cell is a file of Slots slots, each a whole copy of one small value. The valid slot of the
// highest generation counts. Like the Identity, a slot's frame never changes:
//
//	0          32           40       48
//	| identity | generation | length | value ... | check |
const (
	Slots    = 4
	SlotSize = 1024
	CellSize = Slots * SlotSize
	// MaxValue is the longest value of a cell.
	MaxValue = SlotSize - slotFrameSize

	// WideSlotSize and MaxWideValue take their place in a wide cell, which is a Raft log's stable store.
	WideSlotSize = 16 << 10
	MaxWideValue = WideSlotSize - slotFrameSize

	slotHeaderSize = identitySize + 16
	slotFrameSize  = slotHeaderSize + 8
)

// A Slot is one copy of a cell's value.
type Slot struct {
	Identity
	Generation uint64
	Value      []byte
}

// Put encodes the slot into b, and returns the part of b that it takes.
func (s *Slot) Put(b []byte) []byte {
	s.put(b)
	return PutValue(b, s.Generation, s.Value)
}

// PutValue is Put for a slot that has its identity already.
func PutValue(b []byte, generation uint64, value []byte) []byte {
	le.PutUint64(b[32:], generation)
	le.PutUint64(b[40:], uint64(len(value)))
	// Word by word, since a wide load of what narrow stores have just written stalls.
	end := slotHeaderSize
	for ; len(value) >= 8; end, value = end+8, value[8:] {
		le.PutUint64(b[end:], le.Uint64(value))
	}
	if len(value) > 0 {
		end += copy(b[end:], value)
	}
	le.PutUint64(b[end:], xxhash.Sum64(b[:end]))
	return b[:end+8]
}

// ParseSlot returns the slot in b, if it is valid. Its value points into b.
func ParseSlot(b []byte) (Slot, bool) {
	id, isOurs := parseIdentity(b)
	length := le.Uint64(b[40:])
	if !isOurs || length > uint64(len(b)-slotFrameSize) {
		return Slot{}, false
	}
	end := slotHeaderSize + int(length)
	s := Slot{Identity: id, Generation: SlotGeneration(b), Value: b[slotHeaderSize:end]}
	return s, le.Uint64(b[end:]) == xxhash.Sum64(b[:end])
}

// SlotGeneration returns the generation in b, unchecked.
func SlotGeneration(b []byte) uint64 { return le.Uint64(b[32:]) }
