package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// The names in a store's folder. Files of any other name are left alone.
const (
	manifestName  = "shale.manifest"
	lockName      = "shale.lock"
	reserveName   = "shale.reserve"
	segmentSuffix = ".seg"
	// A file has draftSuffix until it is whole.
	draftSuffix = ".new"
	// StableName is the wide cell in which a Raft log keeps its term and vote.
	StableName = "shale.stable"
)

// A folder is where one store's files lie.
type folder struct {
	fs  disk.FS
	dir string
	id  format.Identity
	// atlas is nil except in a log that Salvage has opened.
	atlas atlas
}

func (d *folder) path(name string) string { return filepath.Join(d.dir, name) }

func segmentName(id uint64) string { return fmt.Sprintf("%016x%s", id, segmentSuffix) }

func segmentID(name string) (id uint64, isSegment bool) {
	digits, isSegment := strings.CutSuffix(name, segmentSuffix)
	if !isSegment || len(digits) != 16 || digits != strings.ToLower(digits) {
		return 0, false
	}
	id, err := strconv.ParseUint(digits, 16, 63)
	return id, err == nil
}

// SegmentPath returns the path of the segment file with the given id.
func (d *folder) SegmentPath(id uint64) string { return d.path(segmentName(id)) }

// segments returns the ids of the segment files that are present, in order.
func (d *folder) segments() ([]uint64, error) {
	names, err := d.fs.List(d.dir)
	var ids []uint64
	for _, name := range names {
		if id, isSegment := segmentID(name); isSegment {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

// presentAmong returns the ids from first to before limit whose files may be present. It lists the
// folder only where that is quicker than to try each.
func (d *folder) presentAmong(first, limit uint64) (ids []uint64) {
	if first < limit && limit-first > 64 {
		ids, _ = d.segments() // What is missed now, the next Open removes.
		return slices.DeleteFunc(ids, func(id uint64) bool { return id < first || id >= limit })
	}
	for id := first; id < limit; id++ {
		ids = append(ids, id)
	}
	return ids
}

// DiskBytes returns the size of the manifest and the segment files together.
func (d *folder) DiskBytes() (int64, error) {
	ids, err := d.segments()
	if err != nil {
		return 0, err
	}
	total := int64(format.CellSize)
	for _, id := range ids {
		size, err := d.fs.Size(d.SegmentPath(id))
		if err = unlessAbsent(err); err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

// A head is what the start of a segment file says.
type head struct {
	format.Header
	valid   bool // the header is whole, of this store, and of the file's id
	foreign bool // the header is whole, and of another store
	sealed  bool
	seal    format.Extent
}

// readHead reads the start of a file. One that is absent, short or damaged is only not valid.
func (d *folder) readHead(id uint64) (head, error) {
	var start [format.Start]byte
	if err := d.fs.ReadStart(d.SegmentPath(id), start[:]); err != nil {
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return head{}, nil
		}
		return head{}, unlessAbsent(err)
	}
	return d.parseHead(&start, id), nil
}

func (d *folder) parseHead(start *[format.Start]byte, id uint64) head {
	header, whole := format.ParseHeader(start)
	h := head{Header: header, foreign: whole && header.Identity != d.id}
	if h.valid = whole && !h.foreign && header.Extent().ID == id; h.valid {
		h.seal, h.sealed = format.ParseSeal(start, header.Extent())
	}
	return h
}

// begins reports whether h is the header of the file that e describes.
func (h head) begins(e format.Extent) bool { return h.valid && h.Salt == e.Salt }

// makeDir makes dir and its missing ancestors, each durably. It also syncs the name of the deepest
// that exists, since whoever made that one may have died before doing so.
func makeDir(fsys disk.FS, dir string) error {
	parent := filepath.Dir(dir)
	_, err := fsys.Size(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeDir(fsys, parent); err == nil {
			err = fsys.MakeDir(dir)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A parent that may not be read cannot be synced, and is not ours.
	if err := fsys.SyncDir(parent); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
