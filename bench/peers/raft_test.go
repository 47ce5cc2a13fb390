package main

import (
	"testing"

	"github.com/hashicorp/raft"
	raftbench "github.com/hashicorp/raft/bench"
	"github.com/stretchr/testify/require"
)

// fromOne moves each entry up by one, since raftbench.StoreLog begins at the index 0, which to raft means none.
type fromOne struct{ raft.LogStore }

func (s fromOne) StoreLog(e *raft.Log) error {
	e.Index++
	return s.LogStore.StoreLog(e)
}

// dropPrefixes stands in for raftbench.DeleteRange, whose log has gaps that only raft-boltdb can hold.
func dropPrefixes(b *testing.B, s raftStore) {
	entries := make([]*raft.Log, 3*b.N+1)
	for i := range entries {
		entries[i] = &raft.Log{Index: uint64(i + 1), Data: []byte("data")}
	}
	require.NoError(b, s.StoreLogs(entries))
	b.ResetTimer()
	for n := range uint64(b.N) {
		require.NoError(b, s.DeleteRange(3*n+1, 3*n+3))
	}
}

// BenchmarkRaft runs the benchmarks that hashicorp/raft provides for its stores.
func BenchmarkRaft(b *testing.B) {
	for _, bench := range []struct {
		name string
		run  func(*testing.B, raftStore)
	}{
		{"FirstIndex", func(b *testing.B, s raftStore) { raftbench.FirstIndex(b, s) }},
		{"LastIndex", func(b *testing.B, s raftStore) { raftbench.LastIndex(b, s) }},
		{"GetLog", func(b *testing.B, s raftStore) { raftbench.GetLog(b, s) }},
		{"StoreLog", func(b *testing.B, s raftStore) { raftbench.StoreLog(b, fromOne{s}) }},
		{"StoreLogs", func(b *testing.B, s raftStore) { raftbench.StoreLogs(b, s) }},
		{"DeleteRange", dropPrefixes},
		{"Set", func(b *testing.B, s raftStore) { raftbench.Set(b, s) }},
		{"Get", func(b *testing.B, s raftStore) { raftbench.Get(b, s) }},
		{"SetUint64", func(b *testing.B, s raftStore) { raftbench.SetUint64(b, s) }},
		{"GetUint64", func(b *testing.B, s raftStore) { raftbench.GetUint64(b, s) }},
	} {
		for _, s := range []system[raftStore]{shaleRaftStores, boltRaftStores, walRaftStores} {
			b.Run(bench.name+"/"+s.name, func(b *testing.B) {
				store, err := s.open(trial{dir: b.TempDir()}, usage{durable: true})
				require.NoError(b, err)
				b.ResetTimer()
				bench.run(b, store)
				b.StopTimer()
				require.NoError(b, store.Close())
			})
		}
	}
}
