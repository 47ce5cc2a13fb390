package folder

import (
	"errors"
	"fmt"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A Cell is a small value in a file of its own. It changes in place, so also on a full disk.
//
// Store takes turns on two live slots, so a process that dies in the middle of one leaves the
// other. A power cut can tear both, since neither is flushed; Stage therefore also takes turns on
// two stable slots, and does not touch one before the other is flushed. A staged value stands in
// two slots, so that one rotten slot cannot bring back an older value.
//
// The caller serializes all calls, except that Flush may run beside Store.
type Cell struct {
	file         disk.File
	data         []byte
	path         string
	current      format.Slot
	live, stable int    // the slots to write next
	written      uint64 // after two whole writes, both live slots have the identity
	buf          []byte // as long as a slot
}

// The live slots are 0 and 1, the stable ones 2 and 3. A slot's partner is slot^1.
const firstStable = 2

// CreateCell makes a cell, whole or not at all. Its name is durable after the folder's next sync.
func CreateCell(fsys disk.FS, path string, id format.Identity, value []byte) error {
	return createCell(fsys, path, id, value, format.SlotSize)
}

// CreateWideCell is CreateCell for values of up to format.MaxWideValue bytes.
func CreateWideCell(fsys disk.FS, path string, id format.Identity, value []byte) error {
	return createCell(fsys, path, id, value, format.WideSlotSize)
}

func createCell(fsys disk.FS, path string, id format.Identity, value []byte, slotSize int) error {
	draft := path + DraftSuffix
	if err := UnlessAbsent(fsys.Remove(draft)); err != nil {
		return err
	}
	file, err := fsys.Create(draft, format.Slots*slotSize)
	if err != nil {
		return err
	}
	c := newCell(file, draft, slotSize)
	c.current.Identity = id
	if err = c.Stage(value); err == nil {
		err = c.Flush() // Or a power cut could leave the name on an empty file.
	}
	if err = errors.Join(err, c.Close()); err != nil {
		return err
	}
	return fsys.Rename(draft, path)
}

func newCell(file disk.File, path string, slotSize int) *Cell {
	return &Cell{file: file, data: file.Bytes(), path: path, stable: firstStable, buf: make([]byte, slotSize)}
}

// OpenCell opens a cell and loads its value.
func OpenCell(fsys disk.FS, path string, writable bool) (*Cell, error) {
	return openCell(fsys, path, writable, format.SlotSize)
}

// OpenWideCell opens a cell that CreateWideCell made.
func OpenWideCell(fsys disk.FS, path string, writable bool) (*Cell, error) {
	return openCell(fsys, path, writable, format.WideSlotSize)
}

func openCell(fsys disk.FS, path string, writable bool, slotSize int) (*Cell, error) {
	file, err := fsys.Open(path, writable)
	if err != nil {
		return nil, err
	}
	c := newCell(file, path, slotSize)
	if _, err = c.Reload(); err == nil && !c.current.Known() {
		err = fmt.Errorf("%w: %q has format version %d and flags %#x, and this program reads version %d",
			ErrFormat, path, c.current.Version, c.current.Flags, format.Version)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Identity returns the store that the cell belongs to.
func (c *Cell) Identity() format.Identity { return c.current.Identity }

// Path returns the cell's file.
func (c *Cell) Path() string { return c.path }

// Generation counts the values that the cell has had.
func (c *Cell) Generation() uint64 { return c.current.Generation }

// Value returns what the last Reload, or else OpenCell, loaded.
func (c *Cell) Value() []byte { return c.current.Value }

// Reload loads what another process has stored since, and reports whether there was any.
func (c *Cell) Reload() (changed bool, err error) {
	before := c.current.Generation
	if len(c.data) >= c.size() {
		err = disk.Guard(c.data, func() {
			// A quick writer can spoil the copy of both live slots, so look again.
			for tries := 8; !c.loadNewest() && tries > 0; tries-- {
			}
		})
	}
	if err != nil || c.current.Generation == 0 {
		return false, &CorruptError{File: c.path}
	}
	return c.current.Generation != before, nil
}

// loadNewest reports whether every slot that seemed newer than the current value was whole.
func (c *Cell) loadNewest() (allWhole bool) {
	allWhole = true
	for i := range format.Slots {
		if format.SlotGeneration(c.slot(i)) <= c.current.Generation {
			continue
		}
		if s, ok := c.parse(i); ok && s.Generation > c.current.Generation {
			s.Value = append(c.current.Value[:0], s.Value...)
			c.current = s
		} else {
			allWhole = false
		}
	}
	return allWhole
}

// parse copies a slot before it checks it, since its writer may be at work.
func (c *Cell) parse(i int) (format.Slot, bool) {
	copy(c.buf, c.slot(i))
	return format.ParseSlot(c.buf)
}

func (c *Cell) slot(i int) []byte { return c.data[i*len(c.buf):][:len(c.buf)] }

func (c *Cell) size() int { return format.Slots * len(c.buf) }

// Own readies an opened cell for Store and Stage. Its last owner may have died before a flush, or
// seen one fail, so no slot is known to be durable until all are written again.
func (c *Cell) Own() error {
	if err := disk.Guard(c.data, func() { c.live, c.stable = c.olderOf(0), c.olderOf(firstStable) }); err != nil {
		return c.fault(err)
	}
	if err := c.file.Rewrite(0, c.size()); err != nil {
		return err
	}
	return c.Flush()
}

// olderOf returns the one of a slot and its partner that is of less use.
func (c *Cell) olderOf(i int) int {
	a, aIsWhole := c.parse(i)
	b, bIsWhole := c.parse(i ^ 1)
	if aIsWhole && (!bIsWhole || b.Generation < a.Generation) {
		return i ^ 1
	}
	return i
}

// Store sets the value, of at most format.MaxValue bytes. It survives the process's death at once.
func (c *Cell) Store(value []byte) error {
	if c.written < 2 {
		return c.write(value, false)
	}
	c.current.Generation++
	return c.fault(disk.Guard(c.data, func() { // In place, it takes half the time.
		format.PutValue(c.slot(c.live), c.current.Generation, value)
		c.live ^= 1
	}))
}

// Stage is Store, after which a Flush must succeed before the next Stage.
// From that Flush on, a power cut leaves this value or a later one.
func (c *Cell) Stage(value []byte) error { return c.write(value, true) }

func (c *Cell) write(value []byte, stable bool) error {
	c.current.Generation++
	slot := format.Slot{Identity: c.current.Identity, Generation: c.current.Generation, Value: value}
	encoded := slot.Put(c.buf)
	return c.fault(disk.Guard(c.data, func() {
		copy(c.slot(c.live), encoded)
		c.live ^= 1
		c.written++
		if stable {
			copy(c.slot(c.stable), encoded)
			c.stable ^= 1
		}
	}))
}

func (c *Cell) fault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write %q: %w", c.path, err)
}

// Flush makes the staged value durable.
func (c *Cell) Flush() error { return c.file.Flush(0, c.size()) }

// Close frees the cell without flushing it.
func (c *Cell) Close() error { return c.file.Close() }

// Rotten reports whether the cell's value may be older than any crash can leave it: both live slots are
// spoilt, and so is an identity, which each write of a slot leaves as it was.
func (c *Cell) Rotten() (rotten bool) {
	fault := disk.Guard(c.data, func() {
		for i := range format.Slots {
			_, whole := c.parse(i)
			if whole && i < firstStable {
				rotten = false
				return
			}
			rotten = rotten || !whole && !format.HasIdentity(c.buf, c.current.Identity)
		}
	})
	return rotten && c.current.Generation > 1 || fault != nil
}

// ReadCell returns the value of one of the store's cells.
func (d *Folder) ReadCell(name string) ([]byte, error) {
	cell, err := OpenCell(d.FS, d.Path(name), false)
	if err != nil {
		return nil, err
	}
	if cell.Identity() != d.ID {
		err = &CorruptError{File: d.Path(name)}
	}
	return cell.Value(), errors.Join(err, cell.Close())
}

// CreateStable gives a Raft log that is being built its stable store.
func (d *Folder) CreateStable(value []byte) error {
	return CreateWideCell(d.FS, d.Path(StableName), d.ID, value)
}
