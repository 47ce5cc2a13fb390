package ttl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shale/shale/segment"
)

// run is the Node's goroutine. After any failure it begins again, and so writes the data again:
// nobody knows what became of the node meanwhile.
func (n *Node) run() {
	defer close(n.stopped)
	defer n.report(segment.ErrClosed)
	for {
		err := n.keep()
		if n.life.Err() != nil {
			return
		}
		n.report(fmt.Errorf("keep node %q: %w", n.path, err))
		var retry <-chan time.Time
		if !IsLasting(err) {
			retry = time.After(min(n.opts.period()/4, time.Second))
		}
		select {
		case <-retry:
		case <-n.life.Done():
			return
		}
	}
}

// minCreateLimit is the least time that the first write gets, which may have to connect first.
const minCreateLimit = 5 * time.Second

// keep creates the node and keeps it alive, until something fails.
func (n *Node) keep() error {
	var events Stream
	touched := time.Now()
	err := n.attempt(max(n.opts.TTL, minCreateLimit), func(ctx context.Context) (err error) {
		if _, events, err = n.backend.Observe(ctx, Query{Key: n.path}); err != nil {
			events = nil
			return err
		}
		return n.create(ctx)
	})
	if events != nil {
		defer events.Close()
	}
	for err == nil {
		var deleted bool
		if deleted, err = n.awaitDeletion(events, touched.Add(n.opts.period())); err != nil {
			break
		}
		touched = time.Now()
		if deleted {
			err = n.attempt(n.opts.patience(), n.create)
		} else {
			err = n.attempt(n.opts.patience(), n.touch)
		}
	}
	return err
}

// awaitDeletion reports whether the node was deleted before the given time.
func (n *Node) awaitDeletion(events Stream, until time.Time) (bool, error) {
	ctx, cancel := context.WithDeadline(n.life, until)
	defer cancel()
	// The loop tests ctx itself, so that a stream that is never empty cannot put off the touch.
	for ctx.Err() == nil {
		e, err := events.Next(ctx)
		if err != nil && !errors.Is(err, ctx.Err()) {
			return false, err
		}
		if err == nil && e.Op.Gone() && e.Revision > n.lastWrite() {
			return true, nil
		}
	}
	return false, n.life.Err()
}

// attempt runs one step with a time limit. The owner hears of a step that is late even if the
// backend cannot give it up, as a Store cannot give up a flush.
func (n *Node) attempt(limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(n.life, limit)
	defer cancel()
	reported := make(chan struct{})
	late := time.AfterFunc(n.opts.patience(), func() {
		defer close(reported)
		n.report(fmt.Errorf("keep node %q: no answer within %v: %w", n.path, n.opts.patience(), context.DeadlineExceeded))
	})
	err := step(ctx)
	if !late.Stop() {
		<-reported
	}
	if err == nil {
		n.report(nil)
	}
	return err
}

func (n *Node) touch(ctx context.Context) error {
	if !n.backend.HasContainers() {
		if err := n.backend.Renew(ctx, n.path); errors.Is(err, segment.ErrNotFound) {
			return n.create(ctx)
		} else if err != nil {
			return err
		}
	}
	if err := n.backend.Renew(ctx, n.child); !errors.Is(err, segment.ErrNotFound) {
		return err
	}
	// Another child may have held the node, whose watchers then need hear nothing.
	_, err := n.backend.Apply(ctx, Txn{If: []Cond{{Key: n.path, Is: Present}}, Then: []Write{n.childWrite()}})
	if errors.Is(err, ErrConflict) {
		return n.create(ctx)
	}
	return err
}

func (n *Node) childWrite() Write { return Write{Key: n.child, TTL: n.opts.TTL} }

func (n *Node) create(ctx context.Context) error {
	return n.inTurn(ctx, func() error { return n.createWith(ctx, n.Data()) })
}

// createWith writes the missing ancestors, the node and its child in one step, so that no crash
// leaves a container that nothing will ever end. It needs the turn.
func (n *Node) createWith(ctx context.Context, data []byte) error {
	self := Write{Do: PutContainer, Key: n.path, Value: data}
	if !n.backend.HasContainers() {
		self.Do, self.TTL = Put, n.opts.TTL
	}
	for {
		txn, err := n.ancestry(ctx)
		if err != nil {
			return err
		}
		txn.Then = append(txn.Then, self, n.childWrite())
		if err := n.write(ctx, txn, data); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// ancestry returns a Txn that creates the missing ancestors, if none has come or gone by then.
func (n *Node) ancestry(ctx context.Context) (Txn, error) {
	var txn Txn
	if !n.opts.NoParents && !n.backend.HasContainers() {
		return txn, nil
	}
	for key := range ancestors(n.path) {
		found, err := n.backend.Read(ctx, Query{Key: key})
		switch {
		case err != nil:
			return txn, err
		case len(found.Entries) > 0:
			txn.If = append(txn.If, Cond{Key: key, Is: Present})
		case n.opts.NoParents:
			return txn, fmt.Errorf("ancestor %q: %w", key, segment.ErrNotFound)
		default:
			txn.If = append(txn.If, Cond{Key: key, Is: Absent})
			txn.Then = append(txn.Then, Write{Do: PutContainer, Key: key})
		}
	}
	slices.Reverse(txn.Then)
	return txn, nil
}

// write applies a Txn that gives the node this data. It needs the turn.
func (n *Node) write(ctx context.Context, txn Txn, data []byte) error {
	revision, err := n.backend.Apply(ctx, txn)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.written == 0 {
		n.failure = nil
		n.announce()
	}
	n.data, n.written = bytes.Clone(data), revision
	return nil
}

func (n *Node) inTurn(ctx context.Context, write func() error) error {
	select {
	case n.turn <- struct{}{}:
		defer func() { <-n.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if n.life.Err() != nil {
		return segment.ErrClosed
	}
	return write()
}
