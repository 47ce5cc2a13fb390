package folder

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// Word returns the word at format.StepOffset, or 0 if it cannot be read. The cell's value must be short.
func (c *Cell) Word() (word uint64) {
	_ = disk.Guard(c.data, func() { word = littleEndian(atomic.LoadUint64(c.word())) })
	return word
}

// SetWord stores the word in one piece, so that neither a kill nor another process finds half of it.
func (c *Cell) SetWord(word uint64) error {
	return c.fault(disk.Guard(c.data, func() {
		if bits.UintSize == 64 { // It is one store already, and needs no fence.
			*c.word() = littleEndian(word)
		} else {
			atomic.StoreUint64(c.word(), littleEndian(word))
		}
	}))
}

func (c *Cell) word() *uint64 { return (*uint64)(unsafe.Pointer(&c.data[format.StepOffset])) }

// littleEndian converts between the machine's order of bytes and the disk's.
func littleEndian(word uint64) uint64 {
	var b [8]byte
	binary.NativeEndian.PutUint64(b[:], word)
	return binary.LittleEndian.Uint64(b[:])
}
