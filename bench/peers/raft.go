package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/shale/shale/contrib/raftstore"
)

const oneProcess note = "Commands of 128 B. The nodes share this process and its disk, talk over loopback TCP, and each has a LogCache."

func init() {
	cluster := func(clients int, peer system[raftStore], target float64) job {
		return job{name: fmt.Sprintf("three nodes, %d at a time, beside %s", clients, peer.name), target: target, note: oneProcess,
			entries: entries([]system[raftStore]{shaleRaftStores, peer}, usage{durable: true, writers: clients, size: 128}, clusterRate)}
	}
	register(90, "Raft",
		cluster(64, boltRaftStores, 2), cluster(64, walRaftStores, 1), cluster(64, memoryRaftStores, 0),
		cluster(1, boltRaftStores, 0), cluster(1, walRaftStores, 0),
	)
}

type raftStore interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

var (
	shaleRaftStores = system[raftStore]{name: shale, open: func(t trial, _ usage) (raftStore, error) {
		return raftstore.Open(t.dir, raftstore.Options{})
	}}
	boltRaftStores = system[raftStore]{name: "raft-boltdb", open: func(t trial, u usage) (raftStore, error) {
		return raftboltdb.New(raftboltdb.Options{Path: filepath.Join(t.dir, "raft.db"), BoltOptions: boltOptions(u)})
	}}
	walRaftStores = system[raftStore]{name: "raft-wal", open: func(t trial, _ usage) (raftStore, error) {
		return openRaftWAL(t.dir)
	}}
	memoryRaftStores = system[raftStore]{
		name: "memory", durable: "Raft's InmemStore, which keeps nothing. It shows what raft and the CPUs allow at all.",
		open: func(trial, usage) (raftStore, error) { return memoryRaftStore{raft.NewInmemStore()}, nil },
	}
)

type memoryRaftStore struct{ *raft.InmemStore }

func (memoryRaftStore) Close() error { return nil }

// idleFSM leaves the stores and raft itself as the only work.
type idleFSM struct{}

func (idleFSM) Apply(*raft.Log) any                 { return nil }
func (idleFSM) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (idleFSM) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

// clusterRate counts the commands that a majority has made durable.
func clusterRate(t trial, s system[raftStore], u usage) (_ float64, err error) {
	// Each node gets the threads that a process of its own would have. With fewer, one node's flush
	// holds up the goroutines of another, and the scheduler sets the pace.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3 * runtime.GOMAXPROCS(0)))
	var members raft.Configuration
	var transports []raft.Transport
	for range 3 {
		transport, listenErr := raft.NewTCPTransportWithLogger("127.0.0.1:0", nil, 3, 10*time.Second, hclog.NewNullLogger())
		if listenErr != nil {
			return 0, listenErr
		}
		defer closing(transport, &err)
		transports = append(transports, transport)
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(transport.LocalAddr()), Address: transport.LocalAddr()})
	}
	var nodes []raftNode
	for i, transport := range transports {
		own := t
		own.dir = filepath.Join(t.dir, fmt.Sprint(i))
		node, startErr := startRaftNode(own, s, u, transport)
		if startErr != nil {
			return 0, startErr
		}
		defer closing(node, &err)
		nodes = append(nodes, node)
	}
	leader := nodes[0]
	if err := leader.lead(members); err != nil {
		return 0, err
	}
	p := newPool(u.size)
	return t.rate(u.writers, func(i int) error { return leader.Apply(p.at(i), 0).Error() })
}

type raftNode struct {
	*raft.Raft
	store raftStore
}

func startRaftNode(t trial, s system[raftStore], u usage, transport raft.Transport) (raftNode, error) {
	if err := os.Mkdir(t.dir, 0o700); err != nil {
		return raftNode{}, err
	}
	store, err := s.open(t, u)
	if err != nil {
		return raftNode{}, err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.BatchApplyCh = raft.ServerID(transport.LocalAddr()), hclog.NewNullLogger(), true
	cached, _ := raft.NewLogCache(512, store) // Fails only for a size below 1.
	node, err := raft.NewRaft(config, idleFSM{}, cached, store, raft.NewDiscardSnapshotStore(), transport)
	if err != nil {
		return raftNode{}, errors.Join(err, store.Close())
	}
	return raftNode{node, store}, nil
}

// lead founds the cluster and waits to be elected.
func (n raftNode) lead(members raft.Configuration) error {
	if err := n.BootstrapCluster(members).Error(); err != nil {
		return err
	}
	// A follower whose timeout is shortened looks for its leader at once, which saves a second or two.
	config := n.ReloadableConfig()
	config.HeartbeatTimeout--
	if err := n.ReloadConfig(config); err != nil {
		return err
	}
	select {
	case <-n.LeaderCh():
		return n.Barrier(0).Error()
	case <-time.After(30 * time.Second):
		return errors.New("no leader was elected")
	}
}

func (n raftNode) Close() error { return errors.Join(n.Shutdown().Error(), n.store.Close()) }
