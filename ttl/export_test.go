package ttl

import "time"

// SetWallClock replaces the wall clock that the store sees, and leaves the monotonic one. The store
// reads it whenever it wakes, and in each read once it has caught up.
func (s *Store) SetWallClock(wall func(time.Time) int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock.wall = wall
}

// Unlocked lets the wall clock, which is read under the store's lock, make calls.
func (s *Store) Unlocked(calls func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	calls()
}

// HoldTheReaper leaves all expiries to the calls that meet them.
func (s *Store) HoldTheReaper() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reaper.running = true
}

// NoticeTheFront makes a follower's log, though not its index, learn which files are gone.
func (s *Store) NoticeTheFront() { s.journal.Log().Bounds() }
