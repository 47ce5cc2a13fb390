package mmapqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

// An ID is a queue's place in a [Group].
type ID struct {
	Node   string
	Number int // from 0
}

// GroupOptions configure a group.
type GroupOptions struct {
	// Queues is how many queues each node has, from 1, the default, to 1024. A node that still has
	// items keeps the number that it had, until the group is opened with that node's queues empty.
	Queues int
	// Queue configures each queue. Its limits hold for each by itself.
	Queue Options
	// Process configures each queue's processor. It has one worker, so that a key keeps its order.
	// A processor that an item stops is logged, and starts again after MaxBackoff.
	Process ProcessOptions
}

// A NodeHandler is the [Handler] of all the queues of a group. It may call any method but Close.
type NodeHandler func(ctx context.Context, queue ID, items []Item) error

// A Group keeps queues for each of many remote nodes, and runs one processor for each queue. Items of
// one key reach a node in order, and a node that is down delays no other. It is safe for concurrent use.
type Group struct {
	opts   GroupOptions
	handle NodeHandler

	changeMu  sync.Mutex // serializes Join, Leave, Drop and Close
	folder    *roster.Nodes
	running   sync.WaitGroup
	closeOnce sync.Once

	mu    sync.RWMutex     // with changeMu, for a change
	nodes map[string]*node // nil after Close
}

type node struct {
	queues []*Queue
	stop   context.CancelFunc // nil while the node has left
	// turns has a lock for each queue, so that a processor starts only when its forerunner has ended.
	turns []chan struct{}
}

const maxQueues = 1024

// OpenGroup opens the group in dir, and creates both if need be. Each node that it holds joins at once.
func OpenGroup(dir string, handle NodeHandler, opts GroupOptions) (*Group, error) {
	g := &Group{opts: opts, handle: handle, nodes: map[string]*node{}}
	err := g.resolve()
	if err == nil {
		g.folder, err = roster.OpenNodes(dir)
	}
	if err == nil {
		if err = g.openAll(); err != nil {
			err = errors.Join(err, g.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open group %q: %w", dir, err)
	}
	return g, nil
}

func (g *Group) resolve() (err error) {
	o := &g.opts
	switch {
	case g.handle == nil:
		return errors.New("the handler is nil")
	case o.Queues < 0 || o.Queues > maxQueues:
		return fmt.Errorf("option Queues: %d is not between 1 and %d", o.Queues, maxQueues)
	case o.Process.Workers > 1:
		return errors.New("option Workers: more than one would mix up a key's items; raise Queues instead")
	case o.Queue.role() != roster.Producer:
		return errors.New("option Queue: a group cannot be ReadOnly or ConsumeOnly")
	}
	o.Queues = cmp.Or(o.Queues, 1)
	if o.Process, err = o.Process.resolve(nil); err == nil {
		_, err = o.Queue.resolve()
	}
	return err
}

func (g *Group) openAll() error {
	g.changeMu.Lock()
	defer g.changeMu.Unlock()
	names, err := g.folder.List()
	for _, name := range names {
		if err == nil {
			err = g.open(name)
		}
	}
	if err != nil {
		return err
	}
	for _, n := range g.nodes {
		g.start(n)
	}
	return nil
}

// Join makes a node known, with empty queues, or lets one that has left come back to its backlog.
// A name is any text of up to 968 bytes.
func (g *Group) Join(name string) error {
	g.changeMu.Lock()
	defer g.changeMu.Unlock()
	n, err := g.find(name)
	if errors.Is(err, segment.ErrNotFound) {
		if err = g.open(name); err == nil {
			n = g.nodes[name]
		}
	}
	if err == nil && n.stop == nil {
		g.start(n)
	}
	return err
}

// open needs changeMu.
func (g *Group) open(name string) error {
	n := new(node)
	if err := g.openQueues(name, n); err != nil {
		return fmt.Errorf("node %.100q: %w", name, errors.Join(err, n.close()))
	}
	for range n.queues {
		n.turns = append(n.turns, make(chan struct{}, 1))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.nodes[name] = n
	return nil
}

// openQueues changes their number only while all are empty, since a key's queue depends on it.
// A crash in the middle leaves them empty, so the next call goes on.
func (g *Group) openQueues(name string, n *node) error {
	grow := func(count int) error {
		for number := len(n.queues); number < count; number++ {
			q, err := Open(g.folder.QueuePath(name, number), g.opts.Queue)
			if err != nil {
				return err
			}
			q.id = ID{name, number}
			n.queues = append(n.queues, q)
		}
		return nil
	}
	count, err := g.folder.Make(name)
	if err == nil {
		err = grow(count)
	}
	if err != nil || count == g.opts.Queues || slices.ContainsFunc(n.queues, (*Queue).holdsItems) {
		return err
	}
	for _, q := range n.queues {
		if err := q.Sync(); err != nil { // Or a power cut could bring back items behind newer ones.
			return err
		}
	}
	for last := len(n.queues) - 1; last >= g.opts.Queues; last-- {
		q := n.queues[last]
		n.queues = n.queues[:last]
		if err := q.Close(); err != nil {
			return err
		}
		if err := g.folder.DropQueue(name, last); err != nil {
			return err
		}
	}
	return grow(g.opts.Queues)
}

func (q *Queue) holdsItems() bool { return q.head.Load() < q.end() }

// start needs changeMu.
func (g *Group) start(n *node) {
	var ctx context.Context
	ctx, n.stop = context.WithCancel(context.Background())
	for i, q := range n.queues {
		g.running.Go(func() {
			select {
			case n.turns[i] <- struct{}{}:
				defer func() { <-n.turns[i] }()
				g.process(ctx, q)
			case <-ctx.Done():
			}
		})
	}
}

func (g *Group) process(ctx context.Context, q *Queue) {
	handle := func(ctx context.Context, items []Item) error { return g.handle(ctx, q.id, items) }
	for ctx.Err() == nil {
		err := q.Process(ctx, handle, g.opts.Process)
		if ctx.Err() != nil || q.IsClosed() {
			return
		}
		q.log.Options().Logger.Error("shale: a queue's processor is stuck", "dir", q.Path(), "cause", err)
		sleep(ctx, g.opts.Process.MaxBackoff)
	}
}

// Leave stops a node's processors, without waiting for their handlers. Its queues stay and go on
// taking items, until it joins again, the group is reopened, or it is dropped.
func (g *Group) Leave(name string) error {
	g.changeMu.Lock()
	defer g.changeMu.Unlock()
	n, err := g.find(name)
	if err == nil {
		n.leave()
	}
	return err
}

func (n *node) leave() {
	if n.stop != nil {
		n.stop()
		n.stop = nil
	}
}

func (n *node) close() (err error) {
	for _, q := range n.queues {
		err = errors.Join(err, q.Close())
	}
	return err
}

// Drop stops a node's processors, and durably deletes its items with all its files.
func (g *Group) Drop(name string) error {
	g.changeMu.Lock()
	defer g.changeMu.Unlock()
	n, err := g.find(name)
	if err != nil {
		return err
	}
	g.mu.Lock()
	delete(g.nodes, name)
	g.mu.Unlock()
	n.leave()
	_ = n.close() // What could not be synced is about to go.
	if err := g.folder.Drop(name); err != nil {
		return fmt.Errorf("drop node %.100q: %w", name, err)
	}
	return nil
}

func (g *Group) find(name string) (*node, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.nodes == nil {
		return nil, segment.ErrClosed
	}
	if n := g.nodes[name]; n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("node %.100q: %w", name, segment.ErrNotFound)
}

// Nodes returns the names of the nodes, those that have left included, in order.
func (g *Group) Nodes() []string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Sorted(maps.Keys(g.nodes))
}

// Queues returns a node's queues, by number. They stay the group's to consume and to close.
func (g *Group) Queues(node string) ([]*Queue, error) {
	n, err := g.find(node)
	if err != nil {
		return nil, err
	}
	return slices.Clone(n.queues), nil
}

// Queue returns the queue that takes a key's items for a node: the one whose number is the key's
// CRC-32 (IEEE) modulo the number of queues. An unknown node is [segment.ErrNotFound].
func (g *Group) Queue(node, key string) (*Queue, error) {
	n, err := g.find(node)
	if err != nil {
		return nil, err
	}
	return n.queueOf(key), nil
}

// queueOf spells out crc32.ChecksumIEEE, which would allocate a copy of key.
func (n *node) queueOf(key string) *Queue {
	sum := ^uint32(0)
	for _, c := range []byte(key) {
		sum = crc32.IEEETable[byte(sum)^c] ^ sum>>8
	}
	return n.queues[^sum%uint32(len(n.queues))]
}

// Add adds an item to the queue that [Group.Queue] returns.
func (g *Group) Add(node, key string, data []byte) (seq uint64, err error) {
	q, err := g.Queue(node, key)
	if err != nil {
		return 0, err
	}
	return q.Add(data)
}

// Broadcast adds an item for every node, and lets their syncs run at the same time. It is not atomic:
// its error names each node that failed, and the others have the item.
func (g *Group) Broadcast(key string, data []byte) (err error) {
	g.mu.RLock()
	if g.nodes == nil {
		err = segment.ErrClosed
	}
	queues := make([]*Queue, 0, len(g.nodes))
	for _, n := range g.nodes {
		queues = append(queues, n.queueOf(key))
	}
	g.mu.RUnlock()

	blame := func(q *Queue, cause error) {
		if cause != nil {
			err = errors.Join(err, fmt.Errorf("node %.100q: %w", q.id.Node, cause))
		}
	}
	added := make([]uint64, len(queues))
	for i, q := range queues {
		var cause error
		added[i], cause = q.addAsync([][]byte{data}, engine.WriteOptions{Async: true, Awaited: true})
		blame(q, cause)
	}
	for i, q := range queues {
		if added[i] != 0 {
			blame(q, q.log.Await(added[i]+1))
		}
	}
	return err
}

// Close stops the processors, waits for their handlers, and closes the queues.
func (g *Group) Close() (err error) {
	g.closeOnce.Do(func() {
		g.changeMu.Lock()
		g.mu.Lock()
		nodes := g.nodes
		g.nodes = nil
		g.mu.Unlock()
		for _, n := range nodes {
			n.leave()
		}
		g.changeMu.Unlock()
		g.running.Wait()
		for _, n := range nodes {
			err = errors.Join(err, n.close())
		}
		err = errors.Join(err, g.folder.Close())
	})
	return err
}
