package mmapqueue

import (
	"context"
	"errors"
	"fmt"
	"iter"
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

func (l Limit) check() error {
	if l.Items < 0 || l.Bytes < 0 || l.Linger < 0 {
		return fmt.Errorf("limit %+v: a field is negative", l)
	}
	return nil
}

// Read returns consecutive items, from the given number or from the first, whichever is later.
// It removes nothing, and heeds ctx only while it waits for one. It ends a batch before a
// damaged item, so an error always concerns the first item that it would have returned.
func (c *Consumer) Read(ctx context.Context, from uint64, limit Limit) ([]Item, error) {
	if err := limit.check(); err != nil {
		return nil, err
	}
	b := batch{limit: limit}
	for {
		cursor, err := c.cursor()
		if err != nil {
			return nil, err
		}
		seq, end, err := cursor.Wait(ctx, from)
		if err != nil {
			return nil, err
		}
		b.end = end
		switch err := c.queue.log.ScanTo(seq, end, b.add); {
		case len(b.items) > 0:
			if err == nil && limit.Linger > 0 && !b.full {
				b.linger(ctx, c.queue.log)
			}
			return b.items, nil
		case err == nil: // A repair has left nothing but gaps up to the end.
			gap, _ := c.queue.log.ExtentOf(seq)
			from = max(from, gap.Next)
		case !errors.Is(err, segment.ErrNotFound): // Or else it was removed meanwhile.
			return nil, err
		}
	}
}

// Items yields copies of the items from the given number or from the first, whichever is later, to
// where the queue ended when the loop began. It removes nothing. After an error for damage it goes
// on behind the damage.
func (c *Consumer) Items(from uint64) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		err := c.walk(from, func(item Item) bool {
			return yield(Item{Seq: item.Seq, Data: append([]byte{}, item.Data...)}, nil)
		}, func(damage error) bool { return yield(Item{}, damage) })
		if err != nil {
			yield(Item{}, err)
		}
	}
}

// View is Items without the copies, until fn returns false or an item is damaged. An item's Data
// is mapped memory: it must not be changed, nor used after fn returns.
func (c *Consumer) View(from uint64, fn func(Item) bool) (damage error) {
	if err := c.walk(from, fn, func(err error) bool { damage = err; return false }); err != nil {
		return err
	}
	return damage
}

// walk shows the items to visit and the damage to met, until either says to stop. It passes over
// items that are removed under it.
func (c *Consumer) walk(from uint64, visit func(Item) bool, met func(damage error) bool) error {
	cursor, err := c.look()
	if err != nil {
		return err
	}
	first, end, err := cursor.Bounds()
	for from = max(from, first); from < end && err == nil; from = max(from, first) {
		err = c.queue.log.ScanTo(from, end, func(item Item, _ engine.Pos) bool {
			from = item.Seq + 1
			return visit(item)
		})
		if damage, ok := errors.AsType[*segment.CorruptError](err); ok && damage.Last >= from {
			if from = damage.Last + 1; !met(err) {
				return nil
			}
		} else if !errors.Is(err, segment.ErrNotFound) {
			return err
		}
		first, _, err = cursor.Bounds()
	}
	return err
}

// A batch collects copies of items, many to an allocation.
type batch struct {
	limit Limit
	end   uint64 // the items before it are known to be there
	items []Item
	bytes int
	room  []byte
	full  bool
}

const (
	maxChunk  = 64 << 10
	maxShared = maxChunk / 16 // A larger item has an allocation of its own, which need not be cleared first.
)

func (b *batch) add(item Item, _ engine.Pos) bool {
	n := len(item.Data)
	if b.full = b.limit.Bytes > 0 && len(b.items) > 0 && n > b.limit.Bytes-b.bytes; b.full {
		return false
	}
	if b.items == nil {
		b.items = make([]Item, 0, b.expected(item.Seq, n))
	}
	var data []byte
	if n >= maxShared {
		data = make([]byte, n)
		copy(data, item.Data)
	} else {
		if b.room == nil || n > len(b.room) {
			mean := (b.bytes + n) / (len(b.items) + 1)
			b.room = make([]byte, max(n, min(min(mean, maxShared)*b.expected(item.Seq, mean), maxChunk)))
		}
		data, b.room = b.room[:n:n], b.room[n:]
		copy(data, item.Data)
	}
	b.items = append(b.items, Item{Seq: item.Seq, Data: data})
	b.bytes += n
	b.full = len(b.items) == b.limit.Items || b.limit.Bytes > 0 && b.bytes >= b.limit.Bytes
	return !b.full
}

// expected guesses how many items of the given size are yet to be added, from seq on.
func (b *batch) expected(seq uint64, size int) int {
	const most = 4096 // bounds what a wrong guess wastes
	count := int(min(max(b.end, seq)-seq, most))
	if count == 0 { // They come while it lingers.
		count = min(len(b.items), most)
	}
	if b.limit.Items > 0 {
		count = min(count, b.limit.Items-len(b.items))
	}
	if b.limit.Bytes > 0 {
		count = min(count, (b.limit.Bytes-b.bytes)/max(size, 1))
	}
	return max(count, 1)
}

// linger adds items until the batch is full, its time is up, or the next cannot be read.
func (b *batch) linger(ctx context.Context, log *engine.Log) {
	ctx, cancel := context.WithTimeout(ctx, b.limit.Linger)
	defer cancel()
	for !b.full && ctx.Err() == nil {
		next := b.items[len(b.items)-1].Seq + 1
		if log.Wait(ctx, next) != nil || log.Scan(next, b.add) != nil {
			return
		}
	}
}
