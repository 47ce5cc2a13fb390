package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"

	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// Open opens the store in dir, which it creates if need be, and recovers it.
func Open(dir string, opts Options, cfg Config) (*Log, error) {
	l := &Log{cfg: cfg, cut: new(cut)}
	l.cache.limit = cfg.MaxMapped
	defer l.AwaitLogger()
	if err := l.open(dir, opts); err != nil {
		return nil, fmt.Errorf("open %v %q: %w", cfg.Kind, dir, errors.Join(err, l.release()))
	}
	return l, nil
}

func (l *Log) open(dir string, opts Options) (err error) {
	if l.opts, err = opts.Resolve(); err != nil {
		return err
	}
	l.relay.Handler = l.opts.Logger.Handler()
	l.opts.Logger = slog.New(&l.relay)
	if l.Folder, err = folder.At(dir); err != nil {
		return err
	}
	exists, err := l.Exists()
	switch {
	case err != nil:
		return err
	case !exists && (l.opts.ReadOnly || l.cfg.MustExist):
		return folder.ErrNoStore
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
	l.ID = l.manifest.Identity()
	if l.state, err = l.loadManifest(); err != nil {
		return err
	}
	if l.opts.ReadOnly {
		l.refusal = ErrReadOnly
		return l.startFollowing()
	}
	if l.cfg.Resume != nil {
		if err := l.cfg.Resume(&l.Folder, l.manifest, l.state); err != nil {
			return err
		}
	}
	return l.recover()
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
	if l.lock, err = l.FS.Lock(l.Path(folder.LockName)); err != nil {
		return err
	}
	return l.RefuseUnfinished() // A repair may have died since the first look.
}

func (l *Log) openManifest(writable bool) (*folder.Cell, error) {
	manifest, err := folder.OpenCell(l.FS, l.Path(folder.ManifestName), writable)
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
	if err := folder.MakeDir(l.FS, l.Dir); err != nil {
		return err
	}
	if l.lock, err = l.FS.Lock(l.Path(folder.LockName)); err != nil {
		return err
	}
	if exists, err := l.Exists(); exists || err != nil {
		return err // Another process was first, and has closed it again.
	}
	id := format.Identity{Version: format.Version, Kind: l.cfg.Kind}
	_, _ = rand.Read(id.Store[:]) // It never fails.
	if l.cfg.Create != nil {
		if err := l.cfg.Create(l.FS, l.Dir, id); err != nil {
			return err
		}
		// Or a power cut could keep the manifest's name and lose theirs.
		if err := l.FS.SyncDir(l.Dir); err != nil {
			return err
		}
	}
	empty := format.Manifest{Mark: noFile(0, 1), Sealed: true, FirstFile: 1, Front: 1, Clean: true}
	var value [format.ManifestSize]byte
	empty.Put(&value)
	return folder.CreateCell(l.FS, l.Path(folder.ManifestName), id, value[:])
}

// noFile returns the tail of an empty log, whose next file is id+1 and whose next record is next.
func noFile(id, next uint64) format.Extent {
	return format.Extent{ID: id, First: next, Next: next, End: format.Start}
}
