package mmapqueue

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

// Add adds an item of up to 1 GiB, and returns its number when the sync mode allows.
func (q *Queue) Add(data []byte) (seq uint64, err error) {
	if q.reserve(1) {
		if seq, err = q.log.Append(data); q.settle(1, err) || !lacksRoom(err) {
			return seq, err
		}
	}
	return q.AddBatch([][]byte{data})
}

// AddBatch adds items, all or none, also after a crash, and returns the number of the first.
func (q *Queue) AddBatch(items [][]byte) (first uint64, err error) {
	first, err = q.write(items, engine.WriteOptions{})
	return first, q.countRefusal(len(items), err)
}

// AddAsync is AddBatch that does not wait for its sync, and returns the number of the last item.
// [Queue.WaitDurable] waits for it later. With SyncAlways the items can be read once they are durable.
func (q *Queue) AddAsync(items ...[]byte) (last uint64, err error) {
	return q.addAsync(items, engine.WriteOptions{Async: true})
}

func (q *Queue) addAsync(items [][]byte, opts engine.WriteOptions) (last uint64, err error) {
	first, err := q.write(items, opts)
	if err != nil {
		return 0, q.countRefusal(len(items), err)
	}
	q.log.StartSync()
	return first + uint64(len(items)) - 1, nil
}

// AddWait is AddBatch that waits for room instead of returning [ErrFull], and returns the number of
// the last item. If ctx ends first, nothing was added. Waiting calls go on in no particular order.
func (q *Queue) AddWait(ctx context.Context, items ...[]byte) (last uint64, err error) {
	first, err := q.write(items, engine.WriteOptions{})
	if errors.Is(err, ErrFull) {
		first, err = q.writeWhenRoom(ctx, items)
	}
	if err != nil {
		return 0, err
	}
	return first + uint64(len(items)) - 1, nil
}

func (q *Queue) writeWhenRoom(ctx context.Context, items [][]byte) (first uint64, err error) {
	const shortest, longest = 200 * time.Microsecond, 20 * time.Millisecond
	q.waiters.Add(1)
	defer q.waiters.Add(-1)
	for pause := shortest; ; pause = min(2*pause, longest) {
		q.mu.Lock()
		if q.room == nil {
			q.room = make(chan struct{})
		}
		room := q.room
		q.mu.Unlock()
		if first, err = q.write(items, engine.WriteOptions{}); !errors.Is(err, ErrFull) {
			return first, err
		}
		select {
		case <-room:
		case <-time.After(pause): // A consumer in another process tells nobody.
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// announceRoom needs mu.
func (q *Queue) announceRoom() {
	if q.room != nil {
		close(q.room)
		q.room = nil
	}
}

func (q *Queue) write(items [][]byte, opts engine.WriteOptions) (first uint64, err error) {
	for count := uint64(len(items)); ; {
		head := q.head.Load()
		if err = ErrFull; q.reserve(count) {
			if first, _, err = q.log.Write(items, opts); q.settle(count, err) || !lacksRoom(err) {
				return first, err
			}
		}
		if err = q.makeRoom(items, head, err); err != nil {
			return 0, err
		}
	}
}

// reserve takes room under MaxItems, as far as it is known. A call of settle must follow a success.
func (q *Queue) reserve(count uint64) bool {
	for q.opts.MaxItems > 0 && count > 0 {
		head, end := q.head.Load(), q.reserved.Load()
		if end+count-head > uint64(q.opts.MaxItems) {
			return false
		}
		if q.reserved.CompareAndSwap(end, end+count) {
			break
		}
	}
	return true
}

// settle accounts for a write, and reports whether it succeeded.
func (q *Queue) settle(count uint64, err error) bool {
	if err != nil {
		q.reserved.Add(-count)
	} else if !q.keeper.adding.Load() {
		q.beginSpan()
	}
	return err == nil
}

func lacksRoom(err error) bool {
	return errors.Is(err, engine.ErrQuota) || errors.Is(err, segment.ErrNoSpace)
}

// makeRoom returns nil if a write that was refused for cause, at the given head, is worth another try.
func (q *Queue) makeRoom(items [][]byte, head uint64, cause error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.IsClosed() {
		return segment.ErrClosed
	}
	if err := errors.Join(q.log.Refusal(), q.couldFit(items)); err != nil {
		return err
	}
	if err := q.release(); err != nil || q.head.Load() != head {
		return err
	}
	switch {
	case errors.Is(cause, segment.ErrNoSpace):
		return cause
	case !q.opts.DropOldest:
		return ErrFull
	case errors.Is(cause, engine.ErrQuota):
		return q.dropFile(head)
	}
	wanted, limit := q.reserved.Load()+uint64(len(items)), uint64(q.opts.MaxItems)
	next := min(max(wanted, limit)-limit, q.end())
	if next <= head {
		runtime.Gosched() // The room is taken by adds that have yet to write.
	}
	return q.dropBefore(next)
}

func (q *Queue) couldFit(items [][]byte) error {
	if limit := q.opts.MaxItems; limit > 0 && int64(len(items)) > limit {
		return fmt.Errorf("a batch of %d items is %w for MaxItems %d", len(items), segment.ErrTooLarge, limit)
	}
	size := int64(format.Start)
	for _, data := range items {
		size += int64(format.RecordSize(min(len(data), engine.MaxBytes)))
	}
	if limit := q.opts.MaxDiskBytes; limit > 0 && size > (limit-q.roster.Overhead())&^(4<<10-1) {
		return fmt.Errorf("a write of %d bytes is %w for MaxDiskBytes %d", size, segment.ErrTooLarge, limit)
	}
	return nil
}

// dropFile drops the items in the head's file. It needs mu.
func (q *Queue) dropFile(head uint64) error {
	file, err := q.log.ExtentOf(head)
	if damage, ok := errors.AsType[*segment.CorruptError](err); ok {
		file.Next, err = damage.Last+1, nil
	}
	switch {
	case errors.Is(err, segment.ErrNotFound): // The items were set aside meanwhile.
		return nil
	case err != nil:
		return err
	case file.Next <= head:
		return ErrFull
	}
	return q.dropBefore(file.Next)
}

// dropBefore drops the items from the head, which was just released, to before next. It needs mu.
func (q *Queue) dropBefore(next uint64) error {
	head := q.head.Load()
	if next <= head {
		return nil
	}
	// The count and the new head are stored in one piece, so that no crash can part them.
	q.ledger.Dropped += next - head
	q.ledger.Floor = next
	if err := q.saveLedger(); err != nil {
		return err
	}
	if err := q.roster.Drop(next); err != nil {
		return err
	}
	q.head.Store(next)
	q.announceRoom()
	return nil
}

// release moves the log's front up to the slowest consumer. It needs mu.
func (q *Queue) release() error {
	head, err := q.roster.Release()
	if err == nil && q.head.Swap(head) != head {
		q.announceRoom()
	}
	return err
}

// countRefusal counts the items if err is ErrFull, and returns err.
func (q *Queue) countRefusal(items int, err error) error {
	if err != nil && errors.Is(err, ErrFull) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.ledger.Refused += uint64(items)
		_ = q.saveLedger() // The next write reports a failure.
	}
	return err
}
