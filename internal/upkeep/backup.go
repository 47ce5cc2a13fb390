package upkeep

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/roster"
)

// A backup copies a log as of one moment. It cannot hold up the writer, so it checks each copy, and
// if the writer has reused a file first it goes on from a later moment, with the copies that still serve.
type backup struct {
	log    *engine.Log
	to     folder.Folder
	copies map[uint64]*replica
	meter  meter
}

// A replica is one file of a backup.
type replica struct {
	format.Extent
	source disk.File // mapped early, since a mapped file stays readable when it is removed
	made   bool
	intact bool
}

func (r *replica) release() {
	if r.source != nil {
		_ = r.source.Close() // It was only read.
		r.source = nil
	}
}

// maxEarly bounds the descriptors that a backup holds.
const maxEarly = 512

// ErrOvertaken ends a backup that could never catch up.
var ErrOvertaken = errors.New("the writer gives up its files faster than they can be copied: pause it, or copy to a faster disk")

// maxTries bounds how often a backup goes on from a later moment.
const maxTries = 100

// Copy copies a follower's store into an empty folder, and reports whether all of it was intact.
// Damage is copied as it is. The names in the folder are durable after its next sync.
func Copy(ctx context.Context, l *engine.Log, dir string, progress Progress) (intact bool, err error) {
	b := backup{log: l, copies: map[uint64]*replica{}, meter: meter{report: progress}}
	if b.to, err = folder.At(dir); err != nil {
		return false, err
	}
	if b.to.ID = l.ID; l.Rotten() { // The log may end later than it seems to.
		return false, &engine.CorruptError{File: l.Path(folder.ManifestName)}
	}
	for range maxTries {
		if intact, err = b.try(ctx); !errors.Is(err, ErrOvertaken) {
			break
		}
	}
	return intact, err
}

func (b *backup) try(ctx context.Context) (intact bool, err error) {
	// A cursor that was read later could lie behind the copy's end.
	var notes map[string][]byte
	if b.log.ID.Kind == format.Queue {
		if notes, err = roster.CopyNotes(b.log); err != nil {
			return false, err
		}
	}
	m, err := b.log.Now()
	if err != nil {
		return false, err
	}
	// A term that was read earlier could be older than the last entry's.
	var stable []byte
	if b.log.ID.Kind == format.Raft {
		if stable, err = ReadStable(b.log); errors.Is(err, engine.ErrCorrupt) {
			stable = nil
		} else if err != nil {
			return false, err
		}
	}
	todo, err := b.plan(m)
	if err == nil {
		err = inParallel(ctx, len(todo), maxWorkers, func(i int) error { return b.copy(ctx, m, todo[i]) })
	}
	for _, r := range todo {
		r.release()
	}
	if err != nil {
		return false, err
	}
	intact = uint64(len(b.copies)) == m.Tail.ID+1-m.FirstFile
	for _, r := range b.copies {
		intact = intact && r.intact
	}
	if b.log.ID.Kind == format.Raft {
		if intact = intact && stable != nil; stable != nil {
			err = b.to.CreateStable(stable)
		}
	}
	return intact, errors.Join(err, b.writeCells(m, notes))
}

// plan removes the copies that m has no use for, and returns those that it lacks.
func (b *backup) plan(m *engine.Moment) (todo []*replica, err error) {
	earlier := b.copies
	b.copies, b.meter.total = map[uint64]*replica{}, b.meter.done
	for id := m.FirstFile; id <= m.Tail.ID; id++ {
		e, described, err := m.Describe(id)
		if err != nil {
			return todo, err
		}
		if r := earlier[id]; described && r != nil && r.intact && r.Extent == e {
			b.copies[id] = r
			delete(earlier, id)
			continue
		}
		r := &replica{Extent: e}
		if r.ID = id; len(todo) < maxEarly {
			r.source, _ = m.Map(r.ID) // copy tries again.
		}
		b.copies[id], todo = r, append(todo, r)
		b.meter.total += int64(e.End)
	}
	for id, r := range earlier {
		if r.made {
			err = errors.Join(err, b.to.FS.Remove(b.to.SegmentPath(id)))
		}
	}
	return todo, err
}

func (b *backup) copy(ctx context.Context, m *engine.Moment, r *replica) (err error) {
	if r.source == nil {
		if r.source, err = m.Map(r.ID); errors.Is(err, fs.ErrNotExist) {
			return b.blame(m, r)
		} else if err != nil {
			return err
		}
	}
	data := r.source.Bytes()
	if r.Salt != 0 { // Or else nothing says where its records end.
		data = data[:min(r.End, len(data))]
	}
	if len(data) == 0 {
		return b.blame(m, r)
	}
	path := b.to.SegmentPath(r.ID)
	target, err := b.to.FS.Create(path, len(data))
	if err != nil {
		return err
	}
	r.made = true
	if copyPieces(target, r.source) != nil {
		err = folder.ExplainWriteFault(b.to.FS, path)
	} else if r.intact = r.Salt != 0 && intact(ctx, &b.to, target, r.Extent); !r.intact {
		err = b.blame(m, r)
	}
	if r.release(); err == nil {
		err = target.Flush(0, len(data))
	}
	b.meter.add(len(data))
	return errors.Join(err, target.Close())
}

// copyPieces fills target from the start of source.
func copyPieces(target, source disk.File) error {
	for from, size := 0, len(target.Bytes()); from < size; from += pieceSize {
		to := min(from+pieceSize, size)
		target.Prepare(from, to, disk.Burst)
		if err := folder.CopyPages(target.Bytes()[from:to], source.Bytes()[from:to]); err != nil {
			return err
		}
		if size > pieceSize {
			source.Prepare(from, to, disk.Idle)
			target.Prepare(from, to, disk.Idle)
		}
	}
	return nil
}

// blame returns ErrOvertaken if what is wrong with a file is the writer's doing, and nil for damage.
func (b *backup) blame(m *engine.Moment, r *replica) error {
	if m.GaveUp(r.ID) {
		return ErrOvertaken
	}
	return nil
}

func (b *backup) writeCells(m *engine.Moment, notes map[string][]byte) error {
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		if err := folder.CreateCell(b.to.FS, b.to.Path(name), b.to.ID, notes[name]); err != nil {
			return err
		}
	}
	state := m.Manifest
	state.Mark, state.Sealed, state.Clean, state.Failed, state.Witness = m.Tail, true, true, false, 0
	var value [format.ManifestSize]byte
	state.Put(&value)
	return folder.CreateCell(b.to.FS, b.to.Path(folder.ManifestName), b.to.ID, value[:])
}
