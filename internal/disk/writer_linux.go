package disk

import (
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

func (f *osFile) Writer() Writer {
	const zfsMagic = 0x2fc12fc1
	var file unix.Stat_t
	var system unix.Statfs_t
	if !f.writable || unix.Fstat(int(f.f.Fd()), &file) != nil || unix.Fstatfs(int(f.f.Fd()), &system) != nil {
		return nil
	}
	if file.Blocks*512 < file.Size { // A sparse copy has lost the space that was reserved.
		return nil
	}
	switch uint32(system.Type) {
	case unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic: // They copy on write.
		return nil
	}
	return f
}

func (f *osFile) Write(p []byte, off int) error {
	n, err := f.f.WriteAt(p, int64(off))
	f.written.Add(int64(n))
	return err
}

// Blank writes zeros, since the first write to a block that is only reserved changes metadata,
// which would make each small flush two or three times as slow. The size of these writes becomes
// the size of the pages in the cache: larger ones are quicker to make, but flushed whole.
//
// It starts their way to the device, unless the flushes are large, and does not wait for it. A wait would be told of any failed
// write to the file, in place of the Flush that must report it.
func (f *osFile) Blank(from, to, flushSize int) {
	piece := min(max(1<<bits.Len(uint(flushSize)), os.Getpagesize()), len(zeros))
	if writeZeros(f.f, from, to, piece) == nil && flushSize < LargeFlush {
		_ = unix.SyncFileRange(int(f.f.Fd()), int64(from), int64(to-from), unix.SYNC_FILE_RANGE_WRITE)
	}
}
