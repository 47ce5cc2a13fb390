// Package raftstore keeps the log, the term and the vote of a hashicorp/raft node in one folder.
//
// Pass a [Store] to raft.NewRaft as both its LogStore and its StableStore. Each write is on the
// device when it returns, and each entry has a checksum that every read verifies.
// [Import] moves a node here from another store, such as raft-boltdb.
package raftstore

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

// Options configure a store. The zero value is the safe choice.
type Options struct {
	// Storage must leave Sync and ReadOnly as they are: Raft is safe only if writes are durable.
	Storage segment.Options
}

// A Store is a raft.LogStore and a raft.StableStore. It is safe for concurrent use.
// Its errors are those of package segment, except for a missing entry.
type Store struct {
	log    *engine.Log
	commit atomic.Uint64          // the staged commit index
	values atomic.Pointer[values] // those in the cell; nil once the store is closed

	mu      sync.Mutex // held by writes, and guards all that follows
	cell    *folder.Cell
	failure error // of a write to the cell
	buf     []byte
	records [][]byte
}

var (
	_ raft.LogStore          = (*Store)(nil)
	_ raft.MonotonicLogStore = (*Store)(nil)
	_ raft.StableStore       = (*Store)(nil)
)

// Open opens the store in dir, and creates both if need be.
func Open(dir string, opts Options) (*Store, error) {
	s, err := open(dir, opts)
	if err == nil && s.values.Load().importing {
		return nil, errors.Join(fmt.Errorf("open %v %q: %w", format.Raft, dir, ErrImportUnfinished), s.Close())
	}
	return s, err
}

func open(dir string, opts Options) (*Store, error) {
	switch {
	case opts.Storage.Sync != segment.SyncAlways:
		return nil, fmt.Errorf("option Sync: Raft needs each write to be durable, and the mode is %q", opts.Storage.Sync)
	case opts.Storage.ReadOnly:
		return nil, errors.New("option ReadOnly: a Raft node must write to its store")
	}
	log, err := engine.Open(dir, engine.Options(opts.Storage), engine.Config{Kind: format.Raft, Create: createCell})
	if err != nil {
		return nil, err
	}
	s := &Store{log: log}
	if err := s.openCell(); err != nil {
		return nil, fmt.Errorf("open %v %q: %w", format.Raft, dir, errors.Join(err, log.Close()))
	}
	// A damaged last entry is left for raft to report. A commit index that is too low is safe.
	commit, _ := s.GetCommitIndex()
	s.commit.Store(commit)
	return s, nil
}

// Close frees all that the store holds. Shut raft down first.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values.Swap(nil) == nil {
		return nil
	}
	return errors.Join(s.failure, s.cell.Close(), s.log.Close())
}

// refusal returns the error that any write gets, or nil. It needs mu.
func (s *Store) refusal() error {
	if err := s.log.Refusal(); err != nil {
		return err
	}
	return s.failure
}

// IsMonotonic returns true: the log has no gaps, so raft must clear it after it restores a snapshot.
func (*Store) IsMonotonic() bool { return true }

// FirstIndex returns the index of the first entry, or 0 if there is none.
func (s *Store) FirstIndex() (uint64, error) {
	first, _, err := s.bounds()
	return first, err
}

// LastIndex returns the index of the last entry, or 0 if there is none.
func (s *Store) LastIndex() (uint64, error) {
	_, last, err := s.bounds()
	return last, err
}

func (s *Store) bounds() (first, last uint64, err error) {
	first, next := s.log.Bounds()
	switch {
	case s.values.Load() == nil:
		return 0, 0, segment.ErrClosed
	case first == next:
		return 0, 0, nil
	}
	return first, next - 1, nil
}

// GetLog copies an entry into e. AppendedAt keeps its instant, but not its time zone.
// A missing entry is raft.ErrLogNotFound itself, and a damaged one a [*segment.CorruptError].
func (s *Store) GetLog(index uint64, e *raft.Log) error {
	_, err := s.get(index, e)
	return err
}

func (s *Store) get(index uint64, e *raft.Log) (commit uint64, err error) {
	record, err := s.log.Get(index)
	if errors.Is(err, segment.ErrNotFound) {
		return 0, raft.ErrLogNotFound // A leader compares with == when it decides to send a snapshot.
	} else if err != nil {
		return 0, err
	}
	commit, ok := parseEntry(record, index, e)
	if !ok {
		return 0, &segment.CorruptError{File: s.log.Dir, First: index, Last: index}
	}
	return commit, nil
}

// StoreLog is StoreLogs for one entry.
func (s *Store) StoreLog(e *raft.Log) error { return s.StoreLogs([]*raft.Log{e}) }

// StoreLogs appends entries with one flush: all or none, also after a crash. Their indexes must go
// on from the last one without a gap. An empty log starts at any index but 0.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refusal(); err != nil || len(entries) == 0 {
		return err
	}
	first, next := s.log.Bounds()
	start := next
	if first == next {
		start = entries[0].Index
	}
	size, err := measure(entries, start)
	if err != nil {
		return err
	}
	if start != next {
		if err := s.log.Reset(start); err != nil {
			return err
		}
	}
	_, _, err = s.log.Write(s.encode(entries, size), engine.WriteOptions{})
	clear(s.records) // They may point into a buffer that is not kept.
	return err
}

// measure returns the encoded size of entries, whose indexes must count up from start.
func measure(entries []*raft.Log, start uint64) (int, error) {
	var size int64
	for i, e := range entries {
		switch want := start + uint64(i); {
		case e.Index == 0 || e.Index+1 == 0:
			return 0, fmt.Errorf("store entry %d: the index is out of range", e.Index)
		case e.Index != want:
			return 0, fmt.Errorf("store entry %d: the log has no gaps or repeats, and its next index is %d", e.Index, want)
		}
		size += int64(entrySize(e))
	}
	if size > engine.MaxBytes {
		return 0, fmt.Errorf("%w: %d entries of %d bytes in all, and one write takes at most 1 GiB", segment.ErrTooLarge, len(entries), size)
	}
	return int(size), nil
}

// maxKeptBuffer keeps one huge entry from holding its memory for good.
const maxKeptBuffer = 4 << 20

func (s *Store) encode(entries []*raft.Log, size int) [][]byte {
	buf := s.buf
	if cap(buf) < size {
		if buf = make([]byte, 0, size); size <= maxKeptBuffer {
			s.buf = buf
		}
	}
	s.records = s.records[:0]
	commit := s.commit.Load()
	for _, e := range entries {
		record := appendEntry(buf, e, commit)
		s.records, buf = append(s.records, record), record[len(record):]
	}
	return s.records
}

// DeleteRange drops the entries between two indexes, both included: all or none, and durably. The
// range must reach an end of the log. Whatever part of it lies outside the log is ignored.
func (s *Store) DeleteRange(from, to uint64) error {
	if err := s.truncate(from, to); err != nil {
		return err
	}
	// Without the lock, since raft drops a prefix while it appends.
	return s.log.Sync()
}

func (s *Store) truncate(from, to uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refusal(); err != nil {
		return err
	}
	first, next := s.log.Bounds()
	last := next - 1
	switch from, to := max(from, first), min(to, last); {
	case from > to:
		return nil
	case from == first:
		return s.log.TruncateFront(to + 1)
	case to == last:
		return s.log.TruncateBack(from)
	}
	return fmt.Errorf("delete entries %d to %d: that would leave a gap in a log of %d to %d", from, to, first, last)
}

// StageCommitIndex sets the commit index that the next StoreLogs saves with its entries.
// Raft calls it, and GetCommitIndex, from v1.8 on, if its RestoreCommittedLogs is set.
func (s *Store) StageCommitIndex(index uint64) error {
	if s.values.Load() == nil {
		return segment.ErrClosed
	}
	s.commit.Store(index)
	return nil
}

// GetCommitIndex returns the commit index that was saved with the last entry, but no more than that
// entry's index. It returns 0 if there is no entry.
func (s *Store) GetCommitIndex() (uint64, error) {
	s.mu.Lock() // Or the last entry might go between the two looks.
	defer s.mu.Unlock()
	last, err := s.LastIndex()
	if last == 0 {
		return 0, err
	}
	commit, err := s.get(last, new(raft.Log))
	return min(commit, last), err
}
