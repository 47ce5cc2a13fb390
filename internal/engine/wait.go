package engine

import (
	"context"
	"sync"
	"time"

	"github.com/shale/shale/internal/disk"
)

// A signal wakes all who wait for it. It costs nothing while nobody does. It is under Log.mu.
type signal struct{ c chan struct{} }

func (s *signal) broadcast() {
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}

func (s *signal) channel() <-chan struct{} {
	if s.c == nil {
		s.c = make(chan struct{})
	}
	return s.c
}

// wait lets go of mu until the next broadcast, the end of ctx, or timeout if that is not nil.
func (s *signal) wait(ctx context.Context, mu *sync.Mutex, timeout <-chan time.Time) error {
	c := s.channel()
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-c:
	case <-timeout:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// Wait returns once seq can be read.
func (l *Log) Wait(ctx context.Context, seq uint64) error {
	var since *cut
	written := false
	return l.poll(ctx, func() (bool, error) {
		switch {
		case written && since.truncated(seq):
			return false, errTruncated
		case seq < l.state.Front:
			return false, errBeforeFront(seq, l.state.Front)
		case seq < l.readable() && !l.endsInGap(seq):
			return true, nil
		}
		since, written = l.cut, seq < l.tail.Next
		return false, l.failure
	})
}

// A follower is told of nothing, so it looks again after a pause that doubles while nothing comes.
const (
	minPoll = 50 * time.Microsecond
	maxPoll = 10 * time.Millisecond
)

// poll runs done under mu each time that the log may have grown, until it says yes or fails.
func (l *Log) poll(ctx context.Context, done func() (bool, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for pause := minPoll; !l.closed; pause = min(2*pause, maxPoll) {
		var timeout <-chan time.Time
		if l.opts.ReadOnly {
			if err := l.refresh(); err != nil {
				return err
			}
		}
		if ok, err := done(); ok || err != nil {
			return err
		}
		if l.opts.ReadOnly && pause < time.Millisecond && ctx.Err() == nil {
			l.mu.Unlock()
			disk.Nap(pause)
			l.mu.Lock()
			continue
		}
		if l.opts.ReadOnly {
			timeout = time.After(pause)
		}
		if err := l.grown.wait(ctx, &l.mu, timeout); err != nil {
			return err
		}
	}
	return ErrClosed
}
