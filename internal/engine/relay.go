package engine

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

// A relay hands messages to the user's logger in order, from goroutines that hold no lock. The
// logger may therefore call the store, as it does in a program that queues its own log lines.
type relay struct {
	slog.Handler
	latest  atomic.Pointer[chan struct{}] // closed once all messages so far are delivered
	backlog atomic.Int32
}

// maxBacklog is how many messages wait for a logger that hangs. Later ones are dropped.
const maxBacklog = 1024

// Handle returns at once.
func (r *relay) Handle(ctx context.Context, message slog.Record) error {
	if r.backlog.Add(1) > maxBacklog {
		r.backlog.Add(-1)
		return nil
	}
	delivered, kept := make(chan struct{}), message.Clone()
	earlier := r.latest.Swap(&delivered)
	go func() {
		defer close(delivered)
		defer r.backlog.Add(-1)
		if earlier != nil {
			<-*earlier
		}
		_ = r.Handler.Handle(ctx, kept) // There is nobody else to tell.
	}()
	return nil
}

// AwaitLogger waits until the logger has had the messages so far, but not for long: the caller may
// be the logger itself. Each store's Open and Close end with it.
func (l *Log) AwaitLogger() {
	if latest := l.relay.latest.Load(); latest != nil {
		select {
		case <-*latest:
		case <-time.After(time.Second):
		}
	}
}
