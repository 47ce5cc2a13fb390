package ttl

import (
	"sync/atomic"
	"time"
)

// StepWallClock moves the wall clock that the store sees, and leaves the monotonic one.
func (s *Store) StepWallClock(step time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock.wall = func(t time.Time) int64 { return t.Add(step).UnixNano() }
}

// CountClockReadings counts them from now on. The store reads the clock whenever it wakes.
func (s *Store) CountClockReadings() *atomic.Int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	var n atomic.Int64
	s.clock.wall = func(t time.Time) int64 {
		n.Add(1)
		return t.UnixNano()
	}
	return &n
}
