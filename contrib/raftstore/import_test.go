package raftstore_test

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"

	"github.com/shale/shale/contrib/raftstore"
	"github.com/shale/shale/internal/simdisk"
)

func openBolt(t *testing.T, path string) *raftboltdb.BoltStore {
	old, err := raftboltdb.NewBoltStore(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, old.Close()) })
	return old
}

// Real raft writes the old store, so its keys are whichever raft really uses.
func TestNodeMovesFromBoltDB(t *testing.T) {
	old, snapshots := openBolt(t, filepath.Join(t.TempDir(), "raft.db")), raft.NewInmemSnapshotStore()
	keys := &keySpy{StableStore: old, written: map[string]bool{}}
	run := func(logs raft.LogStore, stable raft.StableStore, command string) []string {
		var h history
		node, err := startAlone(&h, logs, stable, snapshots)
		require.NoError(t, err)
		require.NoError(t, node.Apply([]byte(command), 0).Error())
		require.NoError(t, node.Shutdown().Error())
		commands, _ := h.read()
		return commands
	}
	run(old, keys, "before")

	dir := t.TempDir()
	require.NoError(t, raftstore.Import(t.Context(), dir, raftstore.Source{Logs: old, Stable: old}, smallFiles))
	s := open(t, dir)
	require.Len(t, keys.written, 3)
	for key := range keys.written {
		want, err := old.Get([]byte(key))
		require.NoError(t, err)
		requireValue(t, s, key, string(want))
	}
	require.Equal(t, []string{"before", "after"}, run(s, s, "after"))
}

type keySpy struct {
	raft.StableStore
	written map[string]bool
}

func (s *keySpy) Set(key, value []byte) error {
	s.written[string(key)] = true
	return s.StableStore.Set(key, value)
}

func (s *keySpy) SetUint64(key []byte, value uint64) error {
	s.written[string(key)] = true
	return s.StableStore.SetUint64(key, value)
}

func TestImportStartsBehindTheLastGap(t *testing.T) {
	old, want, dir := openBolt(t, filepath.Join(t.TempDir(), "raft.db")), raft.NewInmemStore(), t.TempDir()
	tail := entries(1<<40, 1<<40+20)
	require.NoError(t, old.StoreLogs(append(entries(3, 9), tail...)))
	require.NoError(t, want.StoreLogs(tail))
	require.NoError(t, raftstore.Import(t.Context(), dir, raftstore.Source{Logs: old, Stable: old}, smallFiles))
	requireSameLog(t, want, open(t, dir))
}

// A failingSource fails after so many reads.
type failingSource struct {
	*raft.InmemStore
	reads int
}

var errSource = errors.New("the source failed")

func (s *failingSource) GetLog(index uint64, e *raft.Log) error {
	if s.reads--; s.reads < 0 {
		return errSource
	}
	return s.InmemStore.GetLog(index, e)
}

func TestUnfinishedImportIsRefusedAndCanBeRepeated(t *testing.T) {
	old, dir := raft.NewInmemStore(), t.TempDir()
	require.NoError(t, old.StoreLogs(randomEntries(rand.New(rand.NewPCG(1, 1)), 40, 300, 40_000)))
	require.NoError(t, old.SetUint64([]byte("CurrentTerm"), 7))
	require.NoError(t, old.SetUint64([]byte("applied"), 8))
	require.NoError(t, old.Set([]byte("owner"), []byte("me")))
	source := raftstore.Source{Logs: old, Stable: old, Keys: []string{"owner", "absent"}, Uint64Keys: []string{"applied"}}

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, raftstore.Import(canceled, dir, source, smallFiles), context.Canceled)
	for _, reads := range []int{0, 100, 590} {
		failing := raftstore.Source{Logs: &failingSource{old, reads}, Stable: old}
		require.ErrorIs(t, raftstore.Import(t.Context(), dir, failing, smallFiles), errSource)
		_, err := raftstore.Open(dir, smallFiles)
		require.ErrorIs(t, err, raftstore.ErrImportUnfinished)
	}

	require.NoError(t, raftstore.Import(t.Context(), dir, source, smallFiles))
	empty := raft.NewInmemStore()
	require.ErrorIs(t, raftstore.Import(t.Context(), dir, raftstore.Source{Logs: empty, Stable: empty}, smallFiles), fs.ErrExist)
	require.ErrorContains(t, raftstore.Import(t.Context(), dir, raftstore.Source{}, smallFiles), "needs both")
	s := open(t, dir)
	requireSameLog(t, old, s)
	requireNumber(t, s, "CurrentTerm", 7)
	requireNumber(t, s, "applied", 8)
	requireValue(t, s, "owner", "me")
}

func TestPowerCutsDuringAnImport(t *testing.T) {
	rng, old := rand.New(rand.NewPCG(1, 1)), raft.NewInmemStore()
	require.NoError(t, old.StoreLogs(randomEntries(rng, 40, 20, 9000)))
	require.NoError(t, old.SetUint64([]byte("CurrentTerm"), 7))
	source := raftstore.Source{Logs: old, Stable: old}

	var mu sync.Mutex
	var moments []*simdisk.Image
	d := simdisk.New()
	d.SetHook(func(simdisk.Call) error {
		mu.Lock()
		defer mu.Unlock()
		moments = append(moments, d.Snapshot())
		return nil
	})
	require.NoError(t, raftstore.Import(t.Context(), d.Path("raft"), source, smallFiles))
	require.NoError(t, d.Close())

	unfinished := 0
	for _, moment := range slices.Repeat(moments, 4) {
		d := moment.Cut(rng).Mount()
		dir := d.Path("raft")
		if s, err := raftstore.Open(dir, smallFiles); errors.Is(err, raftstore.ErrImportUnfinished) {
			unfinished++
		} else {
			require.NoError(t, err)
			require.NoError(t, s.Close())
		}
		// Import takes only an empty or unfinished store, so one that held a part would stay so.
		if err := raftstore.Import(t.Context(), dir, source, smallFiles); err != nil {
			require.ErrorIs(t, err, fs.ErrExist)
		}
		s := open(t, dir)
		requireSameLog(t, old, s)
		requireNumber(t, s, "CurrentTerm", 7)
		require.NoError(t, s.Close())
		require.NoError(t, d.Close())
	}
	require.Positive(t, unfinished)
}
