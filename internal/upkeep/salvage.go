package upkeep

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// Salvage opens a damaged store as a follower that is frozen for good. It trusts no single file: it
// pieces the log together from whatever the manifest, the headers and the records still say.
// It changes nothing, and returns the problems that Check cannot see.
func Salvage(dir string) (*engine.Log, []Problem, error) {
	var s salvage
	if err := s.run(dir); err != nil {
		return nil, nil, fmt.Errorf("open %q: %w", dir, err)
	}
	files := map[uint64]*engine.Leaf{}
	for id, f := range s.atlas {
		files[id] = &engine.Leaf{Extent: f.Extent, Map: func() (disk.File, error) { return f.open(s.FS) }}
	}
	return engine.Assemble(s.Folder, s.state, files), s.problems, nil
}

// A leaf is one file of the log, as far as it has been made out.
type leaf struct {
	format.Extent
	path    string
	restamp bool // its salt is lost, and Salt is a new one
}

type salvage struct {
	folder.Folder
	state  format.Manifest // its mark is the end of the log
	atlas  map[uint64]*leaf
	starts map[uint64]*[format.Start]byte // by the id in the file's name
	claims map[uint64][]uint64            // those ids, by the one in the file's header
	findings
}

func (s *salvage) run(dir string) (err error) {
	if s.Folder, err = folder.At(dir); err != nil {
		return err
	}
	if err := s.RefuseUnfinished(); err != nil {
		return err
	}
	ids, err := s.readStarts()
	if err != nil {
		return err
	}
	hasManifest, err := s.identify()
	if err != nil {
		return err
	}
	if hasManifest {
		s.state, err = engine.FindEnd(s.Folder, s.state, ids)
	} else {
		s.guessBounds(ids)
	}
	if err != nil {
		return err
	}
	return s.chart(hasManifest)
}

func (s *salvage) readStarts() ([]uint64, error) {
	ids, err := s.Segments()
	s.starts, s.claims = map[uint64]*[format.Start]byte{}, map[uint64][]uint64{}
	for _, id := range ids {
		start := new([format.Start]byte)
		if readErr := s.FS.ReadStart(s.SegmentPath(id), start[:]); readErr == nil {
			h, _ := format.ParseHeader(start)
			s.starts[id], s.claims[h.Extent().ID] = start, append(s.claims[h.Extent().ID], id)
		} else if !errors.Is(readErr, io.ErrUnexpectedEOF) {
			err = errors.Join(err, folder.UnlessAbsent(readErr))
		}
	}
	return ids, err
}

// identify settles which store this is, by the majority of its files, and loads the manifest if that
// is the store's own.
func (s *salvage) identify() (hasManifest bool, err error) {
	var votes []format.Identity
	vote := func(cell *folder.Cell, err error) error {
		if err != nil {
			return err
		}
		votes = append(votes, cell.Identity())
		return cell.Close()
	}
	manifest, err := folder.OpenCell(s.FS, s.Path(folder.ManifestName), false)
	what, rotten := isForeign, err == nil && manifest.Rotten()
	switch err = vote(manifest, err); {
	case errors.Is(err, fs.ErrNotExist):
		what = isMissing
	case errors.Is(err, engine.ErrCorrupt):
		what = isDamaged
	case err != nil:
		return false, err
	default:
		if s.state, hasManifest = format.ParseManifest(manifest.Value()); !hasManifest || rotten {
			hasManifest, what = false, isDamaged
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.starts)) {
		if h, whole := format.ParseHeader(s.starts[id]); whole {
			votes = append(votes, h.Identity)
		}
	}
	names, err := s.StoreFiles()
	for _, name := range names {
		if name == folder.StableName {
			_ = vote(folder.OpenWideCell(s.FS, s.Path(name), false)) // A damaged cell has no vote.
		} else if folder.IsNote(name) {
			_ = vote(folder.OpenCell(s.FS, s.Path(name), false))
		}
	}
	switch {
	case err != nil:
		return false, err
	case len(names) == 0:
		return false, folder.ErrNoStore
	case len(votes) == 0:
		return false, fmt.Errorf("no header is left to say what kind of store it was: %w", &engine.CorruptError{File: s.Path(folder.ManifestName)})
	}
	count := map[format.Identity]int{}
	for _, id := range votes {
		count[id]++
	}
	s.ID = slices.MaxFunc(votes, func(a, b format.Identity) int { return cmp.Compare(count[a], count[b]) })
	if !s.ID.Known() {
		return false, fmt.Errorf("%w: its format version is %d", engine.ErrFormat, s.ID.Version)
	}
	if hasManifest = hasManifest && manifest.Identity() == s.ID; !hasManifest {
		s.note(s.Path(folder.ManifestName), what)
	}
	return hasManifest, nil
}

// guessBounds does without a manifest. The log ends in the last file of the latest epoch, or in those
// behind it that have lost their headers, and begins where it was last reset, or else in its oldest file.
func (s *salvage) guessBounds(ids []uint64) {
	s.state = format.Manifest{FirstFile: 1, Front: 1, Mark: format.Extent{First: 1, Next: 1, End: format.Start}}
	if len(ids) == 0 {
		return
	}
	s.state.FirstFile, s.state.Mark.ID = ids[0], ids[0]-1
	for _, id := range ids {
		h, _ := s.findHead(id, 0)
		switch {
		case h.Valid && h.Epoch >= s.state.Epoch:
			if s.state.Mark.ID, s.state.Epoch = id, h.Epoch; h.Prev.Salt == 0 {
				s.state.FirstFile = id
			}
		case id-s.state.Mark.ID <= maxLeap && s.starts[id] != nil && !isWhole(s.starts[id]):
			s.state.Mark.ID = id
		}
	}
}

// maxLeap is how far behind the last header a file without one is still taken for part of the log.
const maxLeap = 1024

func isWhole(start *[format.Start]byte) bool {
	_, whole := format.ParseHeader(start)
	return whole
}

// findHead looks for the header of a file, with the given salt unless that is 0, and says under
// which id it is filed. A file may have been given another's name.
func (s *salvage) findHead(id, salt uint64) (h folder.Head, filedAs uint64) {
	for _, name := range s.claims[id] {
		if h = s.ParseHead(s.starts[name], id); h.Valid && (salt == 0 || h.Salt == salt) {
			return h, name
		}
	}
	return folder.Head{}, id
}

// chart makes the atlas. It goes backwards, since each header describes the file before it.
func (s *salvage) chart(hasManifest bool) (err error) {
	first, last := s.state.FirstFile, s.state.Mark.ID
	s.atlas = map[uint64]*leaf{}
	var unplaced []uint64 // the files of which nothing says where their numbers begin
	told := s.state.Mark
	for id := last; id >= first && err == nil; id-- {
		h, filedAs := s.findHead(id, told.Salt)
		f := &leaf{Extent: told, path: s.SegmentPath(filedAs)}
		s.atlas[id], f.ID = f, id
		switch {
		case h.Sealed && (told.Salt == 0 || h.Seal.Next < told.Next):
			f.Extent = h.Seal
		case told.Salt != 0:
		case h.Valid:
			f.Extent, err = folder.Survey(s.FS, f.path, h.Extent())
		default:
			unplaced = append(unplaced, id)
		}
		told = h.Prev
	}
	if err == nil {
		err = s.place(unplaced, hasManifest)
	}
	if err != nil || first > last {
		return err
	}
	s.closeRanks(hasManifest)
	return nil
}

// place finds and numbers the records of the files that no header describes, given newest first.
// It counts on from the file before where that is sure, and else back from the file behind.
func (s *salvage) place(files []uint64, hasManifest bool) error {
	neverCut := s.state.Epoch == 0 || hasManifest && s.state.Truncations == 0
	unsure := map[uint64]bool{}
	for _, id := range slices.Backward(files) {
		var from, limit uint64 // of its numbers; 0 where nothing says
		switch before := s.atlas[id-1]; {
		case before != nil && before.Salt != 0 && !unsure[id-1]:
			from = before.Next
		case id == 1 && neverCut:
			from = 1
		}
		if behind := s.atlas[id+1]; behind != nil && behind.Salt != 0 {
			limit = behind.First
		}
		f := s.atlas[id]
		f.Extent, unsure[id] = format.Extent{ID: id, End: format.Start}, from == 0
		if start := s.starts[id]; start != nil && !isWhole(start) {
			// Without its salt, a file's records look like those that an earlier life or a cut left behind them.
			most := uint64(0)
			if from != 0 && limit >= from {
				most = limit - from
			} else if s.state.FirstFile == 1 && neverCut {
				most = format.MaxRecords
			}
			h, _ := format.ParseHeader(start)
			if err := s.sift(f, h.Salt, most); err != nil {
				return err
			}
		}
		if from = cmp.Or(from, s.state.Front); s.atlas[id-1] != nil {
			from = s.atlas[id-1].Next
		}
		f.First, f.Next = from, from+f.Next
	}
	for _, id := range files {
		f, behind := s.atlas[id], s.atlas[id+1]
		if count := f.Next - f.First; unsure[id] && behind != nil && behind.Salt != 0 && !unsure[id+1] && behind.First > count {
			f.First, f.Next, unsure[id] = behind.First-count, behind.First, false
		}
		if unsure[id] && f.Salt != 0 {
			s.note(f.path, "no file says where its records' numbers begin, so they are a guess")
		}
	}
	return nil
}

// closeRanks makes the files' numbers follow each other, so that each lost record has a file to blame.
func (s *salvage) closeRanks(hasManifest bool) {
	first, last := s.state.FirstFile, s.state.Mark.ID
	for id := last - 1; id >= first; id-- {
		f, limit := s.atlas[id], s.atlas[id+1].First
		if f.First = min(f.First, limit); f.Next < limit {
			size, _ := s.FS.Size(f.path) // Records may lie anywhere in it, and it is no gap.
			f.End = int(min(max(size, format.Start+format.Align), math.MaxInt32))
		}
		f.Next = limit
	}
	if oldest := s.atlas[first]; !hasManifest {
		s.state.Front = oldest.First
	} else if oldest.Salt == 0 && s.state.Front < oldest.First {
		oldest.First, oldest.End = s.state.Front, format.Start+format.Align
	}
	s.state.Front = max(s.state.Front, s.atlas[first].First)
	s.state.Mark, s.state.Sealed = s.atlas[last].Extent, true
}
