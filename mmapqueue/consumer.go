package mmapqueue

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync/atomic"

	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

// A Consumer is a durable place in a queue. Each consumer sees every item, and an item's space
// comes back once all have removed it. It is safe for concurrent use, and ends with its [Queue].
type Consumer struct {
	queue *Queue
	name  string
	owned atomic.Pointer[roster.Cursor]
}

// Name returns the consumer's name, which is "" for the unnamed one.
func (c *Consumer) Name() string { return c.name }

// cursor returns the cursor to read at, and takes it over if this Queue may.
func (c *Consumer) cursor() (*roster.Cursor, error) {
	if owned := c.owned.Load(); owned != nil {
		return owned, nil
	}
	if c.queue.role == roster.Observer {
		return c.look()
	}
	owned, err := c.own()
	if errors.Is(err, segment.ErrFailed) { // The items can still be read.
		return c.look()
	}
	return owned, err
}

// mine returns the cursor to move. A consumer that was deleted is not made again.
func (c *Consumer) mine() (*roster.Cursor, error) {
	if owned := c.owned.Load(); owned != nil {
		return owned, nil
	}
	return c.own()
}

func (c *Consumer) own() (*roster.Cursor, error) {
	if err := c.queue.writable(); err != nil {
		return nil, err
	}
	owned, err := c.queue.roster.Own(c.name)
	if err != nil {
		return nil, fmt.Errorf("queue %q: %s: %w", c.queue.Path(), c.describe(), err)
	}
	c.owned.Store(owned)
	return owned, nil
}

func (c *Consumer) describe() string {
	if c.name == "" {
		return "the unnamed consumer"
	}
	return fmt.Sprintf("consumer %q", c.name)
}

// look returns a cursor at the place where the consumer now stands, without taking it over.
func (c *Consumer) look() (*roster.Cursor, error) {
	if owned := c.owned.Load(); owned != nil {
		return owned, nil
	}
	next, found, err := c.queue.roster.Find(c.name)
	if err == nil && !found && c.name != "" {
		err = fmt.Errorf("%s: %w", c.describe(), segment.ErrNotFound)
	}
	return c.queue.roster.CursorAt(next), err
}

// Peek returns the first item, or [ErrEmpty]. A damaged item gives a [segment.CorruptError],
// and Remove with its Last steps over the damage.
func (c *Consumer) Peek() (Item, error) {
	cursor, err := c.cursor()
	if err != nil {
		return Item{}, err
	}
	item, err := cursor.Peek()
	if err == nil && item.Seq == 0 {
		err = ErrEmpty
	}
	return item, err
}

// PeekWait is Peek that waits for an item.
func (c *Consumer) PeekWait(ctx context.Context) (Item, error) {
	if item, err := c.Peek(); !errors.Is(err, ErrEmpty) {
		return item, err
	}
	items, err := c.Read(ctx, 0, Limit{Items: 1})
	if err != nil {
		return Item{}, err
	}
	return items[0], nil
}

// Remove removes seq and all items before it. It returns nil if they are gone already, and
// [segment.ErrNotFound] if seq was never added. A removal survives the process's death at once,
// and a power cut after a second or a Sync; until then the items may be delivered again.
func (c *Consumer) Remove(seq uint64) error {
	// Moving the log's front costs more than a removal, so it waits for so many items, or for the tick.
	const releaseEvery = 256
	q := c.queue
	cursor, err := c.mine()
	if err != nil {
		return err
	}
	before, err := cursor.Pass(seq)
	if err == nil && seq >= before &&
		((seq+1)/releaseEvery != before/releaseEvery || !q.keeper.changed.Load() || q.waiters.Load() > 0) {
		q.passed()
	}
	return err
}

// Seek durably makes seq the consumer's first item. It can go back only as far as the slowest
// consumer, and forward to the number of the next item; past either it gives [segment.ErrNotFound].
func (c *Consumer) Seek(seq uint64) error {
	cursor, err := c.mine()
	if err == nil {
		err = c.queue.roster.Seek(cursor, seq)
	}
	if err == nil {
		c.queue.passed()
	}
	return err
}

// Len returns the number of items that the consumer has yet to remove.
func (c *Consumer) Len() int {
	cursor, _ := c.look() // With an error, it is the last place that was known.
	first, next, err := cursor.Bounds()
	if errors.Is(err, segment.ErrNotFound) {
		return 0
	}
	return int(min(next-first, math.MaxInt))
}

// Peek is the unnamed consumer's [Consumer.Peek].
func (q *Queue) Peek() (Item, error) { return q.unnamed.Peek() }

// PeekWait is the unnamed consumer's [Consumer.PeekWait].
func (q *Queue) PeekWait(ctx context.Context) (Item, error) { return q.unnamed.PeekWait(ctx) }

// Read is the unnamed consumer's [Consumer.Read].
func (q *Queue) Read(ctx context.Context, from uint64, limit Limit) ([]Item, error) {
	return q.unnamed.Read(ctx, from, limit)
}

// Items is the unnamed consumer's [Consumer.Items].
func (q *Queue) Items(from uint64) iter.Seq2[Item, error] { return q.unnamed.Items(from) }

// View is the unnamed consumer's [Consumer.View].
func (q *Queue) View(from uint64, fn func(Item) bool) error { return q.unnamed.View(from, fn) }

// Remove is the unnamed consumer's [Consumer.Remove].
func (q *Queue) Remove(seq uint64) error { return q.unnamed.Remove(seq) }

// Process is the unnamed consumer's [Consumer.Process].
func (q *Queue) Process(ctx context.Context, handle Handler, opts ProcessOptions) error {
	return q.unnamed.Process(ctx, handle, opts)
}

// Len is the unnamed consumer's [Consumer.Len]. Until that has begun, it counts all the items.
func (q *Queue) Len() int { return q.unnamed.Len() }
