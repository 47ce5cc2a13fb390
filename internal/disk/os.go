package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/edsrzf/mmap-go"
)

// osFS is the operating system's file system. What differs between systems is in os_*.go.
type osFS struct{}

func (osFS) MakeDir(path string) error { return classify(os.Mkdir(path, 0o700)) }

func (osFS) List(dir string) ([]string, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	names, err := d.Readdirnames(0)
	if errors.Is(err, syscall.ENOTDIR) { // On Windows that reads "path not found", and matches ErrNotExist.
		err = &fs.PathError{Op: "list", Path: dir, Err: errors.New("not a directory")}
	}
	return names, err
}

func (osFS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, classify(err)
	}
	if err := lock(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return lockedFile{f}, nil
}

type lockedFile struct{ f *os.File }

// Close unlocks first, because a child between fork and exec shares the descriptor.
func (l lockedFile) Close() error { return errors.Join(unlock(l.f), l.f.Close()) }

func (osFS) Create(path string, size int) (File, error) {
	f, err := openFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, classify(err)
	}
	mapped, err := mapNew(f, size)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return mapped, nil
}

func (osFS) CreateUnnamed(path string, size int) (File, error) {
	f, err := openUnnamed(path)
	if err != nil {
		return nil, classify(err)
	}
	return mapNew(f, size)
}

// mapNew gives an empty file its space and maps it, or else closes it.
func mapNew(f *os.File, size int) (mapped File, err error) {
	if err = reserve(f, size); errors.Is(err, errors.ErrUnsupported) {
		err = writeZeros(f, 0, size, len(zeros)) // A sparse file would turn a full disk into a fault.
	}
	if err == nil {
		mapped, err = mapFile(f, true)
	}
	if err != nil {
		return nil, errors.Join(classify(err), f.Close())
	}
	return mapped, nil
}

var zeros [64 << 10]byte

func writeZeros(f *os.File, from, to, piece int) error {
	for from < to {
		n, err := f.WriteAt(zeros[:min(to-from, piece-from%piece)], int64(from))
		if err != nil {
			return err
		}
		from += n
	}
	return nil
}

func (osFS) Open(path string, writable bool) (File, error) {
	flag := os.O_RDONLY
	if writable {
		flag = os.O_RDWR
	}
	f, err := openFile(path, flag)
	if err != nil {
		return nil, err
	}
	mapped, err := mapFile(f, writable)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return mapped, nil
}

func (osFS) ReadStart(path string, p []byte) error {
	f, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err = f.ReadAt(p, 0); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (osFS) Size(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (osFS) Truncate(path string, size int) error { return os.Truncate(path, int64(size)) }

func (osFS) Rename(from, to string) error { return classify(rename(from, to)) }

func (osFS) Remove(path string) error { return remove(path) }

// classify makes each system's errors for a full disk match ErrNoSpace.
func classify(err error) error {
	if err != nil && isFull(err) {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	}
	return err
}

type osFile struct {
	f        *os.File
	mapping  mmap.MMap // nil for an empty file, which cannot be mapped
	writable bool
	written  atomic.Int64 // the bytes that its Writer has written since the last flush
}

func mapFile(f *os.File, writable bool) (File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	file := &osFile{f: f, writable: writable}
	if info.Size() == 0 {
		return file, nil
	}
	prot := mmap.RDONLY
	if writable {
		prot = mmap.RDWR
	}
	// No file of ours is longer than a 32-bit slice can be.
	if file.mapping, err = mmap.MapRegion(f, int(min(info.Size(), math.MaxInt32)), prot, 0, 0); err != nil {
		return nil, file.wrap("map", err)
	}
	return file, nil
}

func (f *osFile) Bytes() []byte { return f.mapping }

func (f *osFile) Flush(from, to int) error { return f.wrap("flush", f.flush(f.pages(from, to))) }

func (f *osFile) Rewrite(from, to int) error {
	pages := f.pages(from, to)
	return f.wrap("rewrite", Guard(f.mapping, func() {
		for off := 0; off < len(pages); off += os.Getpagesize() {
			store(&pages[off], pages[off])
		}
	}))
}

// store is a call, because the compiler would drop an assignment that changes nothing.
//
//go:noinline
func store(to *byte, value byte) { *to = value }

func (f *osFile) Prepare(from, to int, use Use) {
	if pages := f.pages(from, to); len(pages) > 0 {
		f.prepare(pages, use)
	}
}

// pages returns the mapping's part from the page boundary at or before from.
func (f *osFile) pages(from, to int) []byte {
	to = min(to, len(f.mapping))
	return f.mapping[min(from, to)&^(os.Getpagesize()-1) : to]
}

func (f *osFile) Close() error {
	var err error
	if f.mapping != nil {
		err = f.wrap("unmap", f.mapping.Unmap())
	}
	return errors.Join(err, f.f.Close())
}

func (f *osFile) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.f.Name(), Err: err}
}
