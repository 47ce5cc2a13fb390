package simdisk

import (
	"cmp"
	"errors"
	"io/fs"
	"math"

	"github.com/edsrzf/mmap-go"

	"github.com/shale/shale/internal/disk"
)

// A mapping is the memory that all who have a file open share.
type mapping struct {
	memory   mmap.MMap
	path     string
	opens    int
	failures int // of flushes; as on Linux, each is reported once to every file that was open
}

type file struct {
	d        *Disk
	id       inode
	path     string
	bytes    []byte
	closed   bool
	failures int // that it was told of
}

func (d *Disk) open(path string, id inode) (disk.File, error) {
	n, m := d.state.nodes[id], d.mapped[id]
	if m == nil {
		memory, err := allocate(n.size)
		if err != nil {
			return nil, err
		}
		n.read(memory)
		m = &mapping{memory: memory, path: d.name(path)}
		d.mapped[id] = m
	}
	m.opens++
	return &file{d: d, id: id, path: path, failures: m.failures, bytes: m.memory[:n.size:n.size]}, nil
}

func (f *file) Bytes() []byte { return f.bytes }

// on runs a call on a range of sectors, and passes it the hook's verdict.
func (f *file) on(op string, from, to int, do func(n *node, from, to int, verdict error)) error {
	verdict := f.d.ask(Call{Op: op, Path: f.d.name(f.path), From: from, To: to})
	f.d.mu.Lock()
	defer f.d.mu.Unlock()
	if f.closed {
		f.d.misuse = pathError(op, f.path, fs.ErrClosed)
		return f.d.misuse
	}
	first, end := from/sectorSize, sectors(min(to, len(f.bytes)))
	if from >= to {
		end = first
	}
	do(f.d.state.nodes[f.id], first, end, verdict)
	return pathError(op, f.path, verdict)
}

func (f *file) Flush(from, to int) error {
	var earlier error
	err := f.on("Flush", from, to, func(n *node, from, to int, verdict error) {
		if !errors.Is(verdict, ErrSkip) {
			f.flush(n, from, to, verdict != nil)
		}
		if m := f.d.mapped[f.id]; f.failures != m.failures {
			f.failures, earlier = m.failures, ErrIO
		}
	})
	return cmp.Or(err, pathError("Flush", f.path, earlier))
}

func (f *file) flush(n *node, from, to int, fails bool) {
	f.d.observe(f.id, from, to)
	n.flush(from, to, fails)
	f.d.snapshot = nil
	if fails {
		f.d.mapped[f.id].failures++
	}
}

func (f *file) Prepare(int, int, disk.Use) {}

func (f *file) Writer() disk.Writer { return f }

// Write puts the first half of p in place even if it fails.
func (f *file) Write(p []byte, off int) error {
	return f.on("Write", off, off+len(p), func(_ *node, _, _ int, verdict error) {
		if verdict != nil {
			p = p[:len(p)/2]
		}
		copy(f.bytes[off:], p)
	})
}

// Blank writes its zeros, so that it would be seen to hit records.
func (f *file) Blank(from, to, _ int) {
	_ = f.on("Blank", from, to, func(_ *node, _, _ int, verdict error) {
		if verdict == nil {
			clear(f.bytes[from:to])
		}
	})
}

func (f *file) Rewrite(from, to int) error {
	return f.on("Rewrite", from, to, func(n *node, from, to int, verdict error) {
		for i := range n.dropped {
			if verdict == nil && from <= i && i < to {
				delete(n.dropped, i)
				f.d.snapshot = nil
			}
		}
	})
}

// Close closes the file even when it fails, as the system does.
func (f *file) Close() error {
	return f.on("Close", 0, 0, func(*node, int, int, error) {
		f.closed = true
		m := f.d.mapped[f.id]
		if m.opens--; m.opens == 0 {
			f.d.observe(f.id, 0, math.MaxInt)
			delete(f.d.mapped, f.id)
			f.d.misuse = errors.Join(f.d.misuse, release(m.memory))
		}
	})
}
