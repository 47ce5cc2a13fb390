package upkeep

import (
	"errors"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A file's salt stands in its own header and in the next one. Where both are lost, its records can
// still be told by their ordinals and payload sums. They are then stamped with a new salt, in a copy
// in memory, so that the usual reader serves.

const newSalt = 1

// sift finds the records of a file whose header is damaged, and numbers them from 0. If salt is not
// the file's it goes without, as far as the given number of records.
func (s *salvage) sift(f *leaf, salt, most uint64) error {
	mapped, err := s.FS.Open(f.path, false)
	if err != nil {
		return err
	}
	data, err := inMemory(mapped)
	if err != nil {
		return err
	}
	if _, _, ok := format.FindRecord(data, format.Start, len(data), salt); ok {
		f.Salt = salt
		f.Extent, err = folder.Survey(s.FS, f.path, f.Extent)
		return err
	}
	if e := stamp(data, f.ID, most); e.Next > 0 {
		f.Extent, f.restamp = e, true
	} else if most == 0 && stamp(data, f.ID, format.MaxRecords).Next > 0 {
		s.note(f.path, "nothing is left to tell its records from those of its earlier use, so none is kept")
	}
	return nil
}

// inMemory copies a file, and closes it.
func inMemory(f disk.File) ([]byte, error) {
	data := make([]byte, len(f.Bytes()))
	return data, errors.Join(folder.CopyPages(data, f.Bytes()), f.Close())
}

// stamp gives newSalt to the intact records in data whose ordinals are below most.
func stamp(data []byte, id, most uint64) format.Extent {
	e := format.Extent{ID: id, Salt: newSalt, End: format.Start}
	for off := format.Start; off < len(data) && e.Next < most; {
		h, _ := format.ParseRecord(data, off, newSalt)
		ordinal, skipped := uint64(h.Ordinal), uint64(off-e.End)/format.RecordHeaderSize
		plausible := h.Plausible() && e.Next <= ordinal && ordinal < min(most, e.Next+skipped+1) &&
			int64(h.Length) <= int64((len(data)-off-format.RecordHeaderSize)&^(format.Align-1))
		if !plausible || format.Sum(h.Payload(data, off)) != h.Sum {
			off += format.Align
			continue
		}
		format.PutRecord(data, off, newSalt, h.Ordinal, false, h.Sum, h.Payload(data, off))
		off += h.Size()
		e.Next, e.End = ordinal+1, off
	}
	return e
}

// open maps the file, wherever it lies.
func (f *leaf) open(fsys disk.FS) (disk.File, error) {
	mapped, err := fsys.Open(f.path, false)
	if err != nil || !f.restamp {
		return mapped, err
	}
	data, err := inMemory(mapped)
	stamp(data, f.ID, f.Next-f.First)
	return inMemoryFile{data: data}, err
}

// An inMemoryFile is only ever read.
type inMemoryFile struct {
	disk.File
	data []byte
}

func (f inMemoryFile) Bytes() []byte                { return f.data }
func (f inMemoryFile) Prepare(_, _ int, _ disk.Use) {}
func (f inMemoryFile) Writer() disk.Writer          { return nil }
func (f inMemoryFile) Close() error                 { return nil }
