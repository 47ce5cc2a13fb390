package ttl

import (
	"math"
	"time"
)

// An instant is the time since the store was opened, on the monotonic clock.
type instant = time.Duration

const never instant = math.MaxInt64

// A moment is one reading of both clocks. The wall clock is only for what goes to or comes from the
// disk, so that a step of it cannot expire the records of a running store.
type moment struct {
	instant instant
	wall    int64 // in Unix nanoseconds
}

type clock struct {
	opened time.Time
	wall   func(time.Time) int64 // a test can make it step
}

func (c *clock) now() moment {
	t := time.Now()
	return moment{t.Sub(c.opened), c.wall(t)}
}

// after returns the deadline of a ttl that starts now.
func (now moment) after(ttl time.Duration) instant {
	if ttl == 0 {
		return never
	}
	return now.instant + ttl
}

// toWall returns a deadline as it is stored.
func (now moment) toWall(deadline instant) int64 {
	if deadline == never {
		return 0
	}
	return now.wall + int64(deadline-now.instant)
}

// fromWall returns a stored deadline. More than a ttl can be left only if the clock was set back.
func (now moment) fromWall(deadline int64, ttl time.Duration) instant {
	if ttl == 0 {
		return never
	}
	return now.instant + min(time.Duration(max(deadline, now.wall-int64(MaxTTL))-now.wall), ttl)
}
