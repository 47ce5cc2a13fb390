package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// Open opens the store in dir, which it creates if need be, and recovers it.
func Open(dir string, opts Options, cfg Config) (*Log, error) {
	l := &Log{cfg: cfg, cut: new(cut)}
	l.cache.limit = mappedLimit(cfg)
	defer l.AwaitLogger()
	if err := l.open(dir, opts); err != nil {
		return nil, fmt.Errorf("open %v %q: %w", cfg.Kind, dir, errors.Join(err, l.release()))
	}
	return l, nil
}

// KindOf returns the kind of the store in dir, or an error that matches fs.ErrNotExist.
func KindOf(dir string) (format.Kind, error) {
	d, err := folderAt(dir)
	if err != nil {
		return 0, err
	}
	if err := d.refuseUnfinished(); err != nil {
		return 0, fmt.Errorf("open %q: %w", dir, err)
	}
	manifest, err := OpenCell(d.fs, d.path(manifestName), false)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = d.exists(); err == nil {
			err = errNoStore
		}
	}
	if err != nil {
		return 0, fmt.Errorf("open %q: %w", dir, err)
	}
	return manifest.Identity().Kind, manifest.Close()
}

var errNoStore = fmt.Errorf("no store is there: %w", fs.ErrNotExist)

// folderAt makes dir absolute, since the program may change its working folder later.
func folderAt(dir string) (folder, error) {
	if dir == "" {
		return folder{}, errors.New("the folder's name is empty")
	}
	dir, err := filepath.Abs(dir)
	return folder{fs: disk.At(dir), dir: dir}, err
}

func (l *Log) open(dir string, opts Options) (err error) {
	if l.opts, err = opts.Resolve(); err != nil {
		return err
	}
	l.relay.Handler = l.opts.Logger.Handler()
	l.opts.Logger = slog.New(&l.relay)
	if l.folder, err = folderAt(dir); err != nil {
		return err
	}
	exists, err := l.exists()
	switch {
	case err != nil:
		return err
	case !exists && (l.opts.ReadOnly || l.cfg.MustExist):
		return errNoStore
	case !exists:
		err = l.create()
	case !l.opts.ReadOnly:
		err = l.lockExisting()
	}
	if err != nil {
		return err
	}
	if l.manifest, err = l.openManifest(!l.opts.ReadOnly); err != nil {
		return err
	}
	l.id = l.manifest.Identity()
	if l.state, err = l.loadManifest(); err != nil {
		return err
	}
	if l.opts.ReadOnly {
		l.refusal = ErrReadOnly
		return l.startFollowing()
	}
	if err := l.resumeAside(); err != nil {
		return err
	}
	return l.recover()
}

// exists reports whether the folder holds a store. Segment files without a manifest are damage.
func (d *folder) exists() (bool, error) {
	if err := d.refuseUnfinished(); err != nil {
		return false, err
	}
	_, err := d.fs.Size(d.path(manifestName))
	if !errors.Is(err, fs.ErrNotExist) {
		return err == nil, err
	}
	if _, err := d.fs.Size(d.path(groupLockName)); err == nil {
		return false, errGroup
	}
	ids, err := d.segments()
	if len(ids) == 0 {
		return false, unlessAbsent(err)
	}
	// Another process may have created the store since the first look.
	if _, err := d.fs.Size(d.path(manifestName)); err == nil {
		return true, nil
	}
	return false, &CorruptError{File: d.path(manifestName)}
}

// lockExisting looks before it locks, so that a store that is not ours gains no lock file.
func (l *Log) lockExisting() error {
	manifest, err := l.openManifest(false)
	if err != nil {
		return err
	}
	if err := manifest.Close(); err != nil {
		return err
	}
	if l.lock, err = l.fs.Lock(l.path(lockName)); err != nil {
		return err
	}
	return l.refuseUnfinished() // A repair may have died since the first look.
}

func (l *Log) openManifest(writable bool) (*Cell, error) {
	manifest, err := OpenCell(l.fs, l.path(manifestName), writable)
	if err != nil {
		return nil, err
	}
	if kind := manifest.Identity().Kind; kind != l.cfg.Kind {
		return nil, errors.Join(fmt.Errorf("%w: it holds a %v", ErrFormat, kind), manifest.Close())
	}
	return manifest, nil
}

// create locks the folder and makes an empty store in it: a manifest, and no file yet.
func (l *Log) create() (err error) {
	if err := makeDir(l.fs, l.dir); err != nil {
		return err
	}
	if l.lock, err = l.fs.Lock(l.path(lockName)); err != nil {
		return err
	}
	if exists, err := l.exists(); exists || err != nil {
		return err // Another process was first, and has closed it again.
	}
	id := format.Identity{Version: format.Version, Kind: l.cfg.Kind}
	_, _ = rand.Read(id.Store[:]) // It never fails.
	if l.cfg.Create != nil {
		if err := l.cfg.Create(l.fs, l.dir, id); err != nil {
			return err
		}
		// Or a power cut could keep the manifest's name and lose theirs.
		if err := l.fs.SyncDir(l.dir); err != nil {
			return err
		}
	}
	empty := format.Manifest{Mark: noFile(0, 1), Sealed: true, FirstFile: 1, Front: 1, Clean: true}
	var value [format.ManifestSize]byte
	empty.Put(&value)
	return CreateCell(l.fs, l.path(manifestName), id, value[:])
}

// noFile returns the tail of an empty log, whose next file is id+1 and whose next record is next.
func noFile(id, next uint64) format.Extent {
	return format.Extent{ID: id, First: next, Next: next, End: format.Start}
}
