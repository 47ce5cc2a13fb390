package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/shale/shale/internal/disk"
)

// A store that is built by a backup, a load or a repair takes shape in a folder inside its own, since
// that may be a mount point. Its files then move up. Nothing opens it while unfinishedName is there.
//
// A repair builds in repairName/builtName, and so far the old store is untouched. Then:
//
//  1. repairName becomes unfinishedName. From here on the repair will be finished.
//  2. The old files move into it, and builtName becomes movingName.
//  3. The new files move up, and unfinishedName becomes the folder of the originals.
const (
	unfinishedName  = "shale.unfinished"
	repairName      = "shale.repair"
	builtName       = "built"
	movingName      = "moving"
	reportName      = "report.json"
	originalsPrefix = "originals-"
)

// ErrUnfinished refuses a store whose building was cut short, or is still under way.
var ErrUnfinished = errors.New("unfinished")

func (d *folder) has(name string) (bool, error) {
	_, err := d.fs.Size(d.path(name))
	return err == nil, unlessAbsent(err)
}

func (d *folder) sub(name string) *folder { return &folder{fs: d.fs, dir: d.path(name), id: d.id} }

// refuseUnfinished returns an error that says what was cut short, if anything was.
func (d *folder) refuseUnfinished() error {
	if unfinished, err := d.has(unfinishedName); !unfinished {
		return err
	}
	if repair, _ := d.has(filepath.Join(unfinishedName, reportName)); repair {
		return fmt.Errorf("its repair is %w: run 'shale repair' again", ErrUnfinished)
	}
	return fmt.Errorf("it is an %w backup or load: remove the folder and start again", ErrUnfinished)
}

// storeFiles returns the names of the files that hold the store's data. Locks are not among them.
func (d *folder) storeFiles() ([]string, error) {
	names, err := d.fs.List(d.dir)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		_, isSegment := segmentID(name)
		return !isSegment && !IsNote(name) && !slices.Contains([]string{manifestName, reserveName, StableName, planName}, name)
	}), err
}

// moveStoreTo can be repeated after a crash.
func (d *folder) moveStoreTo(to *folder) error {
	names, err := d.storeFiles()
	for _, name := range names {
		if err == nil {
			err = d.fs.Rename(d.path(name), to.path(name))
		}
	}
	if err == nil {
		err = to.fs.SyncDir(to.dir)
	}
	if err != nil {
		return err
	}
	return d.fs.SyncDir(d.dir)
}

// removeAll removes a folder of ours, with its files.
func (d *folder) removeAll() error {
	names, err := d.fs.List(d.dir)
	for _, name := range names {
		err = errors.Join(err, d.fs.Remove(d.path(name)))
	}
	if err != nil {
		return unlessAbsent(err)
	}
	return d.fs.Remove(d.dir)
}

// Create makes a store in dir, which must be absent or empty, out of what build puts into the
// folder that it is given. After an error nothing is left, and after a crash nothing that opens.
func Create(dir string, build func(draft string) error) error {
	d, err := folderAt(dir)
	if err != nil {
		return err
	}
	names, err := d.fs.List(d.dir)
	isNew := errors.Is(err, fs.ErrNotExist)
	if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return fmt.Errorf("%q is not empty, and nothing is overwritten: %w", dir, fs.ErrExist)
	}
	if err = unlessAbsent(err); err == nil {
		err = makeDir(d.fs, d.dir)
	}
	draft := d.sub(unfinishedName)
	if err == nil {
		err = d.fs.MakeDir(draft.dir) // Of two who build here at once, one fails.
	}
	if err != nil {
		return err
	}
	if err = d.fs.SyncDir(d.dir); err == nil {
		err = build(draft.dir)
	}
	if err == nil {
		err = draft.fs.SyncDir(draft.dir)
	}
	if err == nil {
		err = draft.moveStoreTo(&d)
	}
	if err == nil {
		err = draft.removeAll()
	}
	if err == nil {
		err = d.fs.SyncDir(d.dir)
	}
	if err != nil {
		return errors.Join(err, d.abandon(isNew))
	}
	return nil
}

func (d *folder) abandon(whole bool) error {
	draft := d.sub(unfinishedName)
	err := makeDir(d.fs, draft.dir)
	if err == nil {
		err = d.moveStoreTo(draft)
	}
	if err == nil {
		err = draft.removeAll()
	}
	if err == nil && whole {
		err = d.fs.Remove(d.dir)
	}
	return err
}

// A Workshop is a store's folder, locked against its writer and its consumers for a repair.
type Workshop struct {
	folder
	locks []io.Closer
}

// OpenWorkshop takes the locks.
func OpenWorkshop(dir string) (*Workshop, error) {
	d, err := folderAt(dir)
	if err != nil {
		return nil, err
	}
	w := &Workshop{folder: d}
	names, err := d.fs.List(d.dir)
	names = slices.DeleteFunc(names, func(name string) bool {
		_, isConsumer := consumerOf(name, lockSuffix)
		return !isConsumer && name != gateName
	})
	for _, name := range slices.Insert(names, 0, lockName) {
		var lock io.Closer
		if err == nil {
			lock, err = d.fs.Lock(d.path(name))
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
	work := w.sub(repairName)
	built := work.sub(builtName)
	discard := func() error { return errors.Join(built.removeAll(), work.removeAll()) }
	err := discard()
	if err == nil {
		err = makeDir(w.fs, built.dir)
	}
	var report []byte
	if err == nil {
		report, err = build(built.dir)
	}
	if err == nil {
		err = work.writeFile(reportName, report)
	}
	if err == nil {
		err = errors.Join(w.fs.SyncDir(built.dir), w.fs.SyncDir(work.dir))
	}
	if err == nil {
		err = w.fs.Rename(work.dir, w.path(unfinishedName))
	}
	if err != nil {
		return errors.Join(err, discard())
	}
	return nil
}

// UnfinishedRepair returns the report of a repair that awaits Finish, or nil.
func UnfinishedRepair(dir string) (report []byte, err error) {
	d, err := folderAt(dir)
	if err != nil {
		return nil, err
	}
	path := d.sub(unfinishedName).path(reportName)
	size, err := d.fs.Size(path)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	report = make([]byte, size)
	return report, d.fs.ReadStart(path, report)
}

// Finish puts the rebuilt store in the place of the old one, and returns the name of the folder
// that now holds that. It can be repeated after a crash.
func (w *Workshop) Finish() (originals string, err error) {
	work := w.sub(unfinishedName)
	// No file may move before the name that stops Open is durable.
	if err := w.fs.SyncDir(w.dir); err != nil {
		return "", err
	}
	built, err := work.has(builtName)
	if built {
		if err = w.moveStoreTo(work); err == nil {
			err = w.fs.Rename(work.path(builtName), work.path(movingName))
		}
	}
	if err == nil {
		err = w.fs.SyncDir(work.dir) // Or a second Finish could take new files for old ones.
	}
	if moving := work.sub(movingName); err == nil {
		if err = unlessAbsent(moving.moveStoreTo(&w.folder)); err == nil {
			err = moving.removeAll()
		}
	}
	for n, taken := 1, true; taken && err == nil; n++ {
		originals = originalsPrefix + strconv.Itoa(n)
		taken, err = w.has(originals)
	}
	if err == nil {
		err = w.fs.Rename(work.dir, w.path(originals))
	}
	if err != nil {
		return "", err
	}
	return originals, w.fs.SyncDir(w.dir)
}

func (d *folder) writeFile(name string, data []byte) error {
	f, err := d.fs.Create(d.path(name), len(data))
	if err != nil {
		return err
	}
	if err = disk.Guard(f.Bytes(), func() { copy(f.Bytes(), data) }); err == nil {
		err = f.Flush(0, len(data))
	}
	return errors.Join(err, f.Close())
}
