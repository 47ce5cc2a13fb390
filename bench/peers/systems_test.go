package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// eachUsage runs a test on each system, in each mode, alone and with several writers.
func eachUsage[S any](t *testing.T, systems []system[S], test func(*testing.T, trial, system[S], usage)) {
	for _, s := range systems {
		for _, u := range []usage{{writers: 1}, {writers: 4}, {durable: true, writers: 1}, {durable: true, writers: 4}} {
			u.size = mixed
			t.Run(fmt.Sprintf("%s/durable=%t/writers=%d", s.name, u.durable, u.writers), func(t *testing.T) {
				test(t, trial{dir: t.TempDir(), duration: 20 * time.Millisecond, small: true}, s, u)
			})
		}
	}
}

// writeAll writes the records from u.writers goroutines.
func writeAll(t *testing.T, u usage, records [][]byte, write func([]byte) error) {
	var g errgroup.Group
	g.SetLimit(u.writers)
	for _, r := range records {
		g.Go(func() error { return write(r) })
	}
	require.NoError(t, g.Wait())
}

// requireSame allows any order where several goroutines wrote.
func requireSame(t *testing.T, u usage, want, got [][]byte) {
	if u.writers > 1 {
		want, got = slices.SortedFunc(slices.Values(want), bytes.Compare), slices.SortedFunc(slices.Values(got), bytes.Compare)
	}
	require.Equal(t, want, got)
}

func collect(into *[][]byte) func([]byte) {
	return func(b []byte) { *into = append(*into, bytes.Clone(b)) }
}

func TestLogsReadBack(t *testing.T) {
	eachUsage(t, []system[logStore]{shaleLogs, pebbleLogs, tidwallLogs, raftWALs}, func(t *testing.T, tr trial, s system[logStore], u usage) {
		want := newPool(u.size).batch(0, 200)
		l, err := s.open(tr, u)
		require.NoError(t, err)
		writeAll(t, u, want[:40], l.append)
		require.NoError(t, l.appendBatch(want[40:120]))
		require.NoError(t, l.appendBatch(want[120:]))
		require.NoError(t, l.Close())

		l, err = s.open(tr, u)
		require.NoError(t, err)
		defer l.Close()
		var replayed, got, viewed [][]byte
		require.NoError(t, l.replay(collect(&replayed)))
		requireSame(t, u, want, replayed)
		if l, ok := l.(indexedLog); ok {
			for i := range want {
				require.NoError(t, l.get(i+1, collect(&got)))
				require.NoError(t, l.view(i+1, collect(&viewed)))
			}
			require.Equal(t, replayed, got)
			require.Equal(t, replayed, viewed)
		}
	})
}

func TestLogsDropTheirFront(t *testing.T) {
	eachUsage(t, []system[logStore]{shaleLogs, tidwallLogs, raftWALs}, func(t *testing.T, tr trial, s system[logStore], u usage) {
		want := newPool(u.size).batch(0, 50)
		l, err := s.open(tr, u)
		require.NoError(t, err)
		defer l.Close()
		require.NoError(t, l.appendBatch(want))
		require.NoError(t, l.dropBefore(21))
		var got [][]byte
		require.NoError(t, l.replay(collect(&got)))
		require.Equal(t, want[20:], got)
	})
}

func TestPebbleLogRecyclesItsFiles(t *testing.T) {
	p, tr := newPool(128), trial{dir: t.TempDir()}
	l, err := openPebbleLog(tr, usage{writers: 1})
	require.NoError(t, err)
	for life := range 3 {
		require.NoError(t, l.appendBatch(p.batch(life, 10)))
		require.NoError(t, l.dropBefore(0))
	}
	require.NoError(t, l.Close())

	f, err := os.Open(l.(*pebbleLog).path(2))
	require.NoError(t, err)
	defer f.Close()
	r, err := record.NewReader(f, 2).Next()
	require.NoError(t, err)
	var first bytes.Buffer
	_, err = first.ReadFrom(r)
	require.NoError(t, err)
	require.Equal(t, p.at(2), first.Bytes())
}

func TestQueuesReadBack(t *testing.T) {
	all := []system[queueStore]{shaleQueues, bigqueues, dques, pebbleQueues, badgerQueues, boltQueues}
	eachUsage(t, all, func(t *testing.T, tr trial, s system[queueStore], u usage) {
		if s.name == bigqueues.name && (u.durable || u.writers > 1) {
			t.Skip("no job asks it of bigqueue")
		}
		want := newPool(u.size).batch(0, 40)
		q, err := s.open(tr, u)
		require.NoError(t, err)
		writeAll(t, u, want, q.add)
		require.NoError(t, q.Close())

		q, err = s.open(tr, u)
		require.NoError(t, err)
		var got [][]byte
		for range want {
			require.NoError(t, q.take(collect(&got)))
		}
		requireSame(t, u, want, got)
		require.NoError(t, q.Close())

		q, err = s.open(tr, u)
		require.NoError(t, err)
		defer q.Close()
		require.Error(t, q.take(collect(&got)), "what was taken is gone")
	})
}
