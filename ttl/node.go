package ttl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shale/shale/segment"
)

// NodeOptions configure a [Node]. Only TTL must be set.
type NodeOptions struct {
	// TTL is how long the node outlives its last touch.
	TTL time.Duration
	// TouchFactor is the number of touches in each TTL. The default, and the least, is 2.
	TouchFactor int
	// ChildName names the key beneath the node that carries the TTL. The default is "touch".
	ChildName string
	// NoParents makes creation fail where an ancestor is missing, instead of creating it as a container.
	NoParents bool
}

func (o NodeOptions) resolve() (NodeOptions, error) {
	o.TouchFactor = cmp.Or(o.TouchFactor, 2)
	o.ChildName = cmp.Or(o.ChildName, "touch")
	switch {
	case o.TTL <= 0 || o.TTL > MaxTTL:
		return o, fmt.Errorf("%w: option TTL: %v is not above 0 and within 34 years", ErrInvalid, o.TTL)
	case o.TouchFactor < 2:
		return o, fmt.Errorf("%w: option TouchFactor: %d is below 2, so the node would expire before its touch", ErrInvalid, o.TouchFactor)
	case o.period() < time.Millisecond:
		return o, fmt.Errorf("%w: options TTL and TouchFactor: %v/%d is under a millisecond", ErrInvalid, o.TTL, o.TouchFactor)
	case flawIn(o.ChildName) != "":
		return o, fmt.Errorf("%w: option ChildName: %q %s", ErrInvalid, o.ChildName, flawIn(o.ChildName))
	}
	return o, nil
}

func (o NodeOptions) period() time.Duration { return o.TTL / time.Duration(o.TouchFactor) }

// patience is half of the time from a touch that is due to the node's expiry.
func (o NodeOptions) patience() time.Duration { return (o.TTL - o.period()) / 2 }

// ErrNotCreated refuses [Node.SetData] until the node has been created.
var ErrNotCreated = errors.New("the node is not yet created")

// A Node keeps a key present for as long as its owner runs. The key holds the owner's data. It is a
// container, and the owner keeps touching a child that has a ttl, so touches disturb no watcher.
// On a backend without containers the key has that ttl too, and its ancestors are left implied.
//
// A node that is deleted, or that expires under its owner, is created again at once. Several owners
// can share a path: the last write wins, the TTL included, and any of them keeps the node alive.
// A Node is safe for concurrent use.
type Node struct {
	backend     Backend
	path, child string
	opts        NodeOptions

	life    context.Context // ends with Close
	stop    context.CancelFunc
	stopped chan struct{}
	// turn is held over each write, so that older data cannot overtake newer.
	turn chan struct{}

	mu      sync.Mutex
	data    []byte
	written uint64 // the revision of the last write; 0 until the node is created
	failure error
	changed chan struct{} // closed and replaced when Health or WaitCreated has news
}

// StartNode creates the node at path, which looks like "/services/api/host1", in the background.
// If it exists, it is taken over and its data replaced.
func StartNode(b Backend, path string, data []byte, opts NodeOptions) (*Node, error) {
	if b == nil {
		return nil, fmt.Errorf("%w: the backend is nil", ErrInvalid)
	}
	if err := checkPath(path); err != nil {
		return nil, err
	}
	opts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	n := &Node{
		backend: b, path: path, child: path + "/" + opts.ChildName, opts: opts, data: bytes.Clone(data),
		stopped: make(chan struct{}), turn: make(chan struct{}, 1), changed: make(chan struct{}),
	}
	n.life, n.stop = context.WithCancel(context.Background())
	go n.run()
	return n, nil
}

// WaitCreated returns once the node has been created. It waits through failures that may pass, and
// returns those that waiting will not mend, such as segment.ErrNotFound for a missing ancestor.
func (n *Node) WaitCreated(ctx context.Context) error {
	for {
		n.mu.Lock()
		created, failure, changed := n.written != 0, n.failure, n.changed
		n.mu.Unlock()
		switch {
		case n.life.Err() != nil:
			return segment.ErrClosed
		case created:
			return nil
		case IsLasting(failure) || errors.Is(failure, segment.ErrNotFound):
			return failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), failure)
		}
	}
}

// Health returns the error of the latest attempt to create or touch the node, or nil, and a channel
// that is closed when the answer may have changed. A touch that hangs is reported before the node
// can expire. The Node keeps trying, unless the backend is closed, has failed, or refuses the node
// for good.
func (n *Node) Health() (changed <-chan struct{}, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.changed, n.failure
}

// SetData writes the node's data, and keeps a copy to create the node again with. After an error
// the old copy stands.
func (n *Node) SetData(ctx context.Context, data []byte) error {
	if n.life.Err() != nil {
		return segment.ErrClosed
	}
	if n.lastWrite() == 0 {
		return fmt.Errorf("set the data of %q: %w", n.path, ErrNotCreated)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.life, cancel)()
	err := n.inTurn(ctx, func() error {
		err := n.write(ctx, Txn{Then: []Write{{Do: Replace, Key: n.path, Value: data}}}, data)
		if errors.Is(err, ErrConflict) {
			return n.createWith(ctx, data)
		}
		return err
	})
	if err != nil && n.life.Err() != nil {
		return segment.ErrClosed
	}
	return err
}

// Data returns this owner's data. It never shows what another has written.
func (n *Node) Data() []byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	return bytes.Clone(n.data)
}

// Close stops the touches, and deletes nothing: the node goes when its ttl runs out, so an owner
// that restarts in time is never missed.
func (n *Node) Close() error {
	n.stop()
	<-n.stopped
	n.turn <- struct{}{} // A SetData under way ends first.
	<-n.turn
	return nil
}

// Delete closes the Node and deletes its key and its child. Another owner that still runs creates
// them again.
func (n *Node) Delete(ctx context.Context) error {
	if err := n.Close(); err != nil {
		return err
	}
	_, err := n.backend.Apply(ctx, Txn{Then: []Write{{Do: Remove, Key: n.child}, {Do: Remove, Key: n.path}}})
	return err
}

func (n *Node) lastWrite() uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.written
}

// report sets what Health returns.
func (n *Node) report(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil || n.failure != nil {
		n.failure = err
		n.announce()
	}
}

func (n *Node) announce() {
	close(n.changed)
	n.changed = make(chan struct{})
}
