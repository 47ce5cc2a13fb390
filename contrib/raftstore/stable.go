package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

// The stable store is one cell, which changes in place. Raft panics if it cannot save its term, and
// a cell takes a write on a full disk too.

// values is what the cell holds. It is replaced, never changed, so reading takes no lock.
type values struct {
	importing bool
	byKey     map[string][]byte
}

// pairHeaderSize holds the lengths of a key and its value.
const pairHeaderSize = 4

func (v *values) size() int {
	size := 1
	for key, value := range v.byKey {
		size += pairHeaderSize + len(key) + len(value)
	}
	return size
}

func (v *values) encode() []byte {
	b := make([]byte, 1, v.size())
	if v.importing {
		b[0] = 1
	}
	for key, value := range v.byKey {
		b = le.AppendUint16(le.AppendUint16(b, uint16(len(key))), uint16(len(value)))
		b = append(append(b, key...), value...)
	}
	return b
}

func parseValues(b []byte) (*values, bool) {
	if len(b) == 0 || b[0] > 1 {
		return nil, false
	}
	v := &values{importing: b[0] == 1, byKey: map[string][]byte{}}
	for b = b[1:]; len(b) >= pairHeaderSize; {
		valueAt := pairHeaderSize + int(le.Uint16(b))
		end := valueAt + int(le.Uint16(b[2:]))
		if end > len(b) {
			return nil, false
		}
		v.byKey[string(b[pairHeaderSize:valueAt])], b = bytes.Clone(b[valueAt:end]), b[end:]
	}
	return v, len(b) == 0
}

// createCell runs before the manifest is made, so a store without its cell has lost it. A node must
// not start afresh then: it could vote twice in one term.
func createCell(fsys disk.FS, dir string, id format.Identity) error {
	path, empty := filepath.Join(dir, folder.StableName), new(values).encode()
	old, err := folder.OpenWideCell(fsys, path, false)
	if err == nil {
		if err = old.Close(); !bytes.Equal(old.Value(), empty) {
			return fmt.Errorf("a term and a vote are there without their log: %w", &segment.CorruptError{File: dir})
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return folder.CreateWideCell(fsys, path, id, empty)
}

func (s *Store) openCell() error {
	path := filepath.Join(s.log.Dir, folder.StableName)
	cell, err := folder.OpenWideCell(disk.At(path), path, true)
	if errors.Is(err, fs.ErrNotExist) {
		return &segment.CorruptError{File: path}
	} else if err != nil {
		return err
	}
	v, ok := parseValues(cell.Value())
	if !ok {
		err = &segment.CorruptError{File: path}
	} else if err = s.log.Vouch(cell); err == nil {
		err = cell.Own()
	}
	if err != nil {
		return errors.Join(err, cell.Close())
	}
	s.cell = cell
	s.values.Store(v)
	return nil
}

// change replaces the values, durably.
func (s *Store) change(edit func(*values)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refusal(); err != nil {
		return err
	}
	v := *s.values.Load()
	v.byKey = maps.Clone(v.byKey)
	edit(&v)
	if size := v.size(); size > format.MaxWideValue {
		return fmt.Errorf("%w: the keys and values would take %d bytes, and %d fit", segment.ErrTooLarge, size, format.MaxWideValue)
	}
	err := s.cell.Stage(v.encode())
	if err == nil {
		err = s.cell.Flush()
	}
	if err != nil {
		// The cause is not wrapped: its ErrNoSpace would promise that nothing was written.
		s.failure = fmt.Errorf("%w: %s", segment.ErrFailed, err.Error())
		return s.failure
	}
	s.values.Store(&v)
	return s.log.Witness(s.cell)
}

// Set saves a value durably, also on a full disk. All keys and values together may take about
// 16 KB, of which raft needs some hundred bytes; past that the error is [segment.ErrTooLarge].
func (s *Store) Set(key, value []byte) error {
	return s.change(func(v *values) { v.byKey[string(key)] = bytes.Clone(value) })
}

// Get returns a key's value, which is empty if it was never set.
func (s *Store) Get(key []byte) ([]byte, error) {
	value, err := s.lookUp(key)
	return bytes.Clone(value), err
}

func (s *Store) lookUp(key []byte) ([]byte, error) {
	v := s.values.Load()
	if v == nil {
		return nil, segment.ErrClosed
	}
	return v.byKey[string(key)], nil
}

// SetUint64 is Set with the number's 8 bytes, big-endian as in raft-boltdb.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns a key's number, which is 0 if it was never set.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, err := s.lookUp(key)
	switch len(value) {
	case 0:
		return 0, err
	case 8:
		return binary.BigEndian.Uint64(value), nil
	}
	return 0, fmt.Errorf("key %q holds %d bytes, not a number", key, len(value))
}
