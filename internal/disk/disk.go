// Package disk is the one seam between shale and its storage. It is crossed per file or per sync,
// never per record. Behind it stands the operating system or, in tests, a simulated disk.
package disk

import (
	"errors"
	"io"
	"path/filepath"
	"sync"
	"syscall"
)

var (
	// ErrNoSpace matches a full disk or an exhausted quota, beside the system's own error.
	ErrNoSpace = errors.New("no space left")
	// ErrLocked is Lock's answer when another holds the lock.
	ErrLocked = errors.New("in use by another writer")
)

// LacksDescriptor reports whether a call failed only because too many files are open.
func LacksDescriptor(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// An FS is a file system. A change to a folder may be lost, in any order, until SyncDir; a change
// to a file's bytes or size, until the file's Flush. Errors match those of io/fs.
type FS interface {
	// MakeDir makes one private folder.
	MakeDir(path string) error
	// List returns the names in a folder, in no order.
	List(dir string) ([]string, error)
	// SyncDir makes a folder's entries durable.
	SyncDir(dir string) error
	// Free returns the bytes that the caller may still use on the disk that holds dir.
	Free(dir string) (int64, error)
	// Lock takes the lock on a file, which it creates if need be, without waiting.
	// The lock ends with Close or with the process.
	Lock(path string) (io.Closer, error)

	// Create makes a private file of zeros whose space is reserved. It fails if the name is taken,
	// and leaves no file when it fails.
	Create(path string, size int) (File, error)
	// CreateUnnamed is Create of a file that ends with Close or with the process. It lies in the
	// folder of path, and has that name only where the system cannot do without one.
	CreateUnnamed(path string, size int) (File, error)
	// Open maps the whole of an existing file.
	Open(path string, writable bool) (File, error)
	// ReadStart fills p from the start of a file, or returns io.ErrUnexpectedEOF.
	ReadStart(path string, p []byte) error
	// Size returns a file's length.
	Size(path string) (int64, error)
	// Truncate shortens a file that this process has not open.
	Truncate(path string, size int) error
	// Rename moves a file, in place of any closed file of the new name, or a folder with no open file.
	Rename(from, to string) error
	// Remove frees the name of a file or an empty folder. A File that is open stays readable.
	Remove(path string) error
}

// A File is a file in memory. Its methods may be called at the same time, except Close.
type File interface {
	// Bytes returns the mapping, which may be touched only under Guard.
	Bytes() []byte
	// Flush makes Bytes()[from:to] and the file's size durable, also on a file that is not writable.
	// After an error the bytes may be lost although a later Flush succeeds.
	Flush(from, to int) error
	// Rewrite makes the next Flush write Bytes()[from:to] of a writable file, changed or not.
	// After a failed flush the kernel keeps the pages, but takes them for written.
	Rewrite(from, to int) error
	// Prepare is a hint that readies Bytes()[from:to] for a use. It changes none of them.
	Prepare(from, to int, use Use)
	// Writer returns the way to write without the mapping. It is nil where that is no quicker, and
	// where a write could find the disk full although the file's space is reserved.
	Writer() Writer
	// Close unmaps and closes the file. It makes nothing durable.
	Close() error
}

// A Writer changes a File's bytes as stores into its mapping would, but leaves no page mapped for
// writing. To flush such a page interrupts each core that runs the process.
type Writer interface {
	// Write puts p at an offset within the file.
	Write(p []byte, off int) error
	// Blank is a hint that readies a part of the file for flushes of about the given size. It may
	// write zeros there, so nobody else may write there meanwhile. It makes nothing durable.
	Blank(from, to, flushSize int)
}

const (
	// HugePage is the usual size of the pages that serve a Burst.
	HugePage = 2 << 20
	// LargeFlush is the size from which a flush's time goes into its data, not into metadata.
	LargeFlush = 256 << 10
)

// A Use is what is about to happen to a part of a File.
type Use uint8

const (
	// Burst is writes that are seldom flushed. They want few, huge pages, mapped ahead.
	Burst Use = iota
	// Flushes is writes that are flushed often. A flush writes a dirty page whole, so they want
	// small pages, mapped ahead.
	Flushes
	// Writes is Flushes through the file's Writer, for which nothing need be mapped.
	Writes
	// Idle is nothing: the part need not stay in the process's memory.
	Idle
)

// mounts holds the file systems that stand in for the operating system's, by folder.
var mounts sync.Map

// Mount puts fs in place of the operating system for all paths at and below root, until unmount
// is called. It lets a test run any store on a simulated disk through the store's public API.
func Mount(root string, fs FS) (unmount func()) {
	root = filepath.Clean(root)
	mounts.Store(root, fs)
	return func() { mounts.CompareAndDelete(root, fs) }
}

// At returns the file system that holds path.
func At(path string) FS {
	for path = filepath.Clean(path); ; path = filepath.Dir(path) {
		if fs, ok := mounts.Load(path); ok {
			return fs.(FS)
		}
		if path == filepath.Dir(path) {
			return osFS{}
		}
	}
}
