package disk

import (
	"time"

	"golang.org/x/sys/unix"
)

// Nap sleeps for less than a millisecond, to which an idle Go program rounds its timers up.
func Nap(d time.Duration) {
	span := unix.NsecToTimespec(d.Nanoseconds())
	_ = unix.Nanosleep(&span, nil) // A signal only ends it early.
}
