package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJournalsReadBack(t *testing.T) {
	eachUsage(t, journalSystems, func(t *testing.T, tr trial, s system[journalStore], u usage) {
		const n = 50
		want := newPool(u.size).batch(0, n+1)
		j, err := filledJournal(tr, s, u, n)
		require.NoError(t, err)
		require.NoError(t, j.replace(n, want[n], 0))
		require.NoError(t, j.Close())

		j, err = s.open(tr, u)
		require.NoError(t, err)
		defer j.Close()
		var got [][]byte
		require.NoError(t, j.each(collect(&got)))
		require.Equal(t, want[1:], got)
		value, err := j.get(7)
		require.NoError(t, err)
		require.Equal(t, want[7], value)
	})
}
