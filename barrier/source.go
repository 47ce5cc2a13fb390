package barrier

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// FromChannel returns a source that receives from c, and sets each item's Channel.
// Closing c stands for an End.
func FromChannel(c <-chan Item) Source { return &channelSource{c: c} }

type channelSource struct {
	c      <-chan Item
	item   Item // what wait received
	waited bool
}

func (s *channelSource) poll(it *Item, _ int) (ok bool, err error) {
	if s.waited {
		*it, s.item, s.waited = s.item, Item{}, false
		return true, nil
	}
	select {
	case *it, ok = <-s.c:
		if !ok {
			return false, io.EOF
		}
	default:
	}
	return ok, nil
}

func (s *channelSource) wait(ctx context.Context) error {
	select {
	case s.item, s.waited = <-s.c:
	case <-ctx.Done():
	}
	return nil
}

// FromLog returns a source that reads the records that [Encode] made from a log, and waits for more
// until an End. It starts at the record from, such as one of [Checkpoint.Resume], or for 0 at the
// first. A record that is truncated before it is read is [segment.ErrNotFound].
func FromLog(log *segment.Log, from uint64) Source {
	if from == 0 {
		from, _ = log.Bounds()
	}
	return &storeSource{store: logStore{log}, next: from}
}

// A Queue is a [mmapqueue.Queue] or one of its consumers.
type Queue interface {
	Read(ctx context.Context, from uint64, limit mmapqueue.Limit) ([]mmapqueue.Item, error)
}

// FromQueue is [FromLog] for a queue. It removes nothing: once a checkpoint is saved, remove the
// items before its Resume.
func FromQueue(q Queue, from uint64) Source { return &storeSource{store: queueStore{q}, next: from} }

// A store is a log or a queue.
type store interface {
	// read returns copies of the records that are there now, up to a limit. It may reuse spent.
	read(from uint64, limit mmapqueue.Limit, spent []segment.Record) ([]segment.Record, error)
	Wait(ctx context.Context, seq uint64) error
}

type storeSource struct {
	store store
	next  uint64
	batch []segment.Record
	taken int
}

func (s *storeSource) poll(it *Item, readAhead int) (ok bool, err error) {
	if s.taken == len(s.batch) {
		clear(s.batch)
		s.taken = 0
		s.batch, err = s.store.read(s.next, mmapqueue.Limit{Items: readAhead / 128, Bytes: readAhead}, s.batch[:0])
		if len(s.batch) == 0 {
			return false, err
		}
	}
	r := &s.batch[s.taken]
	if s.next != 0 && r.Seq != s.next {
		return false, fmt.Errorf("items %d to %d: %w: they were removed before they were read", s.next, r.Seq-1, segment.ErrNotFound)
	}
	if err := decode(r, it); err != nil {
		return false, err
	}
	s.taken, s.next = s.taken+1, r.Seq+1
	return true, nil
}

func (s *storeSource) wait(ctx context.Context) error { return s.store.Wait(ctx, s.next) }

type logStore struct{ *segment.Log }

func (l logStore) read(from uint64, limit mmapqueue.Limit, batch []segment.Record) ([]segment.Record, error) {
	var room []byte
	total := 0
	err := l.View(from, func(r segment.Record) bool {
		n := len(r.Data)
		if n > len(room) {
			room = make([]byte, max(n, min(total, limit.Bytes-total))) // It doubles, as most reads are short.
		}
		copy(room, r.Data)
		batch = append(batch, segment.Record{Seq: r.Seq, Data: room[:n:n]})
		room, total = room[n:], total+n
		return len(batch) < limit.Items && total < limit.Bytes
	})
	return batch, err
}

type queueStore struct{ Queue }

// expired makes a queue's Read return what is there without waiting.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (q queueStore) read(from uint64, limit mmapqueue.Limit, _ []segment.Record) ([]segment.Record, error) {
	batch, err := q.Read(expired, from, limit)
	if errors.Is(err, context.Canceled) {
		return nil, nil
	}
	return batch, err
}

func (q queueStore) Wait(ctx context.Context, seq uint64) error {
	_, err := q.Read(ctx, seq, mmapqueue.Limit{Items: 1})
	return err
}
