// Package mmapqueue is a durable first-in, first-out queue on memory-mapped segment files.
//
// Reading removes nothing: look at an item, handle it, then remove it, or let [Queue.Process] do all
// three. Each item is so delivered at least once, whenever the program or the machine stops.
//
// A queue can have limits, several consumers that each see every item, and consumers in other
// processes. A [Group] keeps queues for each of many remote nodes. docs/queue.md is the manual.
package mmapqueue

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

var (
	// ErrFull refuses an add that a limit has no room for now. One that could never fit gets
	// [segment.ErrTooLarge].
	ErrFull = errors.New("queue is full")
	// ErrEmpty is Peek's answer when there is no item.
	ErrEmpty = errors.New("queue is empty")
)

// An Item is a payload and its number. A number that was ever durable is never used again.
type Item = segment.Record

// A Queue is a sequence of items in a folder. It is safe for concurrent use.
//
// Its own methods for reading and removing are those of the unnamed [Consumer], which begins with
// the first Peek, PeekWait, Read, Remove or Process. Until then it holds no item back.
type Queue struct {
	opts    Options
	role    roster.Role
	id      ID
	roster  *roster.Roster
	log     *engine.Log
	unnamed Consumer

	head     atomic.Uint64 // the log's front, as of the last release
	reserved atomic.Uint64 // the log's end once the adds under way are done; kept only for MaxItems
	waiters  atomic.Int32  // in AddWait

	life context.Context // ends with Close
	kill context.CancelFunc

	// The locks are taken in the order in which they stand, and neither by a usual add or removal.
	workMu patientMutex // held by a tick, SetAside and Close
	mu     sync.Mutex   // all that follows
	ledger ledger
	room   chan struct{} // closed when the head moves; nil while nobody waits
	keeper keeper
}

// A patientMutex may be held through a sleep. To wait for a sync.Mutex would stop the clock of testing/synctest.
type patientMutex chan struct{}

func (m patientMutex) Lock()   { m <- struct{}{} }
func (m patientMutex) Unlock() { <-m }

// Open opens the queue in dir, and creates both if need be. With ConsumeOnly or ReadOnly it
// creates nothing, and a missing queue is [io/fs.ErrNotExist].
func Open(dir string, opts Options) (*Queue, error) {
	storage, err := opts.resolve()
	if err != nil {
		return nil, fmt.Errorf("open queue %q: %w", dir, err)
	}
	r, err := roster.Open(dir, storage, opts.role(), opts.MaxDiskBytes)
	if err != nil {
		return nil, err
	}
	q := &Queue{opts: opts, role: opts.role(), roster: r, log: r.Log(), workMu: make(patientMutex, 1)}
	defer q.log.AwaitLogger()
	q.unnamed.queue = q
	q.life, q.kill = context.WithCancel(context.Background())
	if err := q.start(); err != nil {
		return nil, fmt.Errorf("open queue %q: %w", dir, errors.Join(err, q.Close()))
	}
	return q, nil
}

func (q *Queue) start() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.role == roster.Producer {
		if err := q.ledger.open(q.roster); err != nil {
			return err
		}
		q.reserved.Store(q.end())
		if err := q.tidy(); err != nil {
			return err
		}
	}
	if q.role != roster.Observer {
		q.tickWithin(q.period())
	}
	return nil
}

// end returns the number of the next item to be added.
func (q *Queue) end() uint64 { return q.log.Stats().Tail.Next }

// Consumer opens the named consumer, and creates it at the oldest item if need be. This Queue owns
// it until Close: meanwhile any other gets [segment.ErrLocked]. A name is any text of up to 64
// bytes, and "" is the unnamed consumer. A ReadOnly queue only looks at one that exists.
func (q *Queue) Consumer(name string) (*Consumer, error) {
	c := &q.unnamed
	if name != "" {
		c = &Consumer{queue: q, name: name}
	}
	find := c.own
	if q.role == roster.Observer {
		find = c.look
	}
	if _, err := find(); err != nil {
		return nil, err
	}
	return c, nil
}

// DeleteConsumer durably forgets a consumer, and with it the items that it alone still needed,
// unless it was the last. Calls on its [Consumer] then give [segment.ErrNotFound].
func (q *Queue) DeleteConsumer(name string) error {
	err := q.writable()
	if err == nil {
		err = q.roster.Delete(name)
	}
	if err != nil {
		return fmt.Errorf("delete consumer %q: %w", name, err)
	}
	if name == "" {
		q.unnamed.owned.Store(nil)
	}
	q.passed()
	return nil
}

// writable returns why this Queue may change no cursor, or nil.
func (q *Queue) writable() error {
	switch {
	case q.IsClosed():
		return segment.ErrClosed
	case q.role == roster.Observer:
		return segment.ErrReadOnly
	}
	return nil
}

// Durable returns the number before which all items survive a power cut.
func (q *Queue) Durable() (next uint64) {
	q.log.Bounds() // A follower catches up.
	return q.log.Stats().Durable
}

// WaitDurable returns once seq and all items before it survive a power cut. In the producer it
// starts a sync if none is under way. If ctx ends first, the items stay, and the sync goes on.
func (q *Queue) WaitDurable(ctx context.Context, seq uint64) error {
	return q.log.WaitDurable(ctx, seq)
}

// Sync makes all earlier adds and removals through this Queue survive a power cut.
func (q *Queue) Sync() error {
	err := q.writable()
	if err == nil && q.role == roster.Producer {
		err = q.log.Sync()
	}
	if err != nil {
		return err
	}
	return q.flushNotes()
}

func (q *Queue) flushNotes() error {
	if err := q.roster.Flush(); err != nil || q.ledger.note == nil {
		return err
	}
	return q.ledger.note.Flush()
}

// SetAside moves all items to the queue prefix_name beside this one, which replaces an earlier one
// of that name, and returns its folder. The items keep their numbers, and this queue goes on empty
// behind them, with its consumers. After a crash either nothing has moved, or Open finishes the move.
func (q *Queue) SetAside(prefix string) (dir string, err error) {
	q.workMu.Lock()
	defer q.workMu.Unlock()
	if err = q.log.Refusal(); err == nil {
		dir, err = q.roster.SetAside(prefix)
	}
	if err != nil {
		return "", fmt.Errorf("set aside as %q: %w", prefix, err)
	}
	q.passed()
	return dir, nil
}

// Path returns the queue's folder, as an absolute path.
func (q *Queue) Path() string { return q.log.Dir }

// Name returns the last part of Path.
func (q *Queue) Name() string { return filepath.Base(q.Path()) }

// ID returns the queue's place in its [Group], or the zero ID outside one.
func (q *Queue) ID() ID { return q.id }

// StoreID tells this queue from any other that was or will be made at its path. A backup of it, and
// what was set aside from it, have the same StoreID, as they have the same item numbers.
func (q *Queue) StoreID() string {
	id := q.log.ID.Store
	return hex.EncodeToString(id[:])
}

// IsClosed reports whether Close was called.
func (q *Queue) IsClosed() bool { return q.life.Err() != nil }

// HasPermission reports whether the process may now read and write the queue's files.
func (q *Queue) HasPermission() bool { return q.log.Permitted() }

// UsableSpace returns the bytes that the process may still use on the queue's disk.
func (q *Queue) UsableSpace() (int64, error) { return q.log.Free() }

// Close syncs the queue and frees all that it holds. Waiting calls end with [segment.ErrClosed].
func (q *Queue) Close() error {
	q.workMu.Lock()
	defer q.workMu.Unlock()
	if q.IsClosed() {
		return nil
	}
	q.kill()
	q.keeper.unwatch()
	q.mu.Lock()
	q.keeper.stop()
	err := q.ledger.close(q.end())
	q.announceRoom()
	q.mu.Unlock()
	return cmp.Or(q.roster.Close(), err)
}
