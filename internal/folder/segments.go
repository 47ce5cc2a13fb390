package folder

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// SegmentName returns the name of the segment file with the given id.
func SegmentName(id uint64) string { return fmt.Sprintf("%016x%s", id, segmentSuffix) }

// SegmentID is the inverse of SegmentName.
func SegmentID(name string) (id uint64, isSegment bool) {
	digits, isSegment := strings.CutSuffix(name, segmentSuffix)
	if !isSegment || len(digits) != 16 || digits != strings.ToLower(digits) {
		return 0, false
	}
	id, err := strconv.ParseUint(digits, 16, 63)
	return id, err == nil
}

// SegmentPath returns the path of the segment file with the given id.
func (d *Folder) SegmentPath(id uint64) string { return d.Path(SegmentName(id)) }

// Segments returns the ids of the segment files that are present, in order.
func (d *Folder) Segments() ([]uint64, error) {
	names, err := d.FS.List(d.Dir)
	var ids []uint64
	for _, name := range names {
		if id, isSegment := SegmentID(name); isSegment {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

// PresentAmong returns the ids from first to before limit whose files may be present. It lists the
// folder only where that is quicker than to try each.
func (d *Folder) PresentAmong(first, limit uint64) (ids []uint64) {
	if first < limit && limit-first > 64 {
		ids, _ = d.Segments() // What is missed now, the next Open removes.
		return slices.DeleteFunc(ids, func(id uint64) bool { return id < first || id >= limit })
	}
	for id := first; id < limit; id++ {
		ids = append(ids, id)
	}
	return ids
}

// A Head is what the start of a segment file says.
type Head struct {
	format.Header
	Valid   bool // the header is whole, of this store, and of the file's id
	Foreign bool // the header is whole, and of another store
	Sealed  bool
	Seal    format.Extent
}

// ReadHead reads the start of a file. One that is absent, short or damaged is only not valid.
func (d *Folder) ReadHead(id uint64) (Head, error) {
	var start [format.Start]byte
	if err := d.FS.ReadStart(d.SegmentPath(id), start[:]); err != nil {
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return Head{}, nil
		}
		return Head{}, UnlessAbsent(err)
	}
	return d.ParseHead(&start, id), nil
}

// ParseHead is ReadHead for bytes that were read already.
func (d *Folder) ParseHead(start *[format.Start]byte, id uint64) Head {
	header, whole := format.ParseHeader(start)
	h := Head{Header: header, Foreign: whole && header.Identity != d.ID}
	if h.Valid = whole && !h.Foreign && header.Extent().ID == id; h.Valid {
		h.Seal, h.Sealed = format.ParseSeal(start, header.Extent())
	}
	return h
}

// Begins reports whether h is the header of the file that e describes.
func (h Head) Begins(e format.Extent) bool { return h.Valid && h.Salt == e.Salt }

// Describe returns the extent of a file that takes no more records, from its successor's header or
// else from the file itself.
func (d *Folder) Describe(id uint64) (e format.Extent, ok bool, err error) {
	own, err := d.ReadHead(id)
	if err != nil {
		return e, false, err
	}
	next, err := d.ReadHead(id + 1)
	switch {
	case err != nil:
		return e, false, err
	case own.Sealed && own.Begins(next.Prev) && own.Seal.Next < next.Prev.Next:
		return own.Seal, true, nil // The successor is a copy from before the cut.
	case next.Valid:
		return next.Prev, true, nil
	case own.Sealed:
		return own.Seal, true, nil
	case own.Valid:
		e, err = Survey(d.FS, d.SegmentPath(id), own.Extent())
		return e, err == nil, UnlessAbsent(err)
	}
	return e, false, nil
}

// Survey finds the last whole batch of a file whose end nothing records, stepping over damage.
func Survey(fsys disk.FS, path string, whole format.Extent) (format.Extent, error) {
	f, err := fsys.Open(path, false)
	if err != nil {
		return whole, err
	}
	data := f.Bytes()
	fault := disk.Guard(data, func() {
		for e := whole; ; {
			h, off, ok := format.FindRecord(data, e.End, len(data), e.Salt)
			if !ok || e.First+uint64(h.Ordinal)+1 <= e.Next {
				return
			}
			e.Next, e.End = e.First+uint64(h.Ordinal), off
			if e.Add(int(h.Length)); !h.More() {
				whole = e
			}
		}
	})
	return whole, errors.Join(fault, f.Close())
}
