package upkeep

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
)

// A store that is built by a backup, a load or a repair takes shape in a folder inside its own, since
// that may be a mount point. Its files then move up. Nothing opens it while folder.UnfinishedName is there.
//
// A repair builds in repairName/builtName, and so far the old store is untouched. Then:
//
//  1. repairName becomes folder.UnfinishedName. From here on the repair will be finished.
//  2. The old files move into it, and builtName becomes movingName.
//  3. The new files move up, and folder.UnfinishedName becomes the folder of the originals.
const (
	repairName      = "shale.repair"
	builtName       = "built"
	movingName      = "moving"
	originalsPrefix = "originals-"
)

// moveStoreTo can be repeated after a crash.
func moveStoreTo(d *folder.Folder, to *folder.Folder) error {
	names, err := d.StoreFiles()
	for _, name := range names {
		if err == nil {
			err = d.FS.Rename(d.Path(name), to.Path(name))
		}
	}
	if err == nil {
		err = to.FS.SyncDir(to.Dir)
	}
	if err != nil {
		return err
	}
	return d.FS.SyncDir(d.Dir)
}

// removeAll removes a folder of ours, with its files.
func removeAll(d *folder.Folder) error {
	names, err := d.FS.List(d.Dir)
	for _, name := range names {
		err = errors.Join(err, d.FS.Remove(d.Path(name)))
	}
	if err != nil {
		return folder.UnlessAbsent(err)
	}
	return d.FS.Remove(d.Dir)
}

// Create makes a store in dir, which must be absent or empty, out of what build puts into the
// folder that it is given. After an error nothing is left, and after a crash nothing that opens.
func Create(dir string, build func(draft string) error) error {
	d, err := folder.At(dir)
	if err != nil {
		return err
	}
	names, err := d.FS.List(d.Dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return fmt.Errorf("%q is not empty, and nothing is overwritten: %w", dir, fs.ErrExist)
	}
	if err = folder.UnlessAbsent(err); err == nil {
		err = folder.MakeDir(d.FS, d.Dir)
	}
	draft := d.Sub(folder.UnfinishedName)
	if err == nil {
		err = d.FS.MakeDir(draft.Dir) // Of two who build here at once, one fails.
	}
	if err != nil {
		return err
	}
	if err = d.FS.SyncDir(d.Dir); err == nil {
		err = build(draft.Dir)
	}
	if err == nil {
		err = draft.FS.SyncDir(draft.Dir)
	}
	if err == nil {
		err = moveStoreTo(draft, &d)
	}
	if err == nil {
		err = removeAll(draft)
	}
	if err == nil {
		err = d.FS.SyncDir(d.Dir)
	}
	if err != nil {
		return errors.Join(err, abandon(&d, isNew))
	}
	return nil
}

func abandon(d *folder.Folder, whole bool) error {
	draft := d.Sub(folder.UnfinishedName)
	err := folder.MakeDir(d.FS, draft.Dir)
	if err == nil {
		err = moveStoreTo(d, draft)
	}
	if err == nil {
		err = removeAll(draft)
	}
	if err == nil && whole {
		err = d.FS.Remove(d.Dir)
	}
	return err
}

// A Workshop is a store's folder, locked against its writer and its consumers for a repair.
type Workshop struct {
	folder.Folder
	locks []io.Closer
}

// OpenWorkshop takes the locks.
func OpenWorkshop(dir string) (*Workshop, error) {
	d, err := folder.At(dir)
	if err != nil {
		return nil, err
	}
	w := &Workshop{Folder: d}
	names, err := d.FS.List(d.Dir)
	names = slices.DeleteFunc(names, func(name string) bool {
		_, isConsumer := folder.ConsumerOf(name, folder.LockSuffix)
		return !isConsumer && name != folder.GateName
	})
	for _, name := range slices.Insert(names, 0, folder.LockName) {
		var lock io.Closer
		if err == nil {
			lock, err = d.FS.Lock(d.Path(name))
		}
		if err != nil {
			return nil, errors.Join(err, w.Close())
		}
		w.locks = append(w.locks, lock)
	}
	return w, nil
}

// Close gives the locks back.
func (w *Workshop) Close() (err error) {
	for _, lock := range w.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

// Rebuild lets build make the store anew in the folder that it is given, and keeps the report that
// it returns. After that, and only then, the store is unfinished until Finish.
func (w *Workshop) Rebuild(build func(draft string) (report []byte, err error)) error {
	work := w.Sub(repairName)
	built := work.Sub(builtName)
	discard := func() error { return errors.Join(removeAll(built), removeAll(work)) }
	err := discard()
	if err == nil {
		err = folder.MakeDir(w.FS, built.Dir)
	}
	var report []byte
	if err == nil {
		report, err = build(built.Dir)
	}
	if err == nil {
		err = writeFile(work, folder.ReportName, report)
	}
	if err == nil {
		err = errors.Join(w.FS.SyncDir(built.Dir), w.FS.SyncDir(work.Dir))
	}
	if err == nil {
		err = w.FS.Rename(work.Dir, w.Path(folder.UnfinishedName))
	}
	if err != nil {
		return errors.Join(err, discard())
	}
	return nil
}

// UnfinishedRepair returns the report of a repair that awaits Finish, or nil.
func UnfinishedRepair(dir string) (report []byte, err error) {
	d, err := folder.At(dir)
	if err != nil {
		return nil, err
	}
	path := d.Sub(folder.UnfinishedName).Path(folder.ReportName)
	size, err := d.FS.Size(path)
	if err != nil {
		return nil, folder.UnlessAbsent(err)
	}
	report = make([]byte, size)
	return report, d.FS.ReadStart(path, report)
}

// Finish puts the rebuilt store in the place of the old one, and returns the name of the folder
// that now holds that. It can be repeated after a crash.
func (w *Workshop) Finish() (originals string, err error) {
	work := w.Sub(folder.UnfinishedName)
	// No file may move before the name that stops Open is durable.
	if err := w.FS.SyncDir(w.Dir); err != nil {
		return "", err
	}
	built, err := work.Has(builtName)
	if built {
		if err = moveStoreTo(&w.Folder, work); err == nil {
			err = w.FS.Rename(work.Path(builtName), work.Path(movingName))
		}
	}
	if err == nil {
		err = w.FS.SyncDir(work.Dir) // Or a second Finish could take new files for old ones.
	}
	if moving := work.Sub(movingName); err == nil {
		if err = folder.UnlessAbsent(moveStoreTo(moving, &w.Folder)); err == nil {
			err = removeAll(moving)
		}
	}
	for n, taken := 1, true; taken && err == nil; n++ {
		originals = originalsPrefix + strconv.Itoa(n)
		taken, err = w.Has(originals)
	}
	if err == nil {
		err = w.FS.Rename(work.Dir, w.Path(originals))
	}
	if err != nil {
		return "", err
	}
	return originals, w.FS.SyncDir(w.Dir)
}

func writeFile(d *folder.Folder, name string, data []byte) error {
	f, err := d.FS.Create(d.Path(name), len(data))
	if err != nil {
		return err
	}
	if err = disk.Guard(f.Bytes(), func() { copy(f.Bytes(), data) }); err == nil {
		err = f.Flush(0, len(data))
	}
	return errors.Join(err, f.Close())
}
