package ttl

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
)

// A feed is the events for one Query, in a linked list that each of its watchers walks at its own
// pace. So a write costs the same however many watch, and what all have passed is garbage.
type feed struct {
	// These are under Store.mu.
	query    Query
	watchers []*Watcher
	blank    *notice // the end of the list, which the next event fills
	slowest  int64   // no watcher's offset is below it

	mu    sync.Mutex
	woken chan struct{} // nil while nobody waits
}

// A notice is an event on its way. Its value is shared by all who hold it.
type notice struct {
	Event
	ticket uint64
	offset int64                  // the size of all before it in the feed
	behind atomic.Pointer[notice] // set once the notice is filled
}

// noticeSize is the memory that a notice takes beside its key and value.
const noticeSize = 96

// whenFilled returns nil if n holds an event, and otherwise a channel that is closed when it does.
func (f *feed) whenFilled(n *notice) <-chan struct{} {
	if n.behind.Load() != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.behind.Load() != nil {
		return nil
	}
	if f.woken == nil {
		f.woken = make(chan struct{})
	}
	return f.woken
}

// awaits reports whether no event has come since whenFilled returned woken.
func (f *feed) awaits(woken <-chan struct{}) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.woken == woken
}

// post adds an event, and ends the watchers that it puts more than limit bytes behind. One event
// always fits, however large.
func (f *feed) post(e Event, ticket uint64, limit int64) {
	n := f.blank
	f.blank = &notice{offset: n.offset + int64(len(e.Key)+len(e.Value)) + noticeSize}
	if f.blank.offset-f.slowest > limit {
		f.slowest = n.offset
		for _, w := range slices.Backward(f.watchers) { // The last takes the place of one that ends.
			if offset := w.offset(); offset < n.offset && f.blank.offset-offset > limit {
				w.finish(ErrLagged)
			} else {
				f.slowest = min(f.slowest, offset)
			}
		}
	}
	n.Event, n.ticket = e, ticket
	n.behind.Store(f.blank)

	f.mu.Lock()
	defer f.mu.Unlock()
	const crowd = 32 // To wake more would hold up the store for longer than a write does.
	switch {
	case f.woken == nil:
	case len(f.watchers) > crowd:
		go close(f.woken)
	default:
		close(f.woken)
	}
	f.woken = nil
}

// A feedSet finds a key's feeds in one look-up for each length of prefix that is watched.
// It is under Store.mu.
type feedSet struct {
	byQuery  map[Query]*feed
	lengths  []int // of each feed's prefix, ascending
	watchers int
}

func (s *feedSet) add(w *Watcher, q Query) {
	f := s.byQuery[q]
	if f == nil {
		f = &feed{query: q, blank: new(notice)}
		if s.byQuery == nil {
			s.byQuery = map[Query]*feed{}
		}
		if s.byQuery[q] = f; q.Prefix {
			s.lengths = slices.Insert(s.lengths, s.above(len(q.Key)), len(q.Key))
		}
	}
	w.feed, w.slot, w.next = f, len(f.watchers), f.blank
	f.watchers = append(f.watchers, w)
	s.watchers++
}

func (s *feedSet) remove(w *Watcher) {
	f, last := w.feed, len(w.feed.watchers)-1
	f.watchers[w.slot], f.watchers[last].slot = f.watchers[last], w.slot
	f.watchers = slices.Delete(f.watchers, last, last+1)
	s.watchers--
	if last > 0 {
		return
	}
	if delete(s.byQuery, f.query); f.query.Prefix {
		i := s.above(len(f.query.Key))
		s.lengths = slices.Delete(s.lengths, i-1, i)
	}
}

// above returns the place of the first length that is greater.
func (s *feedSet) above(length int) int {
	i, _ := slices.BinarySearch(s.lengths, length+1)
	return i
}

// finish ends every watch.
func (s *feedSet) finish(err error) {
	for _, f := range s.byQuery {
		for _, w := range slices.Backward(f.watchers) {
			w.finish(err)
		}
	}
}

// notify posts an event of the latest write. It copies the value, if anyone watches the key.
func (s *Store) notify(e Event, value []byte) {
	feeds := &s.feeds
	if feeds.watchers == 0 {
		return
	}
	post := func(q Query) {
		if f := feeds.byQuery[q]; f != nil {
			if e.Value == nil {
				e.Value = bytes.Clone(value)
			}
			f.post(e, s.ticket, s.opts.WatchBuffer)
		}
	}
	post(Query{Key: e.Key})
	for i := 0; i < len(feeds.lengths) && feeds.lengths[i] <= len(e.Key); {
		length := feeds.lengths[i]
		post(Query{Key: e.Key[:length], Prefix: true})
		i = feeds.above(length)
	}
}
