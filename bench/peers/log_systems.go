package main

import (
	"bytes"
	"errors"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftwal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"
	tidwall "github.com/tidwall/wal"

	"github.com/shale/shale/segment"
)

var (
	shaleLogs   = system[logStore]{name: shale, open: openShaleLog}
	tidwallLogs = system[logStore]{name: "tidwall/wal", open: openTidwallLog, unsynced: noChecksums, durable: noChecksums}
	raftWALs    = system[logStore]{name: "raft-wal", open: openRaftWALLog, unsynced: "It checks no checksum on a read."}
)

const noChecksums note = "It has no checksums."

// storage returns shale's default options, but for the sync mode.
func (u usage) storage() segment.Options {
	if u.durable {
		return segment.Options{}
	}
	return segment.Options{Sync: segment.SyncNever}
}

// A turn is the lock that a peer leaves to its caller. A lone writer does without it.
type turn struct {
	shared bool
	mu     sync.Mutex
}

func (t *turn) lock() {
	if t.shared {
		t.mu.Lock()
	}
}

func (t *turn) unlock() {
	if t.shared {
		t.mu.Unlock()
	}
}

type shaleLog struct{ *segment.Log }

func openShaleLog(t trial, u usage) (logStore, error) {
	l, err := segment.Open(t.dir, u.storage())
	return shaleLog{l}, err
}

func (l shaleLog) append(record []byte) error {
	_, err := l.Append(record)
	return err
}

func (l shaleLog) appendBatch(records [][]byte) error {
	_, err := l.AppendBatch(records)
	return err
}

func (l shaleLog) dropBefore(first int) error { return l.TruncateFront(uint64(first)) }

func (l shaleLog) discard() error {
	_, next := l.Bounds()
	return l.Reset(next)
}

func (l shaleLog) replay(fn func([]byte)) error {
	first, _ := l.Bounds()
	return l.View(first, func(r segment.Record) bool { fn(r.Data); return true })
}

func (l shaleLog) get(seq int, fn func([]byte)) error {
	data, err := l.Get(uint64(seq))
	if err == nil {
		fn(data)
	}
	return err
}

func (l shaleLog) view(seq int, fn func([]byte)) error {
	return l.View(uint64(seq), func(r segment.Record) bool { fn(r.Data); return false })
}

type tidwallLog struct {
	*tidwall.Log
	turn
	last  uint64
	batch tidwall.Batch
}

func openTidwallLog(t trial, u usage) (logStore, error) {
	opts := tidwall.Options{NoSync: !u.durable, NoCopy: true}
	if t.reopened() {
		opts.SegmentCacheSize = 1024 // A reader gets the whole log cached; a writer is faster without.
	}
	l, err := tidwall.Open(t.dir, &opts)
	if err != nil {
		return nil, err
	}
	last, err := l.LastIndex()
	return &tidwallLog{Log: l, turn: turn{shared: u.writers > 1}, last: last}, err
}

func (l *tidwallLog) append(record []byte) error {
	l.lock()
	defer l.unlock()
	l.last++
	return l.Write(l.last, record)
}

func (l *tidwallLog) appendBatch(records [][]byte) error {
	l.lock()
	defer l.unlock()
	for _, r := range records {
		l.last++
		l.batch.Write(l.last, r)
	}
	return l.WriteBatch(&l.batch)
}

func (l *tidwallLog) dropBefore(first int) error { return l.TruncateFront(uint64(first)) }

func (l *tidwallLog) replay(fn func([]byte)) error {
	first, err := l.FirstIndex()
	for seq := first; seq <= l.last && err == nil; seq++ {
		err = l.view(int(seq), fn)
	}
	return err
}

// get does what Read does without NoCopy.
func (l *tidwallLog) get(seq int, fn func([]byte)) error {
	data, err := l.Read(uint64(seq))
	if err == nil {
		fn(bytes.Clone(data))
	}
	return err
}

func (l *tidwallLog) view(seq int, fn func([]byte)) error {
	data, err := l.Read(uint64(seq))
	if err == nil {
		fn(data)
	}
	return err
}

// A raftWALLog is always durable: raft-wal has no other mode.
type raftWALLog struct {
	raftWAL
	turn
	last  uint64
	batch []*raft.Log
	read  raft.Log
}

// A raftWAL also closes the WAL's metadata, which v0.4.0 leaves open and locked.
type raftWAL struct {
	*raftwal.WAL
	meta *metadb.BoltMetaDB
}

func openRaftWAL(dir string) (raftWAL, error) {
	meta := new(metadb.BoltMetaDB)
	w, err := raftwal.Open(dir, raftwal.WithMetaStore(meta), raftwal.WithLogger(hclog.NewNullLogger()))
	return raftWAL{w, meta}, err
}

func (w raftWAL) Close() error { return errors.Join(w.WAL.Close(), w.meta.Close()) }

func openRaftWALLog(t trial, u usage) (logStore, error) {
	w, err := openRaftWAL(t.dir)
	if err != nil {
		return nil, err
	}
	l := &raftWALLog{raftWAL: w, turn: turn{shared: u.writers > 1}}
	for range maxBatch {
		l.batch = append(l.batch, new(raft.Log))
	}
	l.last, err = w.LastIndex()
	return l, err
}

func (l *raftWALLog) append(record []byte) error { return l.appendBatch([][]byte{record}) }

func (l *raftWALLog) appendBatch(records [][]byte) error {
	l.lock()
	defer l.unlock()
	for i, r := range records {
		l.last++
		l.batch[i].Index, l.batch[i].Data = l.last, r
	}
	return l.StoreLogs(l.batch[:len(records)])
}

func (l *raftWALLog) dropBefore(first int) error { return l.DeleteRange(0, uint64(first-1)) }

func (l *raftWALLog) replay(fn func([]byte)) error {
	first, err := l.FirstIndex()
	for seq := first; seq <= l.last && err == nil; seq++ {
		err = l.get(int(seq), fn)
	}
	return err
}

func (l *raftWALLog) get(seq int, fn func([]byte)) error {
	err := l.GetLog(uint64(seq), &l.read)
	if err == nil {
		fn(l.read.Data)
	}
	return err
}

func (l *raftWALLog) view(seq int, fn func([]byte)) error { return l.get(seq, fn) }
