package roster

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// Setting a queue aside moves its segment files to a folder beside it, in three steps:
//
//  1. The plan, a cell that holds the copy's manifest and its name, is written to the queue's folder,
//     and that manifest as a draft to the copy's.
//  2. The queue's own manifest drops all items. From here on the move will be finished.
//  3. An earlier copy is removed, the files move, the draft takes its name, and the plan is removed.
const (
	asideDraftName = "queue.aside.manifest"
)

// An aside is a move that is under way.
type aside struct {
	from, to folder.Folder
	manifest format.Manifest
	moved    int64 // the size of the files that have
}

// SetAside moves all items to the queue prefix_name beside this one, and returns its folder.
// It is the producer's, who serializes it with Close and with itself.
func (r *Roster) SetAside(prefix string) (dir string, err error) {
	const maxName = 255
	l, name := r.log, prefix+"_"+filepath.Base(r.log.Dir)
	if prefix == "" || strings.ContainsAny(prefix, "/\\:\x00") || len(name) > maxName {
		return "", errors.New("the prefix must be a part of one folder's name")
	}
	if _, err := r.Release(); err != nil {
		return "", err
	}
	if earlier := r.moving; earlier != nil {
		// If nothing was added since, this call repeats that one, and must not replace its copy.
		err := earlier.locked(r.finishMove)
		if err != nil || earlier.to.Dir == asideOf(&l.Folder, name).to.Dir && earlier.manifest.Mark.Next == l.Stats().Tail.Next {
			return earlier.to.Dir, err
		}
	}
	a := asideOf(&l.Folder, name)
	return a.to.Dir, a.locked(func() error {
		if err := l.Detach(a.plan); err != nil {
			return err
		}
		r.noteDropped(a.manifest.Mark.Next)
		r.moving = a
		return r.finishMove()
	})
}

func (r *Roster) finishMove() error {
	a := r.moving
	err := r.complete(a.finish)
	r.log.Charge(-a.moved)
	if a.moved = 0; err != nil {
		return fmt.Errorf("the items have left the queue, and the next SetAside or Open finishes their move: %w", err)
	}
	r.moving = nil
	return nil
}

func asideOf(from *folder.Folder, name string) *aside {
	return &aside{from: *from, to: folder.Folder{FS: from.FS, Dir: filepath.Join(filepath.Dir(from.Dir), name), ID: from.ID}}
}

// locked makes the copy's folder and runs move under its lock, unless it holds another kind of store
// or is in use.
func (a *aside) locked(move func() error) (err error) {
	to := &a.to
	switch kind, err := folder.KindOf(to.Dir); {
	case err == nil && kind != format.Queue:
		return fmt.Errorf("%w: %q holds a %v", engine.ErrFormat, to.Dir, kind)
	case err != nil && !isLost(err):
		return err
	}
	if err := folder.MakeDir(to.FS, to.Dir); err != nil {
		return err
	}
	lock, err := to.FS.Lock(to.Path(folder.LockName))
	if err != nil {
		return fmt.Errorf("%q: %w", to.Dir, err)
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	names, err := to.FS.List(to.Dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if consumer, ok := folder.ConsumerOf(name, folder.LockSuffix); ok {
			if err := checkUnowned(to, consumer); err != nil {
				return fmt.Errorf("%q: consumer %q: %w", to.Dir, consumer, err)
			}
		}
	}
	return move()
}

func (a *aside) encoded() []byte {
	var value [format.ManifestSize]byte
	a.manifest.Put(&value)
	return value[:]
}

func (a *aside) plan(m format.Manifest) (err error) {
	from := &a.from
	a.manifest = m
	defer func() {
		if err != nil {
			_ = a.abandon() // The next Open tries again.
		}
	}()
	if err := folder.CreateCell(from.FS, from.Path(folder.PlanName), from.ID, append(a.encoded(), filepath.Base(a.to.Dir)...)); err != nil {
		return err
	}
	if err := from.FS.SyncDir(from.Dir); err != nil {
		return err
	}
	return a.draft()
}

// draft moves the copy's manifest into place as the files will move, and so proves that they can.
func (a *aside) draft() error {
	from, to := &a.from, &a.to
	if err := folder.CreateCell(from.FS, from.Path(asideDraftName), from.ID, a.encoded()); err != nil {
		return err
	}
	if err := from.FS.Rename(from.Path(asideDraftName), to.Path(asideDraftName)); err != nil {
		return err
	}
	return a.syncBoth()
}

func (a *aside) syncBoth() error {
	return errors.Join(a.to.FS.SyncDir(a.to.Dir), a.from.FS.SyncDir(a.from.Dir))
}

func (a *aside) moves(id uint64) bool { return a.manifest.FirstFile <= id && id <= a.manifest.Mark.ID }

// finish can be repeated from any point.
func (a *aside) finish() error {
	from, to := &a.from, &a.to
	ids, err := from.Segments()
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id uint64) bool { return !a.moves(id) })
	if _, err = to.FS.Size(to.Path(asideDraftName)); errors.Is(err, fs.ErrNotExist) {
		if len(ids) == 0 {
			return a.dropPlan()
		}
		err = a.draft() // The queue was moved or copied without the folder beside it.
	}
	if err == nil {
		err = a.removeEarlierCopy()
	}
	for _, id := range ids {
		if err == nil {
			size, _ := from.FS.Size(from.SegmentPath(id)) // It only counts against a quota.
			if err = from.FS.Rename(from.SegmentPath(id), to.SegmentPath(id)); err == nil {
				a.moved += size
			}
		}
	}
	if err == nil {
		err = a.syncBoth() // Or a power cut could leave a manifest without its files.
	}
	if err == nil {
		err = to.FS.Rename(to.Path(asideDraftName), to.Path(folder.ManifestName))
	}
	if err != nil {
		return err
	}
	return a.dropPlan()
}

// removeEarlierCopy spares the segment files that may have moved already. Any that are not ours are
// replaced by those to come.
func (a *aside) removeEarlierCopy() error {
	to := &a.to
	names, err := to.FS.List(to.Dir)
	if err != nil {
		return err
	}
	ids, err := to.Segments()
	names = slices.DeleteFunc(names, func(name string) bool {
		_, isLock := folder.ConsumerOf(name, folder.LockSuffix)
		return !isLock && !folder.IsNote(name) && name != folder.PlanName
	})
	for _, id := range slices.DeleteFunc(ids, a.moves) {
		names = append(names, folder.SegmentName(id))
	}
	for _, name := range slices.Insert(names, 0, folder.ManifestName) {
		if err == nil {
			err = folder.UnlessAbsent(to.FS.Remove(to.Path(name)))
		}
	}
	return err
}

func (a *aside) dropPlan() error {
	if err := a.to.FS.SyncDir(a.to.Dir); err != nil { // The copy's manifest has its name first.
		return err
	}
	if err := folder.UnlessAbsent(a.from.FS.Remove(a.from.Path(folder.PlanName))); err != nil {
		return err
	}
	return a.from.FS.SyncDir(a.from.Dir) // Or a later Open would want the copy's lock again.
}

func (a *aside) abandon() error {
	from, to := &a.from, &a.to
	_, _ = from.FS.Remove(from.Path(asideDraftName)), to.FS.Remove(to.Path(asideDraftName)) // They do no harm.
	return from.FS.Remove(from.Path(folder.PlanName))
}

// resumeAside finishes or forgets a move that a crash cut short. It comes before recovery, which
// would take the files for dead ones.
func resumeAside(d *folder.Folder, cell *folder.Cell, state format.Manifest) error {
	plan, err := folder.OpenCell(d.FS, d.Path(folder.PlanName), false)
	if err != nil {
		return folder.UnlessAbsent(err)
	}
	value := plan.Value()
	manifest, ok := format.ParseManifest(value[:min(len(value), format.ManifestSize)])
	if err := plan.Close(); err != nil {
		return err
	}
	name := string(value[min(len(value), format.ManifestSize):])
	if !ok || plan.Identity() != d.ID || !filepath.IsLocal(name) || filepath.Base(name) != name || name == "." {
		return &engine.CorruptError{File: d.Path(folder.PlanName)}
	}
	a := asideOf(d, name)
	a.manifest = manifest
	if state.Truncations == manifest.Truncations { // The log has not let go of the files.
		return a.abandon()
	}
	if err := cell.Own(); err != nil { // That it has must be durable before any file moves.
		return err
	}
	return a.locked(a.finish)
}
