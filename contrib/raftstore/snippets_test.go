package raftstore_test

import (
	"context"
	"errors"
	"io/fs"

	"github.com/hashicorp/raft"

	"github.com/shale/shale/contrib/raftstore"
)

// The code of docs/cluster.md, for the compiler to check.

func _(config *raft.Config, fsm raft.FSM, snapshots raft.SnapshotStore, transport raft.Transport) error {
	store, err := raftstore.Open("data/raft", raftstore.Options{})
	if err != nil {
		return err
	}
	defer store.Close() // After node.Shutdown.
	node, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
	return errors.Join(err, node.Shutdown().Error())
}

func _(ctx context.Context, old *raft.InmemStore) error {
	source := raftstore.Source{Logs: old, Stable: old}
	err := raftstore.Import(ctx, "data/raft", source, raftstore.Options{})
	if err != nil && !errors.Is(err, fs.ErrExist) { // ErrExist: an earlier start has done it.
		return err
	}
	return nil
}
