package engine

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// residentWindows is how many windows, of a huge page each, a Scratch keeps in the process's memory.
const residentWindows = 4

// A Scratch keeps records that are each written once and taken once, in any order. Its files have
// no names, no manifest and no syncs, and each goes with its last record, so an empty Scratch holds
// nothing. It is not safe for concurrent use.
//
// A record's address counts bytes through all the files that the Scratch has ever had.
type Scratch struct {
	fs       disk.FS
	dir      string
	files    []*scratchFile // by address
	tail     *scratchFile   // takes the next record, unless it is nil
	end      int64          // the address behind the last record
	size     int64          // of all files
	resident []window       // oldest first
}

type scratchFile struct {
	disk.File
	path    string
	base    int64 // the address of its first byte
	salt    uint64
	ready   int // prepared for writing up to here
	records int // not yet taken
}

type window struct {
	file *scratchFile
	off  int
}

// NewScratch returns an empty Scratch in dir, which it creates if need be. It tries the folder out,
// so that a bad one is refused now and not at the first burst. A full one may have room by then.
func NewScratch(dir string) (*Scratch, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Scratch{fs: disk.At(dir), dir: dir}
	probe, err := s.create(MinSegmentSize)
	if err == nil {
		err = probe.Close()
	}
	if err != nil && !errors.Is(err, ErrNoSpace) {
		return nil, err
	}
	return s, nil
}

func (s *Scratch) create(size int) (*scratchFile, error) {
	path := filepath.Join(s.dir, "shale-scratch-"+rand.Text())
	f, err := s.fs.CreateUnnamed(path, size)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDir(s.fs, s.dir); err == nil {
			f, err = s.fs.CreateUnnamed(path, size)
		}
	}
	if err != nil {
		return nil, err
	}
	return &scratchFile{File: f, path: path, base: s.end, salt: mathrand.Uint64()}, nil
}

// DiskBytes returns the size of all files.
func (s *Scratch) DiskBytes() int64 { return s.size }

// Append adds a record, and returns its address and that of the next record to be added.
func (s *Scratch) Append(data []byte) (at, next int64, err error) {
	if len(data) > MaxBytes+MaxFraming {
		return 0, 0, errTooLarge(int64(len(data)), 1)
	}
	size := format.RecordSize(len(data))
	if s.tail == nil || int64(size) > s.tail.base+int64(len(s.tail.Bytes()))-s.end {
		if err := s.roll(size); err != nil {
			return 0, 0, err
		}
	}
	f, off := s.tail, int(s.end-s.tail.base)
	if off+size > f.ready {
		ready := int(roundUp(int64(off+size), disk.HugePage))
		f.Prepare(f.ready, ready, disk.Burst)
		f.ready = ready
	}
	mapping, sum := f.Bytes(), format.Sum(data)
	if disk.Guard(mapping, func() { format.PutRecord(mapping, off, f.salt, 0, false, sum, data) }) != nil {
		s.tail = nil
		s.dropIfEmpty(f)
		return 0, 0, explainWriteFault(s.fs, f.path)
	}
	s.touched(f, off, off+size)
	f.records++
	at, s.end = s.end, s.end+int64(size)
	return at, s.end, nil
}

// roll begins a file as large as all the others together, or a smaller one if space is short.
func (s *Scratch) roll(need int) error {
	least := max(need, MinSegmentSize)
	for size := max(least, int(min(roundUp(s.size, MinSegmentSize), DefaultSegmentSize))); ; size = max(least, size/4) {
		f, err := s.create(size)
		if err == nil {
			s.files, s.tail, s.size = append(s.files, f), f, s.size+int64(size)
		}
		if !errors.Is(err, ErrNoSpace) || size == least {
			return err
		}
	}
}

// Take removes a record, and returns a copy of it and the address of the one that was added next.
func (s *Scratch) Take(at int64) (data []byte, next int64, err error) {
	i, found := slices.BinarySearchFunc(s.files, at, func(f *scratchFile, at int64) int { return cmp.Compare(f.base, at) })
	if !found {
		i--
	}
	if i < 0 || at >= s.end {
		return nil, 0, fmt.Errorf("scratch address %d: %w", at, ErrNotFound)
	}
	f := s.files[i]
	mapping, off := f.Bytes(), int(at-f.base)
	var h format.RecordHeader
	fault := disk.Guard(mapping, func() {
		if h, found = format.ParseRecord(mapping, off, f.salt); found {
			data = clone(h.Payload(mapping, off))
		}
	})
	if fault != nil || !found || format.Sum(data) != h.Sum {
		return nil, 0, &CorruptError{File: f.path, Offset: int64(off)}
	}
	s.touched(f, off, off+h.Size())
	f.records--
	s.dropIfEmpty(f)
	return data, at + int64(h.Size()), nil
}

// touched notes that a part of a file is in memory, and gives up the parts that came longest ago.
func (s *Scratch) touched(f *scratchFile, from, to int) {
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

func (s *Scratch) dropIfEmpty(f *scratchFile) {
	if f.records > 0 {
		return
	}
	if s.tail == f {
		s.tail = nil
	}
	s.size -= int64(len(f.Bytes()))
	s.files = slices.DeleteFunc(s.files, func(other *scratchFile) bool { return other == f })
	s.resident = slices.DeleteFunc(s.resident, func(w window) bool { return w.file == f })
	_ = f.Close() // All that it held has been read and checked, so no failure to write it matters.
}

// Close drops all records.
func (s *Scratch) Close() (err error) {
	for _, f := range s.files {
		err = errors.Join(err, f.Close())
	}
	s.files, s.tail, s.size, s.resident = nil, nil, 0, nil
	return err
}
