// Package folder is a store's folder, below the log: the names of its files, what their headers say,
// and the cells that hold small values. It knows no open store, and takes no lock.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A Folder is where one store's files lie.
type Folder struct {
	FS  disk.FS
	Dir string          // absolute
	ID  format.Identity // what tells the store from any other; zero until its manifest is read
}

// At returns the folder dir, by its absolute path, since the program may change its working folder later.
func At(dir string) (Folder, error) {
	if dir == "" {
		return Folder{}, errors.New("the folder's name is empty")
	}
	dir, err := filepath.Abs(dir)
	return Folder{FS: disk.At(dir), Dir: dir}, err
}

// Path returns the path of one of the folder's files.
func (d *Folder) Path(name string) string { return filepath.Join(d.Dir, name) }

// Sub returns a folder inside this one, for the same store.
func (d *Folder) Sub(name string) *Folder { return &Folder{FS: d.FS, Dir: d.Path(name), ID: d.ID} }

// Has reports whether a file or folder of the given name is there.
func (d *Folder) Has(name string) (bool, error) {
	_, err := d.FS.Size(d.Path(name))
	return err == nil, UnlessAbsent(err)
}

// Exists reports whether the folder holds a store. Segment files without a manifest are damage.
func (d *Folder) Exists() (bool, error) {
	if err := d.RefuseUnfinished(); err != nil {
		return false, err
	}
	_, err := d.FS.Size(d.Path(ManifestName))
	if !errors.Is(err, fs.ErrNotExist) {
		return err == nil, err
	}
	if _, err := d.FS.Size(d.Path(GroupLockName)); err == nil {
		return false, ErrGroup
	}
	ids, err := d.Segments()
	if len(ids) == 0 {
		return false, UnlessAbsent(err)
	}
	// Another process may have created the store since the first look.
	if _, err := d.FS.Size(d.Path(ManifestName)); err == nil {
		return true, nil
	}
	return false, &CorruptError{File: d.Path(ManifestName)}
}

// RefuseUnfinished returns an error that says what was cut short, if anything was.
func (d *Folder) RefuseUnfinished() error {
	if unfinished, err := d.Has(UnfinishedName); !unfinished {
		return err
	}
	if repair, _ := d.Has(filepath.Join(UnfinishedName, ReportName)); repair {
		return fmt.Errorf("its repair is %w: run 'shale repair' again", ErrUnfinished)
	}
	return fmt.Errorf("it is an %w backup or load: remove the folder and start again", ErrUnfinished)
}

// KindOf returns the kind of the store in dir, or an error that matches fs.ErrNotExist.
func KindOf(dir string) (format.Kind, error) {
	d, err := At(dir)
	if err != nil {
		return 0, err
	}
	if err := d.RefuseUnfinished(); err != nil {
		return 0, fmt.Errorf("open %q: %w", dir, err)
	}
	manifest, err := OpenCell(d.FS, d.Path(ManifestName), false)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = d.Exists(); err == nil {
			err = ErrNoStore
		}
	}
	if err != nil {
		return 0, fmt.Errorf("open %q: %w", dir, err)
	}
	return manifest.Identity().Kind, manifest.Close()
}

// StoreFiles returns the names of the files that hold the store's data. Locks are not among them.
func (d *Folder) StoreFiles() ([]string, error) {
	names, err := d.FS.List(d.Dir)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		_, isSegment := SegmentID(name)
		return !isSegment && !IsNote(name) && !slices.Contains([]string{ManifestName, ReserveName, StableName, PlanName}, name)
	}), err
}

// StoreBytes returns the size of all the store's files.
func (d *Folder) StoreBytes() (total int64, err error) {
	names, err := d.StoreFiles()
	for _, name := range names {
		size, _ := d.FS.Size(d.Path(name)) // The writer may have removed it.
		total += size
	}
	return total, err
}

// DiskBytes returns the size of the manifest and the segment files together.
func (d *Folder) DiskBytes() (int64, error) {
	ids, err := d.Segments()
	if err != nil {
		return 0, err
	}
	total := int64(format.CellSize)
	for _, id := range ids {
		size, err := d.FS.Size(d.SegmentPath(id))
		if err = UnlessAbsent(err); err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

// MakeDir makes dir and its missing ancestors, each durably. It also syncs the name of the deepest
// that exists, since whoever made that one may have died before doing so.
func MakeDir(fsys disk.FS, dir string) error {
	parent := filepath.Dir(dir)
	_, err := fsys.Size(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = MakeDir(fsys, parent); err == nil {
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

// Free returns the bytes that this process may still use on the store's disk.
func (d *Folder) Free() (int64, error) { return d.FS.Free(d.Dir) }

// Permitted reports whether this process may read and write the store. It changes nothing.
func (d *Folder) Permitted() bool {
	if _, err := d.FS.List(d.Dir); err != nil {
		return false
	}
	f, err := d.FS.Open(d.Path(ManifestName), true)
	return err == nil && f.Close() == nil
}
