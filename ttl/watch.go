package ttl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/shale/shale/segment"
)

// A Watcher is the [Stream] of a Store. It shows a change once that is as durable as the store's
// sync mode makes it. It blocks no writer: one that is more than [Options.WatchBuffer] behind ends
// with [ErrLagged]. A Watcher is safe for concurrent use.
type Watcher struct {
	store *Store
	feed  *feed
	slot  int           // among the feed's watchers; under store.mu
	ended chan struct{} // closed when end is set

	mu   sync.Mutex // taken after store.mu
	next *notice    // nil once the watch has ended
	end  error      // set under both locks
}

// Watch reports each later change to the keys that begin with prefix. A touch is no change.
// To begin from a listing, use [Store.Observe]. The caller must close the Watcher.
func (s *Store) Watch(prefix string) *Watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.catchUp()
	w := s.watch(Query{Key: prefix, Prefix: true})
	if err != nil {
		w.finish(err)
	}
	return w
}

// watch starts a watch, and ends it if the store will never change again. It needs mu.
func (s *Store) watch(q Query) *Watcher {
	w := &Watcher{store: s, ended: make(chan struct{})}
	s.feeds.add(w, q)
	if err := s.journal.Log().Refusal(); errors.Is(err, segment.ErrFailed) {
		w.finish(err)
	}
	return w
}

// Next waits for an event. If ctx ends first the Watcher stays usable. Any other error is final.
func (w *Watcher) Next(ctx context.Context) (Event, error) {
	for {
		n, woken, err := w.take()
		if err != nil {
			return Event{}, err
		}
		switch {
		case n != nil:
			if err = w.store.await(n.ticket); err == nil {
				e := n.Event
				e.Value = bytes.Clone(e.Value)
				return e, nil
			}
		case w.store.follower != nil:
			err = w.poll(ctx, woken)
		default:
			err = w.wait(ctx, woken)
		}
		if err != nil {
			if !errors.Is(err, ctx.Err()) {
				w.abort(err)
			}
			return Event{}, err
		}
	}
}

// take returns the next notice, or else a channel that is closed when there is one.
func (w *Watcher) take() (n *notice, woken <-chan struct{}, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.end != nil {
		return nil, nil, w.end
	}
	if woken = w.feed.whenFilled(w.next); woken != nil {
		return nil, woken, nil
	}
	n, w.next = w.next, w.next.behind.Load()
	return n, nil, nil
}

// wait returns when woken is closed or the watch has ended.
func (w *Watcher) wait(ctx context.Context, woken <-chan struct{}) error {
	select {
	case <-woken:
	case <-w.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// poll is wait in a store that is ReadOnly, where nothing happens unless someone looks.
func (w *Watcher) poll(ctx context.Context, woken <-chan struct{}) error {
	s := w.store
	polling, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_ = w.wait(polling, woken) // Whatever came first, the polling is over.
		cancel()
	}()
	for failure := error(nil); ; failure = s.journal.Wait(polling) {
		s.mu.Lock()
		err := s.catchUp()
		news := w.end != nil || !w.feed.awaits(woken)
		s.mu.Unlock()
		if news {
			return nil
		}
		if err := cmp.Or(err, failure, ctx.Err()); err != nil {
			return err
		}
	}
}

// Close ends the watch, and wakes a waiting Next with segment.ErrClosed.
func (w *Watcher) Close() error {
	w.abort(segment.ErrClosed)
	return nil
}

func (w *Watcher) abort(err error) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	w.finish(err)
}

// finish makes err the answer to Next, and lets go of the events that were not taken. It needs store.mu.
func (w *Watcher) finish(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.end == nil {
		w.store.feeds.remove(w)
		close(w.ended)
	}
	if errors.Is(err, ErrLagged) {
		w.store.stats.Lagged++
	}
	w.next, w.end = nil, err
}

// offset returns how much of its feed a live watcher has taken.
func (w *Watcher) offset() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.next.offset
}
