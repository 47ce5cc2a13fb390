package etcd

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// A stream that holds more than maxBacklog bytes ends with ttl.ErrLagged. etcd's client would hold
// events without bound. Each counts as its key, its value and eventOverhead.
const (
	maxBacklog    = 16 << 20
	eventOverhead = 64
)

// Observe is [Backend.Read], with a stream of every later change. The stream goes on across a lost
// connection or a restart. It ends with [ttl.ErrLagged] if what it missed meanwhile was compacted, or if
// its reader falls 16 MiB behind, and with another error if its member of the cluster loses its leader.
// An expiry is reported as [ttl.Deleted].
func (b *Backend) Observe(ctx context.Context, q ttl.Query) (ttl.Snapshot, ttl.Stream, error) {
	if err := cmp.Or(b.closed(), q.Validate()); err != nil {
		return ttl.Snapshot{}, nil, err
	}
	// Without a leader, a member that is cut off would keep the watch open, and silent.
	life, cancel := context.WithCancel(clientv3.WithRequireLeader(b.client.Ctx()))
	detach := context.AfterFunc(ctx, cancel)

	// The watch comes first. One that starts in the past is served by a loop that runs every 100 ms.
	responses := b.client.Watch(life, b.opts.Prefix+q.Key, append(scope(q), clientv3.WithCreatedNotify())...)
	var snapshot ttl.Snapshot
	_, err := b.receive(responses)
	if err == nil {
		snapshot, err = b.Read(ctx, q)
	}
	if !detach() {
		err = ctx.Err()
	}
	if err != nil {
		cancel()
		return ttl.Snapshot{}, nil, err
	}
	s := &stream{cancel: cancel, changed: make(chan struct{})}
	s.pumping.Go(func() {
		defer cancel()
		s.end(b.pump(responses, snapshot.Revision, s))
	})
	return snapshot, s, nil
}

var errWatchEnded = errors.New("the watch has ended")

func (b *Backend) receive(responses clientv3.WatchChan) ([]*clientv3.Event, error) {
	resp, ok := <-responses
	if !ok {
		return nil, b.translate(errWatchEnded)
	}
	if err := resp.Err(); err != nil {
		return nil, b.translate(err)
	}
	return resp.Events, nil
}

// pump passes s the events that come after a revision, and returns why there are no more.
func (b *Backend) pump(responses clientv3.WatchChan, after uint64, s *stream) error {
	var batch []ttl.Event
	for {
		events, err := b.receive(responses)
		if err != nil {
			return err
		}
		batch = batch[:0]
		for _, e := range events {
			if uint64(e.Kv.ModRevision) > after {
				batch = append(batch, b.event(e))
			}
		}
		if err := s.add(batch); err != nil {
			return err
		}
		clear(batch)
	}
}

func (b *Backend) event(e *clientv3.Event) ttl.Event {
	event := ttl.Event{Op: ttl.Deleted, Key: string(e.Kv.Key[len(b.opts.Prefix):]), Revision: uint64(e.Kv.ModRevision)}
	if e.Type == mvccpb.PUT {
		event.Op, event.Value, event.Created = ttl.Changed, e.Kv.Value, uint64(e.Kv.CreateRevision)
		if event.Created == event.Revision {
			event.Op = ttl.Created
		}
	}
	return event
}

// A stream holds the events that its reader has yet to take.
type stream struct {
	cancel  context.CancelFunc
	pumping sync.WaitGroup

	mu      sync.Mutex
	events  []ttl.Event
	backlog int           // their size
	err     error         // what follows them
	changed chan struct{} // closed and replaced at each change
}

func size(e ttl.Event) int { return len(e.Key) + len(e.Value) + eventOverhead }

func (s *stream) add(events []ttl.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog > maxBacklog {
		return ttl.ErrLagged
	}
	if s.err != nil {
		return s.err
	}
	for _, e := range events {
		s.backlog += size(e)
	}
	s.events = append(s.events, events...)
	s.wake()
	return nil
}

func (s *stream) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
		s.wake()
	}
}

func (s *stream) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *stream) Next(ctx context.Context) (ttl.Event, error) {
	for {
		s.mu.Lock()
		if len(s.events) > 0 {
			e := s.events[0]
			s.events[0], s.events = ttl.Event{}, s.events[1:]
			s.backlog -= size(e)
			s.mu.Unlock()
			return e, nil
		}
		err, changed := s.err, s.changed
		s.mu.Unlock()
		if err != nil {
			return ttl.Event{}, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ttl.Event{}, ctx.Err()
		}
	}
}

func (s *stream) Close() error {
	s.mu.Lock()
	s.events, s.err = nil, segment.ErrClosed
	s.wake()
	s.mu.Unlock()
	s.cancel()
	s.pumping.Wait()
	return nil
}
