package raftstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/hashicorp/raft"
)

// ErrImportUnfinished is Open's answer to a store that holds only a part of a node's state.
var ErrImportUnfinished = errors.New("an import was cut short: run it again")

// A Source is the state of a node that has been shut down.
type Source struct {
	Logs   raft.LogStore
	Stable raft.StableStore
	// A StableStore cannot list its keys. Raft's own are always copied; name any that the
	// application has set with Set and with SetUint64.
	Keys, Uint64Keys []string
}

// Import copies a node's state into a new or empty store in dir, and only reads the source.
// Snapshots are not part of it: the node keeps its SnapshotStore.
//
// Until an Import has finished, Open refuses the store, so that no node starts with half of its log;
// call Import again. Once the store holds a node's state, Import fails with [fs.ErrExist].
//
// raft-boltdb has a gap in its log after it was restored from a snapshot. The entries before the
// last gap are all in that snapshot, and are left out.
func Import(ctx context.Context, dir string, from Source, opts Options) error {
	if from.Logs == nil || from.Stable == nil {
		return errors.New("import: the source needs both Logs and Stable")
	}
	s, err := open(dir, opts)
	if err != nil {
		return err
	}
	if err := errors.Join(s.fill(ctx, from), s.Close()); err != nil {
		return fmt.Errorf("import into %q: %w", dir, err)
	}
	return nil
}

func (s *Store) fill(ctx context.Context, from Source) error {
	first, next := s.log.Bounds()
	if v := s.values.Load(); !v.importing && (first < next || len(v.byKey) > 0) {
		return fmt.Errorf("it holds a node's state: %w", fs.ErrExist)
	}
	if err := s.change(func(v *values) { v.importing = true; clear(v.byKey) }); err != nil {
		return err
	}
	if err := s.DeleteRange(first, next); err != nil {
		return err
	}
	if err := s.copyEntries(ctx, from.Logs); err != nil {
		return err
	}
	if err := copyKeys(slices.Concat([]string{"LastVoteCand"}, from.Keys), from.Stable.Get, s.Set); err != nil {
		return err
	}
	if err := copyKeys(slices.Concat([]string{"CurrentTerm", "LastVoteTerm"}, from.Uint64Keys), from.Stable.GetUint64, s.SetUint64); err != nil {
		return err
	}
	return s.change(func(v *values) { v.importing = false })
}

func copyKeys[V any](keys []string, get func([]byte) (V, error), set func([]byte, V) error) error {
	for _, key := range keys {
		value, err := get([]byte(key))
		if err == nil {
			err = set([]byte(key), value)
		} else if err.Error() == "not found" { // The one way in which raft lets a store say so.
			continue
		}
		if err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
	}
	return nil
}

const importBatchBytes = 1 << 20

func (s *Store) copyEntries(ctx context.Context, from raft.LogStore) error {
	first, firstErr := from.FirstIndex()
	last, lastErr := from.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || last == 0 {
		return err
	}
	read := func(index uint64) (*raft.Log, error) {
		e := new(raft.Log)
		if err := errors.Join(ctx.Err(), from.GetLog(index, e)); err != nil {
			return nil, fmt.Errorf("read entry %d: %w", index, err)
		}
		return e, nil
	}

	// From the end, since a gap may span any number of indexes.
	start := last
	for ; start > max(first, 1); start-- {
		if _, err := read(start - 1); errors.Is(err, raft.ErrLogNotFound) {
			s.log.Options().Logger.Warn("shale: the import leaves out the entries before a gap", "dir", s.log.Dir, "first", start)
			break
		} else if err != nil {
			return err
		}
	}

	for start <= last {
		var batch []*raft.Log
		for size := 0; size < importBatchBytes && start <= last; start++ {
			e, err := read(start)
			if err != nil {
				return err
			}
			batch, size = append(batch, e), size+entrySize(e)
		}
		if err := s.StoreLogs(batch); err != nil {
			return err
		}
	}
	return nil
}
