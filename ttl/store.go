package ttl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// Options configure a [Store]. The zero value is the safe choice.
type Options struct {
	// Storage configures the files. A store that is ReadOnly follows its writer.
	Storage segment.Options
	// Grace is a time after Open in which no record from before it expires, so that owners can renew
	// first. It covers those whose deadline passed while the store was closed. A store that is ReadOnly
	// goes by its writer's.
	Grace time.Duration
	// WatchBuffer is how many bytes of events a [Watcher] may fall behind. The default is 32 MiB.
	WatchBuffer int64
	// Salvage opens a damaged store, without the writes that the damage touches.
	Salvage bool
}

func (o Options) resolve() (Options, error) {
	switch {
	case o.Grace < 0 || o.Grace > MaxTTL:
		return o, fmt.Errorf("%w: option Grace: %v is not between 0 and 34 years", ErrInvalid, o.Grace)
	case o.WatchBuffer < 0:
		return o, fmt.Errorf("%w: option WatchBuffer: %d is negative", ErrInvalid, o.WatchBuffer)
	}
	o.WatchBuffer = cmp.Or(o.WatchBuffer, 32<<20)
	return o, nil
}

// A Store holds keys and values that can expire. It is safe for concurrent use.
//
// A key is gone at its deadline, and its space comes back though nobody reads it. Deadlines are
// stored by the wall clock, so they also pass while the store is closed, but a running store waits
// on the monotonic clock. An expiry is written down before anyone learns of it.
type Store struct {
	// A write takes its place in the journal and changes the state below, both under mu, and then
	// waits for its flush without the lock. So the state runs ahead of the disk, and every call waits
	// for the writes that its answer rests on before it returns.
	journal *journal.Journal
	opts    Options
	clock   clock
	durable atomic.Uint64 // a ticket that needs no more waiting for

	mu       sync.Mutex
	closed   bool
	index    index
	schedule schedule
	revision uint64
	ceiling  uint64 // as in the stored counter
	nextID   uint64
	ticket   uint64 // of the last write
	removal  uint64 // the ticket of the last write that removed a key
	draft    draft
	reading  reading
	feeds    feedSet
	reaper   reaper
	follower *follower // nil in a writer
	stats    Stats
}

var _ Backend = (*Store)(nil)

// Open opens the store in dir, which it creates if need be.
func Open(dir string, opts Options) (*Store, error) {
	opts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	s := &Store{opts: opts, reaper: reaper{at: never}}
	cfg := journal.Config{Storage: opts.Storage, Kind: format.TTL, Salvage: opts.Salvage}
	if opts.Storage.ReadOnly {
		s.follower = &follower{store: s, hidden: map[string]uint64{}, stale: true}
		cfg.Observer = s.follower
	}
	if s.journal, err = journal.Open(dir, cfg); err != nil {
		return nil, err
	}
	s.clock = clock{opened: time.Now(), wall: time.Time.UnixNano}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(); err != nil {
		return nil, fmt.Errorf("open %v %q: %w", format.TTL, dir, errors.Join(err, s.journal.Close()))
	}
	s.arm()
	return s, nil
}

// Sync makes all that was written durable.
func (s *Store) Sync() error { return s.journal.Sync() }

// Compact returns once all that was dead when it was called is gone from the disk. The store also
// compacts by itself.
func (s *Store) Compact(ctx context.Context) error {
	if err := s.expireInTurns(s.clock.now()); err != nil {
		return err
	}
	return s.journal.Compact(ctx)
}

// Close syncs the store, ends its watches with segment.ErrClosed, and frees all that it holds.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closed = true
	s.feeds.finish(segment.ErrClosed)
	s.index, s.schedule, s.draft = index{}, nil, draft{}
	s.arm()
	s.mu.Unlock()
	s.reaper.done.Wait()
	return s.journal.Close()
}

// Stats are a Store's counters. Those of calls and events count from Open.
type Stats struct {
	Records  int // including any that are due, but whose expiry is not yet written
	Expiring int // the records that have a ttl
	Watchers int
	Revision uint64

	Puts, Touches, Deletes, Expiries int64
	Lagged                           int64 // the watchers that fell behind

	LiveBytes, DeadBytes      int64 // in the files
	WrittenBytes, CopiedBytes int64 // by calls and expiries, and by compaction
	Syncs                     int64
	SyncTime                  time.Duration
}

// Stats returns the counters as of one moment.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.catchUp() // The last known state stands; a read reports the cause.
	j, st := s.journal.Stats(), s.stats
	st.Records, st.Expiring = len(s.index.byKey), len(s.schedule)
	st.Watchers, st.Revision = s.feeds.watchers, s.revision
	st.LiveBytes, st.DeadBytes, st.WrittenBytes, st.CopiedBytes = j.LiveBytes, j.DeadBytes, j.WrittenBytes, j.CopiedBytes
	st.Syncs, st.SyncTime = j.Syncs, j.SyncTime
	return st
}

// update runs write under the lock, and returns once all that it can have seen or made is durable.
// Even a refusal waits, since a crash could take back the reason for it.
func (s *Store) update(write func(now moment) error) error {
	s.mu.Lock()
	var err error
	switch {
	case s.closed:
		err = segment.ErrClosed
	case s.follower != nil:
		err = segment.ErrReadOnly
	default:
		err = write(s.clock.now())
	}
	ticket := s.ticket
	s.mu.Unlock()
	return cmp.Or(s.await(ticket), err)
}

// await returns once a write is as durable as the sync mode makes it.
func (s *Store) await(ticket uint64) error {
	known := s.durable.Load()
	if ticket <= known {
		return nil
	}
	if err := s.journal.Await(journal.Ticket(ticket)); err != nil {
		return err
	}
	for ticket > known && !s.durable.CompareAndSwap(known, ticket) {
		known = s.durable.Load()
	}
	return nil
}

// A noKeyError is worded only when someone reads it, so that a miss costs no more than a hit.
type noKeyError string

func (e noKeyError) Error() string { return fmt.Sprintf("key %q: %v", string(e), segment.ErrNotFound) }
func (e noKeyError) Unwrap() error { return segment.ErrNotFound }
