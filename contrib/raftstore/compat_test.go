package raftstore_test

import (
	"flag"
	"os"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

var create = flag.Bool("create", false, "write the checked-in store if it is missing")

// The store that format version 1 wrote is never written again.
func TestStoredDataKeepsOpening(t *testing.T) {
	const stored = "testdata/v1"
	want := entries(7, 9)
	want[1].Type, want[1].Extensions = raft.LogConfiguration, []byte("extension")
	if _, err := os.Stat(stored); *create && err != nil {
		s := open(t, stored)
		require.NoError(t, s.StoreLogs(want))
		require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 3))
		require.NoError(t, s.Close())
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(stored)))
	s := open(t, dir)
	for _, entry := range want {
		var got raft.Log
		require.NoError(t, s.GetLog(entry.Index, &got))
		require.Equal(t, *entry, got)
	}
	term, err := s.GetUint64([]byte("CurrentTerm"))
	require.NoError(t, err)
	require.EqualValues(t, 3, term)
}
