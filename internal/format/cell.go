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
	MaxValue = SlotSize - slotHeaderSize - 8

	slotHeaderSize = identitySize + 16
)

// A Slot is one copy of a cell's value.
type Slot struct {
	Identity
	Generation uint64
	Value      []byte
}

// Put encodes the slot into b, and returns the part of b that it takes.
func (s *Slot) Put(b *[SlotSize]byte) []byte {
	s.put(b[:])
	le.PutUint64(b[32:], s.Generation)
	le.PutUint64(b[40:], uint64(len(s.Value)))
	end := slotHeaderSize + copy(b[slotHeaderSize:], s.Value)
	le.PutUint64(b[end:], xxhash.Sum64(b[:end]))
	return b[:end+8]
}

// ParseSlot returns the slot in b, if it is valid. Its value points into b.
func ParseSlot(b *[SlotSize]byte) (Slot, bool) {
	id, isOurs := parseIdentity(b[:])
	length := le.Uint64(b[40:])
	if !isOurs || length > MaxValue {
		return Slot{}, false
	}
	end := slotHeaderSize + int(length)
	s := Slot{Identity: id, Generation: SlotGeneration(b), Value: b[slotHeaderSize:end]}
	return s, le.Uint64(b[end:]) == xxhash.Sum64(b[:end])
}

// SlotGeneration returns the generation in b, unchecked.
func SlotGeneration(b *[SlotSize]byte) uint64 { return le.Uint64(b[32:]) }
