package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTTLStoresKeepValueAndDeadline(t *testing.T) {
	eachUsage(t, ttlSystems, func(t *testing.T, tr trial, s system[ttlStore], u usage) {
		want := newPool(u.size).at(0)
		store, err := s.open(tr, u)
		require.NoError(t, err)
		require.NoError(t, store.set("key", want))
		require.NoError(t, store.touch("key", want))
		require.NoError(t, store.Close())

		store, err = s.open(tr, u)
		require.NoError(t, err)
		defer store.Close()
		got, left, err := store.get("key")
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.InEpsilon(t, keyLife.Seconds(), left.Seconds(), 0.1)
	})
}
