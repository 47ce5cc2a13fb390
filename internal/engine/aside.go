package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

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
	lock     io.Closer // of to
}

// SetAside moves all records to the queue prefix_name beside this one, and returns its folder.
// The caller serializes it with Close and with itself.
func (l *Log) SetAside(prefix string) (dir string, err error) {
	const maxName = 255
	name := prefix + "_" + filepath.Base(l.Dir)
	if prefix == "" || strings.ContainsAny(prefix, "/\\:\x00") || len(name) > maxName {
		return "", errors.New("the prefix must be a part of one folder's name")
	}
	a := l.asideTo(name)
	var mapped []*file
	err = l.exclusively(func() error {
		if err := a.claim(); err != nil {
			return err
		}
		l.sweep()
		l.mu.Lock()
		l.retire()
		err := l.leadUntilDurable(l.tail.Next)
		a.manifest, mapped = l.state, slices.Clone(l.cache.files)
		a.manifest.Mark, a.manifest.Sealed, a.manifest.Clean = l.tail, true, true
		l.mu.Unlock()
		if err != nil {
			return err
		}
		if err := a.plan(); err != nil {
			_ = a.abandon() // The next Open tries again.
			return err
		}
		last := a.manifest.Mark
		l.swept = last.ID + 1 // The files are no longer this log's to remove.
		return l.cutTo(noFile(0, last.Next), last.Next)
	})
	if err == nil {
		awaitUnmapped(mapped)
		var moved int64
		moved, err = a.finish()
		err = l.failOn(err) // The next Open goes on with it.
		l.supply.used.Add(-moved)
	}
	if a.lock != nil {
		err = errors.Join(err, a.lock.Close())
	}
	return a.to.Dir, err
}

func (l *Log) asideTo(name string) *aside {
	return &aside{from: l.Folder, to: folder.Folder{FS: l.FS, Dir: filepath.Join(filepath.Dir(l.Dir), name), ID: l.ID}}
}

// awaitUnmapped gives readers a moment to leave, since Windows moves no file that is mapped.
func awaitUnmapped(files []*file) {
	pinned := func(f *file) bool { return f.pins.Load() > 0 }
	for pause := minPoll; pause < time.Second && slices.ContainsFunc(files, pinned); pause *= 2 {
		time.Sleep(pause)
	}
}

// claim makes and locks the copy's folder, unless it holds another kind of store or is in use.
func (a *aside) claim() (err error) {
	to := &a.to
	switch kind, err := folder.KindOf(to.Dir); {
	case err == nil && kind != format.Queue:
		return fmt.Errorf("%w: %q holds a %v", ErrFormat, to.Dir, kind)
	case err != nil && !isLost(err):
		return err
	}
	if err := folder.MakeDir(to.FS, to.Dir); err != nil {
		return err
	}
	if a.lock, err = to.FS.Lock(to.Path(folder.LockName)); err != nil {
		return fmt.Errorf("%q: %w", to.Dir, err)
	}
	names, err := to.FS.List(to.Dir)
	for _, name := range names {
		if consumer, ok := folder.ConsumerOf(name, folder.LockSuffix); ok && err == nil {
			var lock io.Closer
			if lock, err = lockConsumer(to, consumer); err != nil {
				return fmt.Errorf("%q: consumer %q: %w", to.Dir, consumer, err)
			}
			err = lock.Close()
		}
	}
	return err
}

func (a *aside) encoded() []byte {
	var value [format.ManifestSize]byte
	a.manifest.Put(&value)
	return value[:]
}

func (a *aside) plan() error {
	from := &a.from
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

// finish can be repeated from any point. It returns the size of the files that it moved.
func (a *aside) finish() (moved int64, err error) {
	from, to := &a.from, &a.to
	ids, err := from.Segments()
	if err != nil {
		return 0, err
	}
	ids = slices.DeleteFunc(ids, func(id uint64) bool { return !a.moves(id) })
	if _, err = to.FS.Size(to.Path(asideDraftName)); errors.Is(err, fs.ErrNotExist) {
		if len(ids) == 0 {
			return 0, a.dropPlan()
		}
		err = a.draft() // The queue was moved or copied without the folder beside it.
	}
	if err == nil {
		err = a.removeEarlierCopy()
	}
	for _, id := range ids {
		if err == nil {
			size, _ := from.FS.Size(from.SegmentPath(id)) // It only counts against a quota.
			moved += size
			err = from.FS.Rename(from.SegmentPath(id), to.SegmentPath(id))
		}
	}
	if err == nil {
		err = a.syncBoth() // Or a power cut could leave a manifest without its files.
	}
	if err == nil {
		err = to.FS.Rename(to.Path(asideDraftName), to.Path(folder.ManifestName))
	}
	if err != nil {
		return moved, err
	}
	return moved, a.dropPlan()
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
	if err := a.from.FS.Remove(a.from.Path(folder.PlanName)); err != nil {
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
func (l *Log) resumeAside() error {
	if l.cfg.Kind != format.Queue {
		return nil
	}
	plan, err := folder.OpenCell(l.FS, l.Path(folder.PlanName), false)
	if err != nil {
		return folder.UnlessAbsent(err)
	}
	value := plan.Value()
	manifest, ok := format.ParseManifest(value[:min(len(value), format.ManifestSize)])
	if err := plan.Close(); err != nil {
		return err
	}
	name := string(value[min(len(value), format.ManifestSize):])
	if !ok || plan.Identity() != l.ID || !filepath.IsLocal(name) || filepath.Base(name) != name || name == "." {
		return &CorruptError{File: l.Path(folder.PlanName)}
	}
	a := l.asideTo(name)
	a.manifest = manifest
	if l.state.Truncations == manifest.Truncations { // The log has not let go of the files.
		return a.abandon()
	}
	if err = l.manifest.Own(); err == nil { // That it has must be durable before any file moves.
		err = a.claim()
	}
	if err == nil {
		_, err = a.finish()
	}
	if a.lock != nil {
		err = errors.Join(err, a.lock.Close())
	}
	return err
}
