package engine

import (
	"errors"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A file's salt stands in its own header and in the next one. Where both are lost, its records can
// still be told by their ordinals and payload sums. They are then stamped with a new salt, in a copy
// in memory, so that the usual reader serves.

const newSalt = 1

// sift returns the records of a file whose header is damaged, numbered from 0. If salt is not the
// file's, it goes without, provided that from and limit bound the file's numbers or that unbounded
// is set.
func (d *folder) sift(id, salt, from, limit uint64, unbounded bool) (e format.Extent, restamp bool, err error) {
	e = format.Extent{ID: id, Salt: salt, End: format.Start}
	mapped, err := d.fs.Open(d.SegmentPath(id), false)
	if err != nil {
		return e, false, err
	}
	data, err := inMemory(mapped)
	if _, _, ok := format.FindRecord(data, format.Start, len(data), salt); ok && err == nil {
		e, err = d.survey(e)
		return e, false, err
	}
	most := uint64(format.MaxRecords)
	if from != 0 && limit >= from {
		most = limit - from
	} else if !unbounded {
		most = 0
	}
	if e = stamp(data, id, most); e.Next == 0 {
		e.Salt = 0
	}
	return e, e.Next > 0, err
}

// inMemory copies a file, and closes it.
func inMemory(f disk.File) ([]byte, error) {
	data := make([]byte, len(f.Bytes()))
	return data, errors.Join(copyPages(data, f.Bytes()), f.Close())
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
	return restamped{data: data}, err
}

// A restamped is only ever read.
type restamped struct {
	disk.File
	data []byte
}

func (r restamped) Bytes() []byte                { return r.data }
func (r restamped) Prepare(_, _ int, _ disk.Use) {}
func (r restamped) Close() error                 { return nil }
