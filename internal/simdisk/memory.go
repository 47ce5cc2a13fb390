package simdisk

import (
	"math/bits"
	"sync"

	"github.com/edsrzf/mmap-go"
)

// The memory of open files lies outside Go's heap, as a real mapping does, so that the race
// detector lets a flush or a follower read beside the writer. It is reused, since page faults
// would take half the time of a crash test.
var spareMemory struct {
	sync.Mutex
	bySize map[int][]mmap.MMap
	bytes  int
}

const maxSpareMemory = 64 << 20

// allocate returns at least size bytes of any content.
func allocate(size int) (mmap.MMap, error) {
	size = max(1<<bits.Len(uint(max(size, 1)-1)), blockSize)
	s := &spareMemory
	s.Lock()
	defer s.Unlock()
	if spare := s.bySize[size]; len(spare) > 0 {
		s.bySize[size], s.bytes = spare[1:], s.bytes-size
		return spare[0], nil
	}
	return mmap.MapRegion(nil, size, mmap.RDWR, mmap.ANON, 0)
}

func release(memory mmap.MMap) error {
	s := &spareMemory
	s.Lock()
	defer s.Unlock()
	if s.bytes+len(memory) > maxSpareMemory {
		return memory.Unmap()
	}
	if s.bySize == nil {
		s.bySize = map[int][]mmap.MMap{}
	}
	s.bySize[len(memory)], s.bytes = append(s.bySize[len(memory)], memory), s.bytes+len(memory)
	return nil
}
