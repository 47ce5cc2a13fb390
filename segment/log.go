// Package segment is a durable, append-only log of numbered records in memory-mapped, checksummed
// files. It is also the layer under every other package of shale, which share its [Options] and
// its errors.
//
// By default a write that has returned survives a power cut, and in every mode it survives the
// death of the process. After a crash the log holds a prefix of what was written, with no part of
// a batch. A damaged record gives a [CorruptError], and all others can still be read.
package segment

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A Record is a payload and its number.
//
//	Seq  uint64 // counts from 1, without gaps
//	Data []byte
type Record = engine.Record

// A Log is a sequence of records in a folder. It is safe for concurrent use. It keeps no bytes
// that are passed to it, and holds no lock while it runs a callback or a loop's body.
type Log struct{ log *engine.Log }

// Open opens the log in dir, and creates both if need be. If the log was not closed, Open cuts
// what a crash has torn off its end, and tells the logger.
func Open(dir string, opts Options) (*Log, error) {
	log, err := engine.Open(dir, engine.Options(opts), engine.Config{Kind: format.Log})
	if err != nil {
		return nil, err
	}
	return &Log{log}, nil
}

// Append adds a record of up to 1 GiB, and returns its number.
func (l *Log) Append(data []byte) (seq uint64, err error) { return l.log.Append(data) }

// AppendBatch adds records with consecutive numbers, all or none, also after a crash.
// It returns the number of the first; for no records, the number that the next will get.
func (l *Log) AppendBatch(records [][]byte) (first uint64, err error) {
	first, _, err = l.log.Write(records, engine.WriteOptions{})
	return first, err
}

// AppendAsync adds a batch without waiting for its sync, and returns the number of its last
// record, for [Log.WaitDurable]. Under SyncAlways the records can be read once they are durable.
func (l *Log) AppendAsync(records ...[]byte) (last uint64, err error) {
	first, _, err := l.log.Write(records, engine.WriteOptions{Async: true})
	if err != nil {
		return 0, err
	}
	l.log.StartSync()
	return first + uint64(len(records)) - 1, nil
}

// WaitDurable returns once seq and all records before it would survive a power cut. It starts a
// sync if none is under way. If ctx ends first, the records stay, and the sync goes on.
func (l *Log) WaitDurable(ctx context.Context, seq uint64) error { return l.log.WaitDurable(ctx, seq) }

// Sync makes all earlier appends and truncations survive a power cut.
func (l *Log) Sync() error { return l.log.Sync() }

// Get returns a copy of a record, or [ErrNotFound] if seq is outside [Log.Bounds].
// So is a record that was lost before a repair; [Log.Records] and [Log.View] step over those.
func (l *Log) Get(seq uint64) ([]byte, error) { return l.log.Get(seq) }

// Records yields copies of the records from one on, up to where the log ended when the loop began.
// After a [CorruptError] it goes on behind the damage; any other error is the last thing that it
// yields. To start before the first record is [ErrNotFound].
func (l *Log) Records(from uint64) iter.Seq2[Record, error] { return l.log.Records(from) }

// View is [Log.Records] without the copies. It calls fn until fn returns false, the first error,
// or the end. Data is mapped memory: fn must not change it, nor use it after it returns.
func (l *Log) View(from uint64, fn func(Record) bool) error {
	return l.log.Scan(from, func(r Record, _ engine.Pos) bool { return fn(r) })
}

// Wait returns once seq can be read, or with [ErrNotFound] if it is dropped.
func (l *Log) Wait(ctx context.Context, seq uint64) error { return l.log.Wait(ctx, seq) }

// Bounds returns the first record that can be read and the one after the last.
// They are equal when the log is empty.
func (l *Log) Bounds() (first, next uint64) { return l.log.Bounds() }

// Stats describe a log.
type Stats struct {
	First, Next uint64        // as [Log.Bounds] gives them
	Durable     uint64        // the records before this one survive a power cut
	DiskBytes   int64         // all files together
	Syncs       int64         // the flushes of records since Open
	SyncTime    time.Duration // the time that they took
}

// Stats describes the log. It lists the folder, so call it for a scrape and not for each record.
func (l *Log) Stats() (s Stats, err error) {
	if err := l.log.Refusal(); errors.Is(err, ErrClosed) {
		return s, err
	}
	s.First, s.Next = l.log.Bounds()
	counters := l.log.Stats()
	s.Durable, s.Syncs, s.SyncTime = counters.Durable, counters.Syncs, counters.SyncTime
	s.DiskBytes, err = l.log.DiskBytes()
	return s, err
}

// TruncateFront drops all records before first, which may empty the log but not lie behind its
// end. That survives the process's death at once, and a power cut after a second or a Sync.
func (l *Log) TruncateFront(first uint64) error { return l.log.TruncateFront(first) }

// TruncateBack drops next and all records after it, so that the next append is numbered next.
// It is durable on return, in every mode. Readers of the dropped records get [ErrNotFound].
func (l *Log) TruncateBack(next uint64) error { return l.log.TruncateBack(next) }

// Reset drops all records, and numbers the next append next, which may be any number from 1.
// It is durable on return, in every mode. Readers of the dropped records get [ErrNotFound].
func (l *Log) Reset(next uint64) error { return l.log.Reset(next) }

// Close syncs the log and frees all that it holds. Calls that wait for a record end with
// [ErrClosed], as do all later calls but Bounds and Close.
func (l *Log) Close() error { return l.log.Close() }
