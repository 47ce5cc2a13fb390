package ttl

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/shale/shale/segment"
)

// A Watcher is the [Stream] of a Store. It shows a change once that is as durable as the store's
// sync mode makes it. It blocks no writer: one that is more than [Options.WatchBuffer] behind gets
// the events that it holds, and then [ErrLagged]. A Watcher is safe for concurrent use.
type Watcher struct {
	store *Store
	query Query

	mu    sync.Mutex // taken after store.mu
	queue []notice
	held  int64
	end   error         // what Next returns once the queue is empty; set under both locks
	woken chan struct{} // nil while nobody waits
}

// A notice is an event on its way. Its value is shared by all the watchers that hold it.
type notice struct {
	Event
	ticket uint64
}

// size includes the notice itself, twice over for the room that a growing queue leaves.
func (n *notice) size() int64 { return int64(len(n.Key)+len(n.Value)) + 144 }

// Watch reports each later change to the keys that begin with prefix. A touch is no change.
// To begin from a listing, use [Store.Observe]. The caller must close the Watcher.
func (s *Store) Watch(prefix string) *Watcher {
	w := &Watcher{store: s, query: Query{Key: prefix, Prefix: true}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.end = s.catchUp(); w.end == nil {
		s.enlist(w)
	}
	return w
}

// enlist starts a watch, or ends it if the store will never change again.
func (s *Store) enlist(w *Watcher) {
	if err := s.journal.Log().Refusal(); errors.Is(err, segment.ErrFailed) {
		w.end = err
	} else {
		s.watchers.add(w)
	}
}

// Next waits for an event. If ctx ends first the Watcher stays usable. Any other error is final.
func (w *Watcher) Next(ctx context.Context) (Event, error) {
	for {
		n, woken, err := w.take()
		if err != nil {
			return Event{}, err
		}
		if woken != nil {
			err = w.wait(ctx, woken)
		} else if err = w.store.await(n.ticket); err == nil {
			n.Value = bytes.Clone(n.Value)
			return n.Event, nil
		}
		if err != nil {
			if !errors.Is(err, ctx.Err()) {
				w.abort(err)
			}
			return Event{}, err
		}
	}
}

// take returns the first notice, or else a channel that is closed when there is news.
func (w *Watcher) take() (n notice, woken <-chan struct{}, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		if w.woken == nil && w.end == nil {
			w.woken = make(chan struct{})
		}
		return n, w.woken, w.end
	}
	n, w.queue[0] = w.queue[0], notice{}
	if w.queue = w.queue[1:]; len(w.queue) == 0 {
		w.queue = nil
	}
	w.held -= n.size()
	return n, nil, nil
}

func (w *Watcher) wait(ctx context.Context, woken <-chan struct{}) error {
	if f := w.store.follower; f != nil {
		return f.wait(ctx, woken)
	}
	select {
	case <-woken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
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
	w.finish(err, true)
}

// finish makes err the answer to Next, at once or after the events that are held. It needs store.mu.
func (w *Watcher) finish(err error, atOnce bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.end == nil {
		w.store.watchers.remove(w)
	}
	if w.end = err; atOnce {
		w.queue, w.held = nil, 0
	}
	w.wake()
}

// offer reports whether the watcher had room for n. One event always fits, however large.
func (w *Watcher) offer(n *notice) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) > 0 && w.held+n.size() > w.store.opts.WatchBuffer {
		return false
	}
	w.queue = append(w.queue, *n)
	w.held += n.size()
	w.wake()
	return true
}

func (w *Watcher) wake() {
	if w.woken != nil {
		close(w.woken)
		w.woken = nil
	}
}

// A watchList finds a key's watchers in one look-up for each length of prefix that is watched.
type watchList struct {
	byKey   map[string][]*Watcher
	lengths []watchedLength
	count   int
}

type watchedLength struct{ length, watchers int }

func (l *watchList) add(w *Watcher) {
	if l.byKey == nil {
		l.byKey = map[string][]*Watcher{}
	}
	l.byKey[w.query.Key] = append(l.byKey[w.query.Key], w)
	l.tally(w, +1)
}

func (l *watchList) remove(w *Watcher) {
	key := w.query.Key
	l.byKey[key] = slices.DeleteFunc(l.byKey[key], func(other *Watcher) bool { return other == w })
	if len(l.byKey[key]) == 0 {
		delete(l.byKey, key)
	}
	l.tally(w, -1)
}

func (l *watchList) tally(w *Watcher, delta int) {
	l.count += delta
	length := len(w.query.Key)
	i := slices.IndexFunc(l.lengths, func(n watchedLength) bool { return n.length == length })
	if i < 0 {
		l.lengths = append(l.lengths, watchedLength{length, delta})
	} else if l.lengths[i].watchers += delta; l.lengths[i].watchers == 0 {
		l.lengths = slices.Delete(l.lengths, i, i+1)
	}
}

func (l *watchList) each(fn func(*Watcher)) {
	for _, watchers := range l.byKey {
		for _, w := range slices.Clone(watchers) {
			fn(w)
		}
	}
}

// notify queues an event of the latest write. It copies the value, if anyone watches the key.
func (s *Store) notify(e Event, value []byte) {
	n := notice{e, s.ticket}
	copied := false
	var lagged []*Watcher
	for _, watched := range s.watchers.lengths {
		if watched.length > len(e.Key) {
			continue
		}
		for _, w := range s.watchers.byKey[e.Key[:watched.length]] {
			if !w.query.covers(e.Key) {
				continue
			}
			if !copied {
				n.Value, copied = bytes.Clone(value), true
			}
			if !w.offer(&n) {
				lagged = append(lagged, w)
			}
		}
	}
	for _, w := range lagged {
		s.lag(w)
	}
}

func (s *Store) lag(w *Watcher) {
	w.finish(ErrLagged, false)
	s.stats.Lagged++
}
