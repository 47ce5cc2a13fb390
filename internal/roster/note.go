package roster

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"math"
	"sync"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Note is a cell beside a log, which fails with the log and fails it. A queue can do without any
// of its notes, at the price of items that come again or of counters that start again.
// One process owns a note, and any may watch it.
type Note struct {
	log     *engine.Log
	flushMu sync.Mutex // the right to stage and flush

	mu      sync.Mutex   // all that follows; the watcher of a note serializes its own calls instead
	cell    *folder.Cell // nil unless it is open
	value   []byte       // with its tag
	base    format.Base  // what the cell holds, if that is a number
	unsaved bool
}

func (n *Note) open(l *engine.Log, name string, writable bool) error {
	damage := &engine.CorruptError{File: l.Path(name)}
	cell, err := folder.OpenCell(l.FS, l.Path(name), writable)
	if consumer, isCursor := folder.ConsumerOf(name, folder.CursorSuffix); isCursor && errors.Is(err, fs.ErrNotExist) {
		if locked, err := l.HasLock(consumer); locked || err != nil {
			return cmp.Or[error](err, damage)
		}
	}
	if err != nil {
		return err
	}
	if cell.Identity() != l.ID || !bytes.HasPrefix(cell.Value(), format.Tag(name)) {
		return errors.Join(damage, cell.Close())
	}
	n.log, n.cell, n.value = l, cell, bytes.Clone(cell.Value())
	n.rebase()
	n.reload()
	return nil
}

// isLost reports whether an error from opening a note says that there is nothing to be read.
func isLost(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, engine.ErrCorrupt)
}

// own opens a note for writing, under a lock that the caller holds. One that is missing or
// damaged is made anew with the given value, and its name is durable after the folder's next sync.
func (n *Note) own(l *engine.Log, name string, fresh []byte) error {
	err := n.open(l, name, true)
	if errors.Is(err, engine.ErrCorrupt) {
		l.Options().Logger.Warn("shale: replacing a damaged file; no item is lost", "file", l.Path(name))
	}
	isNew := isLost(err)
	if isNew {
		if err = folder.CreateCell(l.FS, l.Path(name), l.ID, append(format.Tag(name), fresh...)); err == nil {
			err = n.open(l, name, true)
		}
	}
	if err != nil {
		return err
	}
	if n.isNumber() && n.number() == n.base.Number {
		err = n.cell.SetWord(0) // Steps that have outlived their base must not count once it comes again.
	}
	if err == nil {
		err = n.cell.Own()
	}
	if err != nil {
		return errors.Join(err, n.Close())
	}
	n.unsaved = !isNew // Its last owner may have died before it staged the value.
	return nil
}

// overwrite sets a note that holds a number, and that nobody owns.
func overwrite(l *engine.Log, name string, number uint64, durably bool) error {
	var n Note
	value := format.AppendNumber(nil, number)
	if err := n.own(l, name, value); err != nil {
		return err
	}
	err := n.Store(value)
	if err == nil && durably {
		err = n.Flush()
	}
	return errors.Join(err, n.Close())
}

// Value returns the value that was last loaded or stored. It is valid until the next is.
func (n *Note) Value() []byte { return n.value[format.TagSize:] }

func (n *Note) isNumber() bool { return len(n.value) == format.TagSize+format.NumberSize }

func (n *Note) number() uint64 { return format.ParseNumber(n.Value()) }

func (n *Note) setNumber(number uint64) {
	n.value = format.AppendNumber(n.value[:format.TagSize], number)
}

// rebase notes that the cell holds the value.
func (n *Note) rebase() {
	n.base = format.Base{Tag: format.ParseNumber(n.value[:format.TagSize]), Generation: n.cell.Generation(), Number: n.number()}
}

// reload loads what the owner has stored since, and reports whether the cell has a new generation.
// If that cannot be read, the last value stands.
func (n *Note) reload() (changed bool) {
	for {
		if n.isNumber() {
			n.setNumber(max(n.number(), n.base.Number+uint64(n.base.Steps(n.cell.Word()))))
		}
		// The cell comes last, so that no word is taken for void because it is ahead of its base.
		if newer, _ := n.cell.Reload(); !newer || !bytes.HasPrefix(n.cell.Value(), n.value[:format.TagSize]) {
			return changed
		}
		n.value, changed = append(n.value[:0], n.cell.Value()...), true
		n.rebase()
	}
}

// Store sets the value. It survives the process's death at once, and a power cut after Flush.
func (n *Note) Store(value []byte) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.value = append(n.value[:format.TagSize], value...)
	return n.save()
}

// save stores n.value. It needs mu.
func (n *Note) save() error {
	if n.cell == nil {
		return engine.ErrClosed
	}
	if err := n.log.Failure(); err != nil {
		return err
	}
	n.unsaved = true
	defer n.rebase()
	return n.log.Fail(n.cell.Store(n.value))
}

// advance is Store of a higher number, at a fraction of the cost. It needs mu, and an open cell.
func (n *Note) advance(number uint64) error {
	n.setNumber(number)
	steps := number - n.base.Number
	if steps > math.MaxUint32 || n.log.Failure() != nil {
		return n.save()
	}
	n.unsaved = true
	if err := n.cell.SetWord(n.base.Word(uint32(steps))); err != nil {
		return n.log.Fail(err)
	}
	return nil
}

// Flush makes the value durable.
func (n *Note) Flush() error {
	n.flushMu.Lock()
	defer n.flushMu.Unlock()
	n.mu.Lock()
	if err := n.log.Failure(); err != nil || !n.unsaved {
		n.mu.Unlock()
		return err
	}
	err := n.cell.Stage(n.value)
	n.unsaved = false
	n.rebase()
	n.mu.Unlock()
	if err == nil {
		err = n.cell.Flush()
	}
	return n.log.Fail(err)
}

// Close frees the note without flushing it. It does nothing with one that is not open.
func (n *Note) Close() error {
	n.flushMu.Lock()
	defer n.flushMu.Unlock()
	n.mu.Lock()
	cell := n.cell
	n.cell, n.unsaved = nil, false
	n.mu.Unlock()
	if cell == nil {
		return nil
	}
	return cell.Close()
}

// syncNames makes the folder's names durable, or fails the log. Without a descriptor no sync is
// tried, so nothing is in doubt and the caller may try again.
func syncNames(l *engine.Log) error {
	err := l.FS.SyncDir(l.Dir)
	if disk.LacksDescriptor(err) {
		return err
	}
	return l.Fail(err)
}
