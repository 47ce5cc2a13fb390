package mmapqueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/segment"
)

// A Limit bounds a Read. A zero Items or Bytes is no bound.
type Limit struct {
	Items int
	// Bytes bounds the payloads together, except that the first item always comes.
	Bytes int
	// Linger is how long to wait, after the first item, for the batch to fill.
	Linger time.Duration
}

// Peek returns the first item, or [ErrEmpty]. A damaged item gives a [segment.CorruptError],
// and Remove with its Last steps over the damage.
func (q *Queue) Peek() (Item, error) {
	for {
		head, next := q.log.Bounds()
		if head == next {
			if errors.Is(q.log.Refusal(), segment.ErrClosed) {
				return Item{}, segment.ErrClosed
			}
			return Item{}, ErrEmpty
		}
		data, err := q.log.Get(head)
		if err == nil {
			return Item{Seq: head, Data: data}, nil
		}
		if !errors.Is(err, segment.ErrNotFound) { // Or else it was removed meanwhile.
			return Item{}, err
		}
	}
}

// PeekWait is Peek that waits for an item.
func (q *Queue) PeekWait(ctx context.Context) (Item, error) {
	for {
		item, err := q.Peek()
		if !errors.Is(err, ErrEmpty) {
			return item, err
		}
		head, _ := q.log.Bounds()
		if err := q.log.Wait(ctx, head); err != nil && !errors.Is(err, segment.ErrNotFound) {
			return Item{}, err
		}
	}
}

// Read returns consecutive items, from the given number or from the head, whichever is later.
// It waits for the first, and removes nothing. It ends a batch before a damaged item, so an error
// always concerns the first item that it would have returned.
func (q *Queue) Read(ctx context.Context, from uint64, limit Limit) ([]Item, error) {
	if limit.Items < 0 || limit.Bytes < 0 || limit.Linger < 0 {
		return nil, fmt.Errorf("limit %+v: a field is negative", limit)
	}
	b := batch{limit: limit}
	for len(b.items) == 0 {
		head, _ := q.log.Bounds()
		if err := q.gather(ctx, &b, max(from, head)); err != nil && !errors.Is(err, segment.ErrNotFound) {
			if len(b.items) == 0 {
				return nil, err
			}
			return b.items, nil
		}
	}
	if limit.Linger > 0 && !b.full {
		ctx, cancel := context.WithTimeout(ctx, limit.Linger)
		defer cancel()
		for !b.full && ctx.Err() == nil && q.gather(ctx, &b, b.items[len(b.items)-1].Seq+1) == nil {
		}
	}
	return b.items, nil
}

// gather waits for the item from, and adds it and those behind it to b.
func (q *Queue) gather(ctx context.Context, b *batch, from uint64) error {
	if err := q.log.Wait(ctx, from); err != nil {
		return err
	}
	return q.log.Scan(from, b.add)
}

// A batch collects copies of items, many to an allocation.
type batch struct {
	limit Limit
	items []Item
	bytes int
	room  []byte
	full  bool
}

func (b *batch) add(item Item, _ engine.Pos) bool {
	const maxChunk = 64 << 10
	n := len(item.Data)
	if b.full = b.limit.Bytes > 0 && len(b.items) > 0 && n > b.limit.Bytes-b.bytes; b.full {
		return false
	}
	if b.room == nil || n > len(b.room) {
		b.room = make([]byte, max(n, min(b.bytes, maxChunk)))
	}
	copy(b.room, item.Data)
	b.items = append(b.items, Item{Seq: item.Seq, Data: b.room[:n:n]})
	b.room = b.room[n:]
	b.bytes += n
	b.full = len(b.items) == b.limit.Items || b.limit.Bytes > 0 && b.bytes >= b.limit.Bytes
	return !b.full
}
