package lease

import (
	"errors"
	"fmt"
	"time"
)

// The errors of this package, beside segment.ErrClosed.
var (
	// ErrTimeout matches every [TimeoutError].
	ErrTimeout = errors.New("timed out in the queue")
	// ErrFull refuses a query that would have to wait behind [Options.MaxWaiters] others.
	ErrFull = errors.New("too many queries are waiting")
	// ErrUnavailable reports that a shared queue cannot reach its backend.
	ErrUnavailable = errors.New("the backend is unavailable")
	// ErrLost reports that a shared lease may be given to another.
	ErrLost = errors.New("the lease may be lost")
)

// A TimeoutError reports a query that waited for [Options.Timeout]. It matches [ErrTimeout].
type TimeoutError struct {
	ID     string
	Pool   string
	Waited time.Duration
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("query %q timed out after %v in pool %q", e.ID, e.Waited, e.Pool)
}

// Unwrap returns [ErrTimeout].
func (e *TimeoutError) Unwrap() error { return ErrTimeout }
