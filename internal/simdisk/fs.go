package simdisk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/shale/shale/internal/disk"
)

// fileSystem is the side of a Disk that a store sees.
type fileSystem struct{ *Disk }

// name returns path from the root. A path above the root stands for the root.
func (d *Disk) name(path string) string {
	name, err := filepath.Rel(d.root, path)
	if err != nil || !filepath.IsLocal(name) {
		return "."
	}
	return filepath.ToSlash(name)
}

func (d *Disk) ask(c Call) error {
	if h := d.hook.Load(); h != nil && *h != nil {
		return (*h)(c)
	}
	return nil
}

// find returns the entry that path names, and its node if it has one.
func (d *Disk) find(path string) (e entry, id inode, err error) {
	name := d.name(path)
	if name == "." {
		return entry{}, root, nil
	}
	id = root
	for part := range strings.SplitSeq(name, "/") {
		if id == 0 {
			return e, 0, fs.ErrNotExist
		}
		if !d.state.nodes[id].folder {
			return e, 0, syscall.ENOTDIR
		}
		e = entry{id, part}
		id = d.state.names[e]
	}
	return e, id, nil
}

// at runs a call on an entry, which may be free.
func (d *Disk) at(op, path string, do func(entry, inode) error) error {
	err := d.ask(Call{Op: op, Path: d.name(path)})
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		var e entry
		var id inode
		if e, id, err = d.find(path); err == nil {
			err = do(e, id)
		}
	}
	return pathError(op, path, err)
}

// on runs a call on a node that exists.
func (d *Disk) on(op, path string, do func(entry, inode, *node) error) error {
	return d.at(op, path, func(e entry, id inode) error {
		if id == 0 {
			return fs.ErrNotExist
		}
		return do(e, id, d.state.nodes[id])
	})
}

func pathError(op, path string, err error) error {
	if err == nil || errors.Is(err, ErrSkip) {
		return nil
	}
	return &fs.PathError{Op: strings.ToLower(op), Path: path, Err: err}
}

func (d *Disk) move(id inode, from, to entry) {
	m := move{node: id, from: from, to: to, unsynced: without([]inode{from.folder, to.folder}, 0)}
	m.apply(d.state.names)
	d.state.moves, d.snapshot = append(d.state.moves, m), nil
}

func without(ids []inode, id inode) []inode {
	return slices.DeleteFunc(slices.Clone(ids), func(other inode) bool { return other == id })
}

// create gives a new node a free name. On a full disk there is no room even for an empty one.
func (d *Disk) create(e entry, taken inode, n *node) (inode, error) {
	if taken != 0 {
		return 0, fs.ErrExist
	}
	if max(blocks(n.size), 1) > d.capacity-d.used() {
		return 0, ErrFull
	}
	id := d.state.add(n)
	d.move(id, entry{}, e)
	return id, nil
}

func (d *Disk) list(folder inode) (names []string) {
	for e := range d.state.names {
		if e.folder == folder {
			names = append(names, e.name)
		}
	}
	// The order is the same in each run, and not the one that a careless caller hopes for.
	slices.Sort(names)
	slices.Reverse(names)
	return names
}

func (d *Disk) mustBeClosed(op string, id inode) {
	if m := d.mapped[id]; m != nil && d.misuse == nil {
		d.misuse = fmt.Errorf("%s of %s while it was open", op, m.path)
	}
}

func (d fileSystem) MakeDir(path string) error {
	return d.at("MakeDir", path, func(e entry, id inode) error {
		_, err := d.create(e, id, &node{folder: true})
		return err
	})
}

func (d fileSystem) List(dir string) (names []string, err error) {
	err = d.on("List", dir, func(_ entry, id inode, n *node) error {
		if !n.folder {
			return syscall.ENOTDIR
		}
		names = d.list(id)
		return nil
	})
	return names, err
}

func (d fileSystem) SyncDir(dir string) error {
	return d.on("SyncDir", dir, func(_ entry, id inode, _ *node) error {
		for i, m := range d.state.moves {
			d.state.moves[i].unsynced = without(m.unsynced, id)
		}
		d.state.commit(func(m move) bool { return len(m.unsynced) == 0 })
		d.snapshot = nil
		d.forget()
		return nil
	})
}

func (d fileSystem) Free(dir string) (free int64, err error) {
	err = d.on("Free", dir, func(entry, inode, *node) error {
		free = max(0, d.capacity-d.used())
		return nil
	})
	return free, err
}

func (d fileSystem) Lock(path string) (held io.Closer, err error) {
	err = d.at("Lock", path, func(e entry, id inode) (err error) {
		if id == 0 {
			if id, err = d.create(e, 0, newFile(0)); err != nil {
				return err
			}
		}
		if d.locked[id] {
			return disk.ErrLocked
		}
		d.locked[id], held = true, lock{d.Disk, id}
		return nil
	})
	return held, err
}

type lock struct {
	d  *Disk
	id inode
}

func (l lock) Close() error {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	delete(l.d.locked, l.id)
	return nil
}

func (d fileSystem) Create(path string, size int) (f disk.File, err error) {
	err = d.at("Create", path, func(e entry, id inode) (err error) {
		if id, err = d.create(e, id, newFile(size)); err == nil {
			f, err = d.open(path, id)
		}
		return err
	})
	return f, err
}

func (d fileSystem) CreateUnnamed(path string, size int) (f disk.File, err error) {
	err = d.at("CreateUnnamed", path, func(e entry, id inode) (err error) {
		if id, err = d.create(e, id, newFile(size)); err == nil {
			f, err = d.open(path, id)
			d.move(id, e, entry{})
		}
		return err
	})
	return f, err
}

func (d fileSystem) Open(path string, _ bool) (f disk.File, err error) {
	err = d.on("Open", path, func(_ entry, id inode, n *node) (err error) {
		if n.folder {
			return syscall.EISDIR
		}
		f, err = d.open(path, id)
		return err
	})
	return f, err
}

func (d fileSystem) ReadStart(path string, p []byte) error {
	return d.on("ReadStart", path, func(_ entry, id inode, n *node) error {
		if n.folder {
			return syscall.EISDIR
		}
		if n.size < len(p) {
			return io.ErrUnexpectedEOF
		}
		if d.mapped[id] != nil {
			d.observe(id, 0, sectors(len(p)))
		}
		n.read(p)
		return nil
	})
}

func (d fileSystem) Size(path string) (size int64, err error) {
	err = d.on("Size", path, func(_ entry, _ inode, n *node) error {
		size = int64(n.size)
		return nil
	})
	return size, err
}

func (d fileSystem) Truncate(path string, size int) error {
	return d.on("Truncate", path, func(_ entry, id inode, n *node) error {
		if size > n.size {
			return syscall.EINVAL
		}
		d.mustBeClosed("Truncate", id)
		n.size, d.snapshot = size, nil
		return nil
	})
}

func (d fileSystem) Rename(from, to string) error {
	return d.on("Rename", from, func(source entry, id inode, n *node) error {
		target, replaced, err := d.find(to)
		switch {
		case err != nil || replaced == id:
			return err
		case replaced != 0 && (n.folder || d.state.nodes[replaced].folder):
			return fs.ErrExist
		}
		d.mustBeClosed("Rename in place", replaced)
		d.move(id, source, target)
		return nil
	})
}

func (d fileSystem) Remove(path string) error {
	return d.on("Remove", path, func(e entry, id inode, _ *node) error {
		if len(d.list(id)) > 0 {
			return syscall.ENOTEMPTY
		}
		d.move(id, e, entry{})
		return nil
	})
}
