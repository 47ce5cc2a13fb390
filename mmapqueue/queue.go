// Package mmapqueue is a durable first-in, first-out queue on memory-mapped segment files.
//
// Reading removes nothing: look at an item, handle it, then remove it. Each item is so delivered
// at least once, whenever the program or the machine stops.
package mmapqueue

import (
	"errors"
	"fmt"
	"math"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

// Options configure a queue. The zero value is the safe choice.
type Options struct {
	Storage segment.Options
}

// ErrEmpty is Peek's answer when there is no item.
var ErrEmpty = errors.New("queue is empty")

// An Item is a payload and its number. A number that was ever durable is never used again.
type Item = segment.Record

// A Queue is a sequence of items in a folder. It is safe for concurrent use.
type Queue struct{ log *engine.Log }

// Open opens the queue in dir, and creates both if need be.
func Open(dir string, opts Options) (*Queue, error) {
	log, err := engine.Open(dir, engine.Options(opts.Storage), engine.Config{Kind: format.Queue})
	if err != nil {
		return nil, err
	}
	return &Queue{log}, nil
}

// Add adds an item of up to 1 GiB, and returns its number.
func (q *Queue) Add(data []byte) (seq uint64, err error) { return q.log.Append(data) }

// AddBatch adds items, all or none, also after a crash, and returns the number of the first.
func (q *Queue) AddBatch(items [][]byte) (first uint64, err error) {
	first, _, err = q.log.Write(items, engine.WriteOptions{})
	return first, err
}

// Remove removes seq and all items before it. It returns nil if they are gone already, and
// [segment.ErrNotFound] if seq was never added. A removal survives the process's death at once,
// and a power cut after a second or a Sync; until then the items may be delivered again.
func (q *Queue) Remove(seq uint64) error {
	if seq == math.MaxUint64 {
		return fmt.Errorf("item %d: %w", seq, segment.ErrNotFound)
	}
	return q.log.TruncateFront(seq + 1)
}

// Len returns the number of items.
func (q *Queue) Len() int {
	first, next := q.log.Bounds()
	return int(min(next-first, math.MaxInt))
}

// Sync makes all earlier adds and removals survive a power cut.
func (q *Queue) Sync() error { return q.log.Sync() }

// Close syncs the queue and frees all that it holds. Waiting calls end with [segment.ErrClosed].
func (q *Queue) Close() error { return q.log.Close() }

// AddAsync is AddBatch that does not wait for its sync, and returns the number of the last item.
func (q *Queue) AddAsync(items ...[]byte) (last uint64, err error) {
	first, _, err := q.log.Write(items, engine.WriteOptions{Async: true})
	if err != nil {
		return 0, err
	}
	q.log.StartSync()
	return first + uint64(len(items)) - 1, nil
}
