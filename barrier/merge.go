package barrier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/shale/shale/segment"
)

// A Source is one channel of a [Merger]. It serves one Merger, once.
type Source interface {
	// poll returns the next item if there is one now. It may read about readAhead bytes.
	poll(it *Item, readAhead int) (ok bool, err error)
	// wait returns once poll is worth another try.
	wait(ctx context.Context) error
}

// A Merger is a [Gate] over sources. Those that have items take turns, one item each. One that has
// none leaves the round and is watched by a goroutine, so that silent sources cost an item nothing.
// It is safe for concurrent use.
type Merger struct {
	readAhead int
	closed    context.Context
	close     context.CancelFunc
	watchers  sync.WaitGroup

	mu          sync.Mutex
	feeds       []feed
	item        Item          // for the sources to fill; a local one would escape to the heap
	first, last *feed         // the round
	watched     int           // the feeds that will come back to it
	joined      chan struct{} // closed when one does; nil while nobody waits
}

var _ Gate = (*Merger)(nil)

type feed struct {
	Source
	channel int
	ended   bool
	err     error // of the last wait
	next    *feed
}

// Merge returns a gate whose channel i is sources[i]. It ends when all of them have.
func Merge(sources ...Source) *Merger {
	m := &Merger{feeds: make([]feed, len(sources)), readAhead: min(max(4<<20/max(len(sources), 1), 4<<10), 64<<10)}
	m.closed, m.close = context.WithCancel(context.Background())
	for i, s := range sources {
		m.feeds[i] = feed{Source: s, channel: i}
		m.join(&m.feeds[i])
	}
	return m
}

// Channels returns the number of sources.
func (m *Merger) Channels() int { return len(m.feeds) }

// Next waits for an item, and returns io.EOF after the last. An error names its channel and loses
// nothing: that source is tried again at its next turn.
func (m *Merger) Next(ctx context.Context) (it Item, _ error) {
	err := m.next(ctx, &it)
	return it, err
}

// next is Next without a copy of the whole Item, each of which stalls the processor for some 8 ns.
func (m *Merger) next(ctx context.Context, it *Item) error {
	for from := &m.item; ; {
		m.mu.Lock()
		joined, err := m.poll(from)
		it.Channel, it.Kind, it.Checkpoint, it.Seq, it.Data = from.Channel, from.Kind, from.Checkpoint, from.Seq, from.Data
		*from = Item{}
		m.mu.Unlock()
		if joined == nil {
			return err
		}
		select {
		case <-joined:
		case <-m.closed.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// poll goes round until it has an item or an error, or else returns what to wait for.
func (m *Merger) poll(it *Item) (joined <-chan struct{}, err error) {
	if m.closed.Err() != nil {
		return nil, segment.ErrClosed
	}
	for f := m.first; f != nil; f = m.first {
		m.first, f.next = f.next, nil
		ok := false
		if err, f.err = f.err, nil; err == nil {
			ok, err = f.poll(it, m.readAhead)
		}
		switch {
		case ok:
			// A source gets a turn even after its End, so that an item there is refused, not overlooked.
			it.Channel, f.ended = f.channel, f.ended || it.Kind == End
			m.join(f)
			return nil, nil
		case err == io.EOF: //nolint:errorlint // It is never wrapped.
			if !f.ended {
				*it = Item{Channel: f.channel, Kind: End}
				return nil, nil
			}
		case err != nil:
			if !f.ended || !errors.Is(err, segment.ErrClosed) { // A store may be closed after its End.
				m.join(f)
				return nil, fmt.Errorf("channel %d: %w", f.channel, err)
			}
		case !f.ended:
			m.watch(f)
		}
	}
	if m.watched == 0 {
		return nil, io.EOF
	}
	if m.joined == nil {
		m.joined = make(chan struct{})
	}
	return m.joined, nil
}

func (m *Merger) join(f *feed) {
	if m.first == nil {
		m.first = f
	} else {
		m.last.next = f
	}
	m.last = f
}

func (m *Merger) watch(f *feed) {
	m.watched++
	m.watchers.Go(func() {
		f.err = f.wait(m.closed)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.watched--
		m.join(f)
		if m.joined != nil {
			close(m.joined)
			m.joined = nil
		}
	})
}

// Close ends the Merger's goroutines, and any Next with [segment.ErrClosed]. It closes no source.
// From each Go channel it may have taken one item that Next has not returned.
func (m *Merger) Close() error {
	m.mu.Lock()
	m.close()
	m.mu.Unlock()
	m.watchers.Wait()
	return nil
}
