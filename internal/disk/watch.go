package disk

import (
	"errors"
	"io"
)

// A Watcher is an FS on which one process can wake another.
type Watcher interface {
	// Watch calls closed, which must be quick, after any process has let go of a lock in dir or of
	// a file that it could write there. It may call it at other times too. A folder has one watch at a time.
	Watch(dir string, closed func()) (io.Closer, error)
}

// Watch is a Watcher's Watch. After an error the caller has to poll.
func Watch(fs FS, dir string, closed func()) (io.Closer, error) {
	if w, ok := fs.(Watcher); ok {
		return w.Watch(dir, closed)
	}
	return nil, errors.ErrUnsupported
}
