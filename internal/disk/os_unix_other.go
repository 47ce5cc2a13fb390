//go:build unix && !linux

package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

func openUnnamed(path string) (*os.File, error) { return openAndUnlink(path) }

// flush follows msync with File.Sync, which alone empties the drive's cache on macOS (it uses
// F_FULLFSYNC) and alone covers the file's size.
func (f *osFile) flush(pages []byte) error {
	if len(pages) > 0 {
		if err := unix.Msync(pages, unix.MS_SYNC); err != nil {
			return err
		}
	}
	if f.writable {
		return f.f.Sync()
	}
	return unlessUnsupported(f.f.Sync())
}

func (f *osFile) prepare(pages []byte, use Use) {
	advice := unix.MADV_WILLNEED
	if use == Idle {
		advice = unix.MADV_DONTNEED
	}
	_ = unix.Madvise(pages, advice) // Without it the store is only slower.
}
