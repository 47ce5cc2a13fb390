// Package engine is the one write path and the one recovery under every store of shale.
// Package segment publishes its Log; the other stores also use what segment leaves out.
//
// A log is a manifest and a chain of segment files. Appends go to the last file, the tail. Each
// file's header closes the file before it, and the manifest's mark says how far the chain is known
// to be durable. docs/format.md specifies the bytes, and docs/durability.md the order of syncs.
package engine

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Log is an open store. It is safe for concurrent use.
type Log struct {
	folder.Folder
	opts     Options
	cfg      Config
	lock     io.Closer // nil in a follower
	recovery Recovery
	atlas    atlas // nil except in a log that Salvage has opened
	relay    relay // behind opts.Logger

	// The locks are taken in the order in which they stand. Only mu is on the path of an append,
	// and nobody holds it while the device works.
	rollMu    sync.Mutex // the right to make, fill and begin the next file
	reclaimMu sync.Mutex // the right to drop files
	syncMu    sync.Mutex // the right to move the mark or to flush the manifest
	lineMu    sync.Mutex // the right of a writer to wait for mu
	_         [64]byte   // keeps the line off mu's cache line
	mu        sync.Mutex // all that follows

	tail    format.Extent // the last file, with all that was appended to it
	active  *file         // the tail's mapping; nil when the tail takes no more records
	stage   stage
	refusal error // why writes are refused, if they are
	failure error // the first failed sync
	closed  bool
	frozen  bool // a follower does not look for news
	// unchased says that the manifest has changed since a follower last looked for a new file.
	unchased bool

	state    format.Manifest
	manifest *folder.Cell // nil after Close, which a note can outlive
	unsaved  bool         // state has changed since it was last flushed
	// savedFront is the front that a power cut would leave.
	savedFront uint64
	// unproven counts the records that the mark has stepped over, of which the dead had no flush. Until
	// the manifest is flushed, a power cut could take them all and let their numbers be used again.
	unproven uint64

	cut   *cut   // the latest; readers learn through it of what is dropped under them
	grown signal // more can be read, or nothing ever will
	cache cache

	group   group
	supply  supply
	reserve reserve
	// reclaimAt is the front at which the oldest file is worth a look.
	reclaimAt uint64
	// The files before swept are removed, except those in unswept. Both are under reclaimMu.
	swept   uint64
	unswept []uint64

	failed atomic.Bool // failure is set

	background
	closeOnce sync.Once
}

// Options returns the options in force, defaults included. Their Logger may be used under any lock.
func (l *Log) Options() Options { return l.opts }

// Bounds returns the first record that can be read, and the one after the last.
func (l *Log) Bounds() (first, next uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.refresh() // The last known bounds stand; a read reports the cause.
	return l.state.Front, l.readable()
}

// readable returns the end of what readers may see.
func (l *Log) readable() uint64 {
	if l.opts.Sync == SyncAlways && !l.opts.ReadOnly {
		return max(l.state.Front, l.state.Mark.Next)
	}
	return max(l.state.Front, l.tail.Next)
}

// durable returns the number before which no power cut can end the log. It needs mu.
func (l *Log) durable() uint64 { return l.state.Mark.Next - l.unproven }

// Refusal returns the error that any write would now get, or nil.
func (l *Log) Refusal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusal
}

// fail ends writing for good, because the kernel may have dropped the pages that it failed to
// write, and a later sync would succeed without them. It needs mu.
func (l *Log) fail(cause error) error {
	if l.failure == nil {
		// The cause is not wrapped: its ErrNoSpace would promise that nothing was written.
		l.failure = fmt.Errorf("%w: %s", ErrFailed, cause.Error())
		l.opts.Logger.Error("shale: the store takes no more writes", "dir", l.Dir, "cause", cause)
		if !l.closed {
			l.refusal = l.failure
		}
		l.state.Failed = true
		l.failed.Store(true)
		if l.manifest != nil {
			_ = l.store() // It may be the manifest that has failed.
		}
		l.grown.broadcast()
		l.group.flushed.broadcast()
	}
	return l.failure
}

// Close syncs the log and frees all that it holds. A second call waits for the first.
func (l *Log) Close() (err error) {
	l.closeOnce.Do(func() {
		l.mu.Lock()
		l.closed, l.refusal = true, ErrClosed
		l.publishCut(0, ErrClosed)
		l.mu.Unlock()
		l.stopBackground()
		if !l.opts.ReadOnly {
			err = l.finish()
		}
		err = errors.Join(err, l.release())
	})
	l.AwaitLogger()
	return err
}

// finish makes all durable, gives back the files that hold nothing, and marks the store clean.
func (l *Log) finish() error {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	l.shrink(MinSegmentSize)
	l.dropSpare()

	l.mu.Lock()
	err := l.leadUntilDurable(l.tail.Next)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return l.commit(func() {
		l.state.Clean = true
		l.state.Sealed = l.active == nil
	})
}

// release frees the mappings, except those that a reader still holds, and then the lock.
func (l *Log) release() error {
	l.mu.Lock()
	files := append(l.cache.evict(func(*file) bool { return true }), l.active)
	manifest := l.manifest
	l.active, l.manifest, l.stage = nil, nil, stage{}
	l.mu.Unlock()
	err := unpinAll(files)
	if manifest != nil {
		err = errors.Join(err, manifest.Close())
	}
	if l.lock != nil {
		err = errors.Join(err, l.lock.Close())
	}
	return err
}

// Stats are a log's counters.
type Stats struct {
	Front    uint64        // the first record
	Durable  uint64        // the records before this one survive a power cut
	Tail     format.Extent // the last file, with all that was appended
	Syncs    int64         // the flushes of records since Open
	SyncTime time.Duration // the time that they took
}

// Stats returns the counters as of one moment.
func (l *Log) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Stats{Front: l.state.Front, Durable: l.durable(), Tail: l.tail, Syncs: l.group.syncs, SyncTime: l.group.syncTime}
}
