package raftstore_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/shale/shale/contrib/raftstore"
)

func Example() {
	dir, _ := os.MkdirTemp("", "raft")
	defer func() { _ = os.RemoveAll(dir) }()

	store, err := raftstore.Open(dir, raftstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	// The one store is both the log and the stable store.
	node, err := startAlone(&raft.MockFSM{}, store, store, raft.NewInmemSnapshotStore())
	if err != nil {
		log.Fatal(err)
	}
	applied := node.Apply([]byte("hello"), 0)
	if err := errors.Join(applied.Error(), node.Shutdown().Error()); err != nil {
		log.Fatal(err)
	}

	var entry raft.Log
	err = store.GetLog(applied.Index(), &entry)
	fmt.Println(string(entry.Data), err)
	// Output: hello <nil>
}

// startAlone starts a cluster of one, and waits until it leads.
func startAlone(fsm raft.FSM, logs raft.LogStore, stable raft.StableStore, snapshots raft.SnapshotStore) (*raft.Raft, error) {
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = "a", "error"
	config.HeartbeatTimeout, config.LeaderLeaseTimeout = 10*time.Millisecond, 10*time.Millisecond
	address, transport := raft.NewInmemTransport("")
	node, err := raft.NewRaft(config, fsm, logs, stable, snapshots, transport)
	if err != nil {
		return nil, err
	}
	members := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: address}}}
	if err := node.BootstrapCluster(members).Error(); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return nil, err
	}
	<-node.LeaderCh()
	return node, nil
}

// A node can call Import at each start: only the first that finishes copies anything.
func ExampleImport() {
	dir, _ := os.MkdirTemp("", "raft")
	defer func() { _ = os.RemoveAll(dir) }()
	old, err := raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer old.Close()
	_ = old.StoreLog(&raft.Log{Index: 42, Term: 3})

	source := raftstore.Source{Logs: old, Stable: old}
	err = raftstore.Import(context.Background(), filepath.Join(dir, "shale"), source, raftstore.Options{})
	if err != nil && !errors.Is(err, fs.ErrExist) {
		log.Fatal(err)
	}

	store, err := raftstore.Open(filepath.Join(dir, "shale"), raftstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	fmt.Println(store.LastIndex())
	// Output: 42 <nil>
}
