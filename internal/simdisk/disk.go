// Package simdisk is a disk in memory that stands behind the seam of package disk. It knows what
// was synced, so it can show what a power cut might leave at any moment, and it can fail any call.
//
// It gives no more than the seam promises: a flush covers its own sectors and not their pages or
// the file's name, and a sync of a folder covers no other folder.
package simdisk

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/shale/shale/internal/disk"
)

var (
	// ErrIO is a failing device.
	ErrIO error = syscall.EIO
	// ErrFull is a full disk.
	ErrFull = fmt.Errorf("%w: %w", disk.ErrNoSpace, syscall.ENOSPC)
	// ErrSkip is how a Hook makes a Flush or a SyncDir succeed without doing anything.
	ErrSkip = errors.New("skip this sync")
)

// A Call is a use of the seam that is about to happen.
type Call struct {
	Op       string // the name of the method of disk.FS, disk.File or disk.Writer
	Path     string // from the root, with slashes
	From, To int    // for the methods that take a range
}

func (c Call) String() string {
	if c.To == 0 {
		return c.Op + " " + c.Path
	}
	return fmt.Sprintf("%s %s [%d:%d]", c.Op, c.Path, c.From, c.To)
}

// IsSync reports whether the call makes something durable.
func (c Call) IsSync() bool { return c.Op == "Flush" || c.Op == "SyncDir" }

// A Hook runs before each call, on the caller's goroutine and under no lock. It may block or take
// a Snapshot. An error fails the call. A Flush that fails does as Linux does: the bytes stay in the
// cache, and no later Flush writes them unless they are written again.
type Hook func(Call) error

// A Disk is a mounted simulated disk.
type Disk struct {
	root    string
	unmount func()
	hook    atomic.Pointer[Hook]

	mu       sync.Mutex
	state    *Image
	snapshot *Image // of state, until that changes
	mapped   map[inode]*mapping
	locked   map[inode]bool
	capacity int64
	misuse   error
}

var mounted atomic.Int64

// New mounts an empty disk.
func New() *Disk { return ImageOf(nil).Mount() }

// Mount starts a disk from the image, at a root of its own.
func (im *Image) Mount() *Disk {
	d := &Disk{state: im.clone(), mapped: map[inode]*mapping{}, locked: map[inode]bool{}, capacity: math.MaxInt64}
	d.root, _ = filepath.Abs("/simdisk-" + strconv.FormatInt(mounted.Add(1), 10)) // Abs adds only a drive letter.
	d.unmount = disk.Mount(d.root, fileSystem{d})
	return d
}

// Path returns the path of a slash-separated name on the disk, to open a store at.
func (d *Disk) Path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

// SetHook replaces the hook. It may be nil.
func (d *Disk) SetHook(h Hook) { d.hook.Store(&h) }

// SetCapacity bounds the space of all files. It may be less than they take already.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// Used returns the space of all files, in whole blocks. A removed file counts until it is closed.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used()
}

func (d *Disk) used() (bytes int64) {
	live := slices.AppendSeq(slices.Collect(maps.Values(d.state.names)), maps.Keys(d.mapped))
	slices.Sort(live)
	for _, id := range slices.Compact(live) {
		bytes += blocks(d.state.nodes[id].size)
	}
	return bytes
}

func blocks(size int) int64 { return (int64(size) + blockSize - 1) &^ (blockSize - 1) }

// Snapshot returns the disk as it is now: the same Image as last time, if nothing has changed.
func (d *Disk) Snapshot() *Image {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id := range d.mapped {
		d.observe(id, 0, math.MaxInt)
	}
	if d.snapshot == nil {
		d.snapshot = d.state.clone()
	}
	return d.snapshot
}

func (d *Disk) observe(id inode, from, to int) {
	if d.state.nodes[id].observe(d.mapped[id].memory, from, to) {
		d.snapshot = nil
	}
}

// Close unmounts the disk. It reports files and locks that were left open, and calls that the seam
// forbids because some system refuses them.
func (d *Disk) Close() error {
	d.unmount()
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.misuse
	for _, m := range d.mapped {
		err = errors.Join(err, fmt.Errorf("%s was left open", m.path))
	}
	if len(d.locked) > 0 {
		err = errors.Join(err, errors.New("a lock was left held"))
	}
	return err
}

// forget drops the nodes that nothing can reach any more, so that endless churn takes no memory.
func (d *Disk) forget() {
	reachable := map[inode]bool{root: true}
	for _, id := range d.state.durable {
		reachable[id] = true
	}
	for _, m := range d.state.moves {
		reachable[m.node] = true
	}
	maps.DeleteFunc(d.state.nodes, func(id inode, _ *node) bool { return !reachable[id] && d.mapped[id] == nil })
}
