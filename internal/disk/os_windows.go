package disk

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

// openFile shares the right to delete, which package os does not. Without it a reader, also one in
// another process, would keep the writer from renaming or removing the file.
func openFile(path string, flag int) (*os.File, error) {
	return openWith(path, flag, windows.FILE_ATTRIBUTE_NORMAL)
}

// openUnnamed has the system delete the file with its last handle, also when the process is killed.
func openUnnamed(path string) (*os.File, error) {
	return openWith(path, os.O_RDWR|os.O_CREATE, windows.FILE_ATTRIBUTE_TEMPORARY|windows.FILE_FLAG_DELETE_ON_CLOSE)
}

func openWith(path string, flag int, attributes uint32) (*os.File, error) {
	access, creation := uint32(windows.GENERIC_READ), uint32(windows.OPEN_EXISTING)
	if flag&os.O_RDWR != 0 {
		access |= windows.GENERIC_WRITE
	}
	if flag&os.O_CREATE != 0 {
		creation = windows.CREATE_NEW
	}
	var handle windows.Handle
	name, err := wide(path)
	if err == nil {
		err = patiently(func() (err error) {
			handle, err = windows.CreateFile(name, access, shareAll, nil, creation, attributes, 0)
			return err
		})
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// wide returns path in the form that the system takes at any length.
func wide(path string) (*uint16, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	switch {
	case strings.HasPrefix(path, `\\?\`), strings.HasPrefix(path, `\\.\`):
	case strings.HasPrefix(path, `\\`):
		path = `\\?\UNC` + path[1:]
	default:
		path = `\\?\` + path
	}
	return windows.UTF16PtrFromString(path)
}

// patiently repeats a call for half a second while a virus scanner or an indexer holds the file.
func patiently(call func() error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := call()
		if pause > 256*time.Millisecond || !errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
			return err
		}
		time.Sleep(pause)
	}
}

// reserve leaves it to writeZeros, since Windows does not promise that an extension reads as zeros.
func reserve(*os.File, int) error { return errors.ErrUnsupported }

func rename(from, to string) error {
	source, sourceErr := wide(from)
	target, err := wide(to)
	if err = errors.Join(sourceErr, err); err == nil {
		err = patiently(func() error {
			return windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
		})
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// removedPrefix starts the name of a file that was removed while it was mapped.
const removedPrefix = ".shale-removed-"

// remove moves a file out of the way first. Windows refuses to delete a mapped file, and may keep
// the name of an open one taken, but it renames both.
func remove(path string) error {
	if info, err := os.Lstat(path); err != nil || info.IsDir() {
		sweep(path)
		return os.Remove(path)
	}
	dir := filepath.Dir(path)
	removed := filepath.Join(dir, removedPrefix+rand.Text())
	if err := rename(path, removed); err != nil {
		return err
	}
	if os.Remove(removed) != nil || tidy.Load() != dir {
		sweep(dir)
	}
	return nil
}

// tidy is the folder in which the last sweep left nothing. It spares a run of removals their listings.
var tidy atomic.Value

// sweep deletes the removed files in dir that nobody maps any more. The others wait for the next sweep.
func sweep(dir string) {
	tidy.Store(dir)
	names, _ := osFS{}.List(dir)
	for _, name := range names {
		if strings.HasPrefix(name, removedPrefix) && os.Remove(filepath.Join(dir, name)) != nil {
			tidy.Store("")
		}
	}
}

func isFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}

// SyncDir flushes the folder through a handle with the right to write, which os.Open does not ask
// for. Only NTFS and ReFS offer that; elsewhere the refusal is all that can be had.
func (osFS) SyncDir(dir string) error {
	name, err := wide(dir)
	if err != nil {
		return err
	}
	handle, err := windows.CreateFile(name, windows.GENERIC_WRITE, shareAll, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err == nil {
		err = errors.Join(windows.FlushFileBuffers(handle), windows.CloseHandle(handle))
	}
	if err == nil || isRefusal(err) {
		return nil
	}
	return &fs.PathError{Op: "sync", Path: dir, Err: err}
}

func isRefusal(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, windows.ERROR_WRITE_PROTECT) ||
		errors.Is(err, windows.ERROR_INVALID_FUNCTION) || errors.Is(err, windows.ERROR_INVALID_PARAMETER)
}

func (osFS) Free(dir string) (int64, error) {
	var free uint64
	name, err := wide(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	if err != nil {
		return 0, &fs.PathError{Op: "free space", Path: dir, Err: err}
	}
	return int64(free), nil
}

// lockedByte lies far past the file's end, because a lock also keeps others from reading its range.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1 << 30} }

func lock(f *os.File) error {
	err := windows.LockFileEx(windows.Handle(f.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return os.NewSyscallError("LockFileEx", err)
}

func unlock(f *os.File) error {
	return windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, lockedByte())
}

// flush follows FlushViewOfFile, which covers neither metadata nor the drive's cache, with FlushFileBuffers.
func (f *osFile) flush(pages []byte) error {
	if !f.writable {
		return flushAsWriter(f.f.Name(), len(f.mapping)-cap(pages), len(pages))
	}
	if len(pages) > 0 {
		if err := windows.FlushViewOfFile(uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages))); err != nil {
			return os.NewSyscallError("FlushViewOfFile", err)
		}
	}
	return f.f.Sync()
}

// flushAsWriter opens the file again, since only a handle with the right to write may flush.
// A file that has gone needs no flush, and one that we may not write is not ours to flush.
func flushAsWriter(path string, from, size int) error {
	f, err := osFS{}.Open(path, true)
	if errors.Is(err, fs.ErrNotExist) || isRefusal(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(f.Flush(from, from+size), f.Close())
}

func (f *osFile) prepare(pages []byte, use Use) {
	if use == Idle {
		// Unlocking pages that are not locked takes them out of the working set, and reports an error.
		_ = windows.VirtualUnlock(uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)))
	}
}
