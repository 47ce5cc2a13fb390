package main

import (
	"encoding/json"
	"errors"
	"io"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/shale/shale/contrib/raftstore"
)

var names = []string{"a", "b", "c"}

// A Request adds an item, or takes the oldest.
type Request struct {
	// ID ascends. A client whose leader dies cannot know if its request was applied, and sends it
	// again; the ID makes that harmless. With several clients, keep the last ID of each.
	ID   uint64
	Take bool
	Item string
}

// State is what the nodes agree on.
type State struct {
	Items     []string
	LastID    uint64
	LastTaken string
}

// queue is the raft.FSM.
type queue struct {
	mu    sync.Mutex
	state State
}

func (q *queue) Apply(entry *raft.Log) any {
	var r Request
	if err := json.Unmarshal(entry.Data, &r); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if s := &q.state; r.ID > s.LastID {
		s.LastID, s.LastTaken = r.ID, ""
		if !r.Take {
			s.Items = append(s.Items, r.Item)
		} else if len(s.Items) > 0 {
			s.LastTaken, s.Items = s.Items[0], s.Items[1:]
		}
	}
	return q.state.LastTaken
}

func (q *queue) copy() State {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.state
	s.Items = slices.Clone(s.Items)
	return s
}

func (q *queue) Snapshot() (raft.FSMSnapshot, error) { return snapshot(q.copy()), nil }

func (q *queue) Restore(r io.ReadCloser) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.state = State{}
	return json.NewDecoder(r).Decode(&q.state)
}

type snapshot State

func (s snapshot) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(s) }
func (snapshot) Release()                               {}

// A Node answers the client's calls.
type Node struct {
	raft  *raft.Raft
	queue queue
}

// Do returns once a majority has the request on disk. It fails on a node that does not lead.
func (n *Node) Do(r Request, taken *string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	done := n.raft.Apply(data, 0)
	if err := done.Error(); err != nil {
		return err
	}
	if err, failed := done.Response().(error); failed {
		return err
	}
	*taken = done.Response().(string)
	return nil
}

// State returns this node's copy, which may lag.
func (n *Node) State(_ struct{}, s *State) error {
	*s = n.queue.copy()
	return nil
}

// serveNode runs the node whose folder is dir, until its standard input ends.
func serveNode(dir string) error {
	store, err := raftstore.Open(filepath.Join(dir, "raft"), raftstore.Options{})
	if err != nil {
		return err
	}
	defer store.Close()
	quiet := hclog.NewNullLogger()
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, quiet)
	if err != nil {
		return err
	}
	transport, err := raft.NewTCPTransportWithConfig("127.0.0.1:0", nil, &raft.NetworkTransportConfig{
		ServerAddressProvider: addressBook(filepath.Dir(dir)), MaxPool: 3, Timeout: time.Second, Logger: quiet,
	})
	if err != nil {
		return err
	}
	defer transport.Close()
	if err := os.WriteFile(filepath.Join(dir, "address"), []byte(transport.LocalAddr()), 0o600); err != nil {
		return err
	}

	// Quick elections and frequent snapshots, so that a short run has some of each.
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(filepath.Base(dir)), quiet
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 200*time.Millisecond, 200*time.Millisecond, 200*time.Millisecond
	config.SnapshotInterval, config.SnapshotThreshold, config.TrailingLogs = 100*time.Millisecond, 100, 100

	var node Node
	if node.raft, err = raft.NewRaft(config, &node.queue, store, store, snapshots, transport); err != nil {
		return err
	}
	var members raft.Configuration
	for _, name := range names {
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	if err := node.raft.BootstrapCluster(members).Error(); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return err
	}

	if err := rpc.Register(&node); err != nil {
		return err
	}
	rpc.ServeConn(pipe{os.Stdin, os.Stdout})
	return node.raft.Shutdown().Error()
}

// An addressBook is the folder that holds the nodes' folders. It lets each node take any free port.
type addressBook string

func (b addressBook) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	address, err := os.ReadFile(filepath.Join(string(b), string(id), "address"))
	return raft.ServerAddress(address), err
}
