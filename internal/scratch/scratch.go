// Package scratch keeps records on disk that need not outlive their process.
package scratch

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"path/filepath"
	"slices"
	"sync"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

const (
	// residentWindows is how many windows, of a huge page each, a Space keeps in the process's memory.
	residentWindows = 4
	// warmAhead is how far ahead of the writer the page cache is filled, a half at a time.
	warmAhead = 16 << 20
)

// A Space keeps records that are each written once and taken once, in any order. Its files have
// no names, no manifest and no syncs, and each goes with its last record, so an empty Space holds
// nothing. It is not safe for concurrent use.
//
// A record's address counts bytes through all the files that the Space has ever had.
type Space struct {
	fs       disk.FS
	dir      string
	files    []*file  // by address
	tail     *file    // takes the next record, unless it is nil
	end      int64    // the address behind the last record
	size     int64    // of all files
	resident []window // oldest first
	closing  sync.WaitGroup
}

type file struct {
	disk.File
	path    string
	base    int64 // the address of its first byte
	salt    uint64
	ready   int // prepared for writing up to here
	warm    int // in the page cache up to here, or on its way
	warming sync.WaitGroup
	records int // not yet taken
}

type window struct {
	file *file
	off  int
}

// New returns an empty Space in dir, which it creates if need be. It tries the folder out,
// so that a bad one is refused now and not at the first burst. A full one may have room by then.
func New(dir string) (*Space, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Space{fs: disk.At(dir), dir: dir}
	probe, err := s.create(engine.MinSegmentSize)
	if err == nil {
		err = probe.Close()
	}
	if err != nil && !errors.Is(err, engine.ErrNoSpace) {
		return nil, err
	}
	return s, nil
}

func (s *Space) create(size int) (*file, error) {
	path := filepath.Join(s.dir, "shale-scratch-"+rand.Text())
	f, err := s.fs.CreateUnnamed(path, size)
	if errors.Is(err, fs.ErrNotExist) {
		if err = folder.MakeDir(s.fs, s.dir); err == nil {
			f, err = s.fs.CreateUnnamed(path, size)
		}
	}
	if err != nil {
		return nil, err
	}
	return &file{File: f, path: path, base: s.end, salt: mathrand.Uint64()}, nil
}

// DiskBytes returns the size of all files.
func (s *Space) DiskBytes() int64 { return s.size }

// Append adds a record, and returns its address and that of the next record to be added.
func (s *Space) Append(data []byte) (at, next int64, err error) {
	if len(data) > engine.MaxBytes+engine.MaxFraming {
		return 0, 0, fmt.Errorf("%w: %d bytes, and a record takes at most 1 GiB", engine.ErrTooLarge, len(data))
	}
	size := format.RecordSize(len(data))
	if s.tail == nil || int64(size) > s.tail.base+int64(len(s.tail.Bytes()))-s.end {
		if err := s.roll(size); err != nil {
			return 0, 0, err
		}
	}
	f, off := s.tail, int(s.end-s.tail.base)
	if off+size > f.ready {
		f.prepare(off + size)
	}
	mapping, sum := f.Bytes(), format.Sum(data)
	if disk.Guard(mapping, func() { format.PutRecord(mapping, off, f.salt, 0, false, sum, data) }) != nil {
		s.tail = nil
		s.dropIfEmpty(f)
		return 0, 0, folder.ExplainWriteFault(s.fs, f.path)
	}
	s.touched(f, off, off+size)
	f.records++
	at, s.end = s.end, s.end+int64(size)
	return at, s.end, nil
}

// prepare maps the file's pages up to end. Half of a spill's time would go into clearing new pages,
// so another core does that ahead, and leaves them in the cache but out of the process's memory.
func (f *file) prepare(end int) {
	ready := int(roundUp(int64(end), disk.HugePage))
	if from, to := max(f.warm, ready), min(ready+warmAhead, len(f.Bytes())); to-from >= warmAhead/2 || from < to && to == len(f.Bytes()) {
		f.warm = to
		f.warming.Go(func() {
			for off := from; off < to; off += disk.HugePage {
				f.Prepare(off, off+disk.HugePage, disk.Burst)
				f.Prepare(off, off+disk.HugePage, disk.Idle)
			}
		})
	}
	f.Prepare(f.ready, ready, disk.Burst)
	f.ready = ready
}

func (f *file) close() error {
	f.warming.Wait()
	return f.Close()
}

// roll begins a file several times as large as all the others, or a smaller one if space is short.
func (s *Space) roll(need int) error {
	least := max(need, engine.MinSegmentSize)
	for size := max(least, int(min(roundUp(7*s.size, engine.MinSegmentSize), engine.DefaultSegmentSize))); ; size = max(least, size/4) {
		f, err := s.create(size)
		if err == nil {
			s.files, s.tail, s.size = append(s.files, f), f, s.size+int64(size)
		}
		if !errors.Is(err, engine.ErrNoSpace) || size == least {
			return err
		}
		s.closing.Wait()
	}
}

// Take removes a record, and returns a copy of it and the address of the one that was added next.
func (s *Space) Take(at int64) (data []byte, next int64, err error) {
	i, found := slices.BinarySearchFunc(s.files, at, func(f *file, at int64) int { return cmp.Compare(f.base, at) })
	if !found {
		i--
	}
	if i < 0 || at >= s.end {
		return nil, 0, fmt.Errorf("scratch address %d: %w", at, engine.ErrNotFound)
	}
	f := s.files[i]
	mapping, off := f.Bytes(), int(at-f.base)
	var h format.RecordHeader
	fault := disk.Guard(mapping, func() {
		if h, found = format.ParseRecord(mapping, off, f.salt); found {
			data = bytes.Clone(h.Payload(mapping, off))
		}
	})
	if fault != nil || !found || format.Sum(data) != h.Sum {
		return nil, 0, &engine.CorruptError{File: f.path, Offset: int64(off)}
	}
	s.touched(f, off, off+h.Size())
	f.records--
	s.dropIfEmpty(f)
	return data, at + int64(h.Size()), nil
}

// touched notes that a part of a file is in memory, and gives up the parts that came longest ago.
func (s *Space) touched(f *file, from, to int) {
	for w := (window{f, from &^ (disk.HugePage - 1)}); w.off < to; w.off += disk.HugePage {
		if slices.Contains(s.resident, w) {
			continue
		}
		if len(s.resident) == residentWindows {
			old := s.resident[0]
			old.file.Prepare(old.off, old.off+disk.HugePage, disk.Idle)
			s.resident = slices.Delete(s.resident, 0, 1)
		}
		s.resident = append(s.resident, w)
	}
}

func (s *Space) dropIfEmpty(f *file) {
	if f.records > 0 {
		return
	}
	if s.tail == f {
		s.tail = nil
	}
	s.size -= int64(len(f.Bytes()))
	s.files = slices.DeleteFunc(s.files, func(other *file) bool { return other == f })
	s.resident = slices.DeleteFunc(s.resident, func(w window) bool { return w.file == f })
	// All that it held has been read and checked, so no failure to write it matters.
	if len(f.Bytes()) <= disk.HugePage {
		_ = f.close()
	} else {
		s.closing.Go(func() { _ = f.close() }) // Freeing its pages takes milliseconds.
	}
}

// Close drops all records.
func (s *Space) Close() (err error) {
	for _, f := range s.files {
		err = errors.Join(err, f.close())
	}
	s.closing.Wait()
	s.files, s.tail, s.size, s.resident = nil, nil, 0, nil
	return err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
