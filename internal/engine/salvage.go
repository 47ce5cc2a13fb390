package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/shale/shale/internal/format"
)

// Salvage opens a damaged store as a follower that is frozen for good. It trusts no single file: it
// pieces the log together from whatever the manifest, the headers and the records still say.
// It changes nothing, and returns what it found wrong with the manifest.
func Salvage(dir string) (*Log, []Problem, error) {
	l := &Log{cut: new(cut), refusal: ErrReadOnly, frozen: true}
	l.cache.limit = mappedLimit(l.cfg)
	s := salvage{Log: l}
	if err := s.run(dir); err != nil {
		return nil, nil, fmt.Errorf("open %q: %w", dir, errors.Join(err, l.release()))
	}
	return l, s.problems, nil
}

// An atlas takes the place of the headers and the names in a log that Salvage has pieced together.
type atlas map[uint64]*leaf

// A leaf is one file of an atlas.
type leaf struct {
	format.Extent
	path    string
	restamp bool // its salt is lost, and Salt is a new one
}

type salvage struct {
	*Log
	starts   map[uint64]*[format.Start]byte // by the id in the file's name
	claims   map[uint64][]uint64            // those ids, by the one in the file's header
	problems []Problem
}

func (s *salvage) run(dir string) (err error) {
	if s.opts, err = (Options{ReadOnly: true}).Resolve(); err != nil {
		return err
	}
	if s.folder, err = folderAt(dir); err != nil {
		return err
	}
	if err := s.refuseUnfinished(); err != nil {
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
	s.cfg.Kind = s.id.Kind
	if hasManifest {
		err = errors.Join(s.findEnd(ids), s.enter(s.tail, true))
	} else {
		s.guessBounds(ids)
	}
	if err != nil {
		return err
	}
	return s.chart(hasManifest)
}

func (s *salvage) readStarts() ([]uint64, error) {
	ids, err := s.segments()
	s.starts, s.claims = map[uint64]*[format.Start]byte{}, map[uint64][]uint64{}
	for _, id := range ids {
		start := new([format.Start]byte)
		if readErr := s.fs.ReadStart(s.SegmentPath(id), start[:]); readErr == nil {
			h, _ := format.ParseHeader(start)
			s.starts[id], s.claims[h.Extent().ID] = start, append(s.claims[h.Extent().ID], id)
		} else if !errors.Is(readErr, io.ErrUnexpectedEOF) {
			err = errors.Join(err, unlessAbsent(readErr))
		}
	}
	return ids, err
}

// identify settles which store this is, by the majority of its files, and loads the manifest if that
// is the store's own.
func (s *salvage) identify() (hasManifest bool, err error) {
	var votes []format.Identity
	vote := func(cell *Cell, err error) error {
		if err != nil {
			return err
		}
		votes = append(votes, cell.Identity())
		return cell.Close()
	}
	manifest, err := OpenCell(s.fs, s.path(manifestName), false)
	what := isForeign
	switch err = vote(manifest, err); {
	case errors.Is(err, fs.ErrNotExist):
		what = isMissing
	case errors.Is(err, ErrCorrupt):
		what = isDamaged
	case err != nil:
		return false, err
	default:
		if s.state, hasManifest = format.ParseManifest(manifest.Value()); !hasManifest {
			what = isDamaged
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.starts)) {
		if h, whole := format.ParseHeader(s.starts[id]); whole {
			votes = append(votes, h.Identity)
		}
	}
	names, err := s.storeFiles()
	for _, name := range names {
		if name == StableName {
			_ = vote(OpenWideCell(s.fs, s.path(name), false)) // A damaged cell has no vote.
		} else if IsNote(name) {
			_ = vote(OpenCell(s.fs, s.path(name), false))
		}
	}
	switch {
	case err != nil:
		return false, err
	case len(names) == 0:
		return false, errNoStore
	case len(votes) == 0:
		return false, fmt.Errorf("no header is left to say what kind of store it was: %w", &CorruptError{File: s.path(manifestName)})
	}
	count := map[format.Identity]int{}
	for _, id := range votes {
		count[id]++
	}
	s.id = slices.MaxFunc(votes, func(a, b format.Identity) int { return cmp.Compare(count[a], count[b]) })
	if !s.id.Known() {
		return false, fmt.Errorf("%w: its format version is %d", ErrFormat, s.id.Version)
	}
	if hasManifest = hasManifest && manifest.Identity() == s.id; !hasManifest {
		s.problems = append(s.problems, Problem{CorruptError{File: s.path(manifestName)}, what})
	}
	return hasManifest, nil
}

// guessBounds does without a manifest. The log ends in the last file of the latest epoch, or in those
// behind it that have lost their headers, and begins where it was last reset, or else in its oldest file.
func (s *salvage) guessBounds(ids []uint64) {
	s.state = format.Manifest{FirstFile: 1, Front: 1}
	s.tail = noFile(0, 1)
	if len(ids) == 0 {
		return
	}
	s.state.FirstFile, s.tail.ID = ids[0], ids[0]-1
	for _, id := range ids {
		h, _ := s.findHead(id, 0)
		switch {
		case h.valid && h.Epoch >= s.state.Epoch:
			if s.tail.ID, s.state.Epoch = id, h.Epoch; h.Prev.Salt == 0 {
				s.state.FirstFile = id
			}
		case id == s.tail.ID+1 && s.starts[id] != nil && !isWhole(s.starts[id]):
			s.tail.ID = id
		}
	}
}

func isWhole(start *[format.Start]byte) bool {
	_, whole := format.ParseHeader(start)
	return whole
}

// findHead looks for the header of a file, with the given salt unless that is 0, and says under
// which id it is filed. A file may have been given another's name.
func (s *salvage) findHead(id, salt uint64) (h head, filedAs uint64) {
	for _, name := range s.claims[id] {
		if h = s.parseHead(s.starts[name], id); h.valid && (salt == 0 || h.Salt == salt) {
			return h, name
		}
	}
	return head{}, id
}

// chart makes the atlas. It goes backwards, since each header describes the file before it.
func (s *salvage) chart(hasManifest bool) (err error) {
	first, last := s.state.FirstFile, s.tail.ID
	s.atlas = atlas{}
	var unplaced []uint64 // the files of which nothing says where their numbers begin
	told := s.tail
	for id := last; id >= first && err == nil; id-- {
		h, filedAs := s.findHead(id, told.Salt)
		f := &leaf{Extent: told, path: s.SegmentPath(filedAs)}
		s.atlas[id], f.ID = f, id
		switch {
		case h.sealed && (told.Salt == 0 || h.seal.Next < told.Next):
			f.Extent = h.seal
		case told.Salt != 0:
		case h.valid:
			f.Extent, err = s.survey(h.Extent())
		default:
			unplaced = append(unplaced, id)
		}
		told = h.Prev
	}
	for _, id := range slices.Backward(unplaced) {
		if err == nil {
			err = s.place(s.atlas[id], hasManifest)
		}
	}
	if err != nil || first > last {
		return err
	}
	s.closeRanks(hasManifest)
	return nil
}

// place finds the records of a file that no header describes, once the files before it are placed.
func (s *salvage) place(f *leaf, hasManifest bool) error {
	var from, limit uint64 // of its numbers; 0 where nothing says
	if before := s.atlas[f.ID-1]; before != nil {
		from = before.Next
	}
	if behind := s.atlas[f.ID+1]; behind != nil && behind.Salt != 0 {
		limit = behind.First
	}
	found := format.Extent{ID: f.ID, End: format.Start}
	if start := s.starts[f.ID]; start != nil && !isWhole(start) {
		h, _ := format.ParseHeader(start)
		// Without its salt, a reused file's records look like those that its earlier life left behind them.
		neverReused := s.state.FirstFile == 1 && s.state.Epoch <= 1
		var err error
		if found, f.restamp, err = s.sift(f.ID, h.Salt, from, limit, neverReused); err != nil {
			return err
		}
	}
	count := found.Next
	switch {
	case limit > count && (from == 0 || count > 0 && s.atlas[f.ID-1].Salt == 0):
		from = limit - count
	case from == 0 && hasManifest:
		from = s.state.Front
	}
	f.Extent = found
	f.First = max(from, 1)
	f.Next = f.First + count
	return nil
}

// closeRanks makes the files' numbers follow each other, so that each lost record has a file to blame.
func (s *salvage) closeRanks(hasManifest bool) {
	first, last := s.state.FirstFile, s.tail.ID
	for id := last - 1; id >= first; id-- {
		f, limit := s.atlas[id], s.atlas[id+1].First
		if f.First = min(f.First, limit); f.Next < limit {
			f.End = max(f.End, format.Start+format.Align) // It is no gap.
		}
		f.Next = limit
	}
	if oldest := s.atlas[first]; !hasManifest {
		s.state.Front = oldest.First
	} else if oldest.Salt == 0 && s.state.Front < oldest.First {
		oldest.First, oldest.End = s.state.Front, format.Start+format.Align
	}
	s.state.Front = max(s.state.Front, s.atlas[first].First)
	s.tail = s.atlas[last].Extent
	s.state.Mark, s.state.Sealed = s.tail, true
}
