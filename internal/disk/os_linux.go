package disk

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func reserve(f *os.File, size int) error {
	for {
		if err := unix.Fallocate(int(f.Fd()), 0, 0, int64(size)); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}

// openUnnamed leaves no moment at which a kill would strand the file, on the file systems that
// have O_TMPFILE. On the others, and for any other error, the second try has the last word.
func openUnnamed(path string) (*os.File, error) {
	if f, err := openFile(filepath.Dir(path), os.O_RDWR|os.O_EXCL|unix.O_TMPFILE); err == nil {
		return f, nil
	}
	return openAndUnlink(path)
}

func (f *osFile) flush(pages []byte) error {
	if !f.writable || len(pages) == 0 {
		// msync does nothing on a file that was opened for reading.
		return unlessUnsupported(unix.Fdatasync(int(f.f.Fd())))
	}
	if stored := len(pages) - int(f.written.Swap(0)); stored > 2*os.Getpagesize() {
		// Writeback protects each mapped page, and interrupts the other cores for each.
		// Unmapping them, which leaves them dirty, interrupts once for all.
		advise(pages, unix.MADV_DONTNEED)
	}
	return unix.Msync(pages, unix.MS_SYNC)
}

func (f *osFile) prepare(pages []byte, use Use) {
	switch use {
	case Idle:
		advise(pages, unix.MADV_DONTNEED)
	case Burst:
		advise(f.mapping, unix.MADV_RANDOM, unix.MADV_HUGEPAGE)
		// From the far end. A writer that has caught up then clears pages of its own, where it would
		// have waited for the one that is being cleared here.
		for end := len(pages); end > 0; end -= HugePage {
			advise(pages[max(end-HugePage, 0)&^(os.Getpagesize()-1):end], unix.MADV_POPULATE_WRITE)
		}
	case Flushes, Writes:
		// Without readahead, a fault brings in one small page. Readers of the older part still need it.
		if advise(pages[:cap(pages)], unix.MADV_RANDOM, unix.MADV_NOHUGEPAGE); use == Flushes {
			advise(pages, unix.MADV_POPULATE_WRITE)
		}
	}
}

// advise ignores errors: an older kernel refuses what it does not know, and is only slower.
func advise(pages []byte, advice ...int) {
	for _, a := range advice {
		_ = unix.Madvise(pages, a)
	}
}
