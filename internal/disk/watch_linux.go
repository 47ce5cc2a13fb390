package disk

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A notifier is an inotify instance and the goroutine that reads it. A user may have only some 128,
// so the process shares one, for as long as it has watches.
type notifier struct {
	fd      int
	file    *os.File
	reading sync.WaitGroup
	watches sync.Map // func() by watch descriptor
	count   int      // of watches; under notifying
}

var notifying struct {
	sync.Mutex
	*notifier
}

func (osFS) Watch(dir string, closed func()) (io.Closer, error) {
	// Only the fake clock of testing/synctest has no monotonic reading. The reader would stop that clock.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores the reading.
		return nil, errors.ErrUnsupported
	}
	notifying.Lock()
	defer notifying.Unlock()
	if notifying.notifier == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return nil, os.NewSyscallError("inotify_init1", err)
		}
		n := &notifier{fd: fd, file: os.NewFile(uintptr(fd), "inotify")}
		n.reading.Go(n.read)
		notifying.notifier = n
	}
	notifying.count++
	id, err := unix.InotifyAddWatch(notifying.fd, dir, unix.IN_CLOSE_WRITE)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("inotify_add_watch", err), leaveNotifier())
	}
	notifying.watches.Store(watch(id), closed)
	return watch(id), nil
}

type watch int32

func (w watch) Close() error {
	notifying.Lock()
	defer notifying.Unlock()
	notifying.watches.Delete(w)
	_, _ = unix.InotifyRmWatch(notifying.fd, uint32(w)) // It is gone already if its folder is.
	return leaveNotifier()
}

func leaveNotifier() error {
	n := notifying.notifier
	if n.count--; n.count > 0 {
		return nil
	}
	notifying.notifier = nil
	defer n.reading.Wait()
	return n.file.Close()
}

func (n *notifier) read() {
	call := func(_, closed any) bool { closed.(func())(); return true }
	for buf := make([]byte, 4<<10); ; {
		size, err := n.file.Read(buf)
		if err != nil {
			return
		}
		for events := buf[:size]; len(events) > 0; {
			id, nameSize := watch(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[12:])
			if closed, ok := n.watches.Load(id); ok {
				call(id, closed)
			} else if id < 0 { // Events were lost.
				n.watches.Range(call)
			}
			events = events[unix.SizeofInotifyEvent+nameSize:]
		}
	}
}
