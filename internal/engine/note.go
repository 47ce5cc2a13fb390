package engine

import (
	"bytes"
	"errors"
	"io/fs"
	"sync"

	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Note is a cell beside a log, which fails with the log and fails it. A store can do without any
// of its notes, at the price of items that come again or of counters that start again.
type Note struct {
	log     *Log
	flushMu sync.Mutex // the right to stage and flush

	// Under Log.mu, in a note that is owned. In one that is watched, the caller serializes.
	cell    *folder.Cell // nil after Close
	value   []byte       // with its tag
	unsaved bool
}

// watchNote opens a note that another may own.
func (l *Log) watchNote(name string) (*Note, error) { return l.openNote(name, false) }

func (l *Log) openNote(name string, writable bool) (*Note, error) {
	cell, err := folder.OpenCell(l.FS, l.Path(name), writable)
	if consumer, isCursor := folder.ConsumerOf(name, folder.CursorSuffix); isCursor && errors.Is(err, fs.ErrNotExist) && l.HasLock(consumer) {
		err = &CorruptError{File: l.Path(name)}
	}
	if err != nil {
		return nil, err
	}
	if cell.Identity() != l.ID || !bytes.HasPrefix(cell.Value(), format.Tag(name)) {
		return nil, errors.Join(&CorruptError{File: l.Path(name)}, cell.Close())
	}
	return &Note{log: l, cell: cell, value: bytes.Clone(cell.Value())}, nil
}

// isLost reports whether an error from opening a note says that there is nothing to be read.
func isLost(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) }

// ReadNote returns the value of a note that another may own, or nil if it is missing or damaged.
func (l *Log) ReadNote(name string) ([]byte, error) {
	n, err := l.watchNote(name)
	if isLost(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return n.Value(), n.Close()
}

// OwnNote opens a note for writing, under a lock that the caller holds. One that is missing or
// damaged is made anew with the given value, and its name is durable after the folder's next sync.
func (l *Log) OwnNote(name string, fresh []byte) (*Note, error) {
	n, err := l.openNote(name, true)
	if errors.Is(err, ErrCorrupt) {
		l.opts.Logger.Warn("shale: replacing a damaged file; no item is lost", "file", l.Path(name))
	}
	isNew := isLost(err)
	if isNew {
		if err = folder.CreateCell(l.FS, l.Path(name), l.ID, append(format.Tag(name), fresh...)); err == nil {
			n, err = l.openNote(name, true)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := n.cell.Own(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	n.unsaved = !isNew // Its last owner may have died before it staged the value.
	return n, nil
}

// Value returns the value that was last loaded or stored. It is valid until the next is.
func (n *Note) Value() []byte { return n.value[format.TagSize:] }

// reload loads what the owner has stored since. If that cannot be read, the last value stands.
func (n *Note) reload() (changed bool) {
	changed, _ = n.cell.Reload()
	if changed = changed && bytes.HasPrefix(n.cell.Value(), n.value[:format.TagSize]); changed {
		n.value = append(n.value[:0], n.cell.Value()...)
	}
	return changed
}

// Store sets the value. It survives the process's death at once, and a power cut after Flush.
func (n *Note) Store(value []byte) error {
	n.log.mu.Lock()
	defer n.log.mu.Unlock()
	n.value = append(n.value[:format.TagSize], value...)
	return n.save()
}

// save stores n.value. It needs Log.mu.
func (n *Note) save() error {
	switch {
	case n.cell == nil:
		return ErrClosed
	case n.log.failure != nil:
		return n.log.failure
	}
	if err := n.cell.Store(n.value); err != nil {
		return n.log.fail(err)
	}
	n.unsaved = true
	return nil
}

// Flush makes the value durable.
func (n *Note) Flush() error {
	l := n.log
	n.flushMu.Lock()
	defer n.flushMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !n.unsaved || l.failure != nil {
		return l.failure
	}
	n.unsaved = false
	err := n.cell.Stage(n.value)
	if err == nil {
		l.mu.Unlock()
		err = n.cell.Flush()
		l.mu.Lock()
	}
	if err != nil {
		return l.fail(err)
	}
	return nil
}

// Close frees the note without flushing it. It does nothing with a nil or a closed one.
func (n *Note) Close() error {
	if n == nil {
		return nil
	}
	n.flushMu.Lock()
	defer n.flushMu.Unlock()
	n.log.mu.Lock()
	cell := n.cell
	n.cell, n.unsaved = nil, false
	n.log.mu.Unlock()
	if cell == nil {
		return nil
	}
	return cell.Close()
}

// failOn fails the log if err is not nil. It is for a change that is made in part.
func (l *Log) failOn(err error) error {
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fail(err)
}
