//go:build !linux

package disk

import "time"

// Nap sleeps for less than a millisecond.
func Nap(d time.Duration) { time.Sleep(d) }
