package ttl

import "time"

// SetWallClock replaces the wall clock that the store sees, and leaves the monotonic one. The store
// reads it whenever it wakes, and in each read once it has caught up.
func (s *Store) SetWallClock(wall func(time.Time) int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock.wall = wall
}

// NoticeTheFront makes a follower's log, though not its index, learn which files are gone.
func (s *Store) NoticeTheFront() { s.journal.Log().Bounds() }
