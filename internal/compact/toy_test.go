package compact_test

import (
	"context"
	"sync"

	"github.com/shale/shale/internal/compact"
	"github.com/shale/shale/segment"
)

const recordSize, fileSize = 1 << 10, 64 << 10

// A toy is a store that keeps only its books: which file each record lies in.
type toy struct {
	*compact.Compactor
	mu     sync.Mutex
	ledger compact.Ledger
	where  map[int]uint64
	tail   uint64
	room   int64
	copies int
	// beforeDrop stands for the device.
	beforeDrop func() error
}

func newToy() *toy {
	s := &toy{where: map[int]uint64{}, beforeDrop: func() error { return nil }}
	s.Compactor = compact.New(s, &s.ledger, &s.mu, segment.Options{SegmentSize: fileSize})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Start()
	return s
}

func (s *toy) put(id int) {
	s.Admit()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(id)
	s.Wrote(recordSize)
}

func (s *toy) write(id int) {
	if s.room == 0 {
		s.tail, s.room = s.tail+1, fileSize
	}
	s.ledger.Add(s.tail, recordSize)
	if file, ok := s.where[id]; ok {
		s.ledger.Release(file, recordSize)
	}
	s.where[id], s.room = s.tail, s.room-recordSize
}

func (s *toy) Evacuate(_ context.Context, file uint64, progress func(int64)) error {
	defer progress(fileSize)
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, in := range s.where {
		if in == file {
			s.write(id)
			s.copies++
		}
	}
	return nil
}

func (s *toy) Roll(int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail, s.room = s.tail+1, fileSize
	s.ledger.Add(s.tail, 0)
	return nil
}

func (s *toy) CanDropBefore(uint64) bool { return true }

func (s *toy) DropBefore(uint64) error { return s.beforeDrop() }

func (s *toy) totals() (live, dead int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.Totals()
}
