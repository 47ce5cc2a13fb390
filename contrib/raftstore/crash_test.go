package raftstore_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/shale/shale/contrib/raftstore"
	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/segment"
)

var stableKeys = []string{"CurrentTerm", "LastVoteCand"}

func entryKey(index uint64) string { return "entry " + strconv.FormatUint(index, 10) }

func digest(e *raft.Log) string {
	return crashtest.Digest(fmt.Appendf(nil, "%d %d %d %s %s %d", e.Index, e.Term, e.Type, e.Data, e.Extensions, e.AppendedAt.Unix()))
}

func readAll(s *raftstore.Store) (crashtest.State, error) {
	state := crashtest.State{}
	for _, key := range stableKeys {
		if value, err := s.Get([]byte(key)); err != nil {
			return nil, err
		} else if len(value) > 0 {
			state[key] = crashtest.Digest(value)
		}
	}
	first, _ := s.FirstIndex()
	last, err := s.LastIndex()
	var e raft.Log
	for i := max(first, 1); i <= last && err == nil; i++ {
		err = s.GetLog(i, &e)
		state[entryKey(i)] = digest(&e)
	}
	if err != nil {
		return state, err
	}
	commit, err := s.GetCommitIndex()
	if want := min(e.Term, last); err == nil && commit != want {
		return nil, fmt.Errorf("the commit index is %d, and entry %d was stored with %d", commit, last, want)
	}
	return state, err
}

func storeSome(s *raftstore.Store, r *crashtest.Run) error {
	last, _ := s.LastIndex()
	if last == 0 {
		last = r.Uint64N(20) // Low, so that indexes that were dropped are used again.
	}
	batch, change := randomEntries(r.Rand, last+1, 1+r.IntN(5), 12_000), crashtest.State{}
	commit := r.Uint64N(last + 6)
	for _, e := range batch {
		e.Term = commit // So readAll can tell what was staged for it.
		change[entryKey(e.Index)] = digest(e)
	}
	return r.Do(change, crashtest.Durable, func() error {
		if err := s.StageCommitIndex(commit); err != nil {
			return err
		}
		return s.StoreLogs(batch)
	})
}

func deleteRange(s *raftstore.Store, r *crashtest.Run, from, to uint64) error {
	change := crashtest.State{}
	for i := from; i <= to; i++ {
		change[entryKey(i)] = ""
	}
	return r.Do(change, crashtest.Durable, func() error { return s.DeleteRange(from, to) })
}

func vote(s *raftstore.Store, r *crashtest.Run) error {
	key, value := stableKeys[r.IntN(len(stableKeys))], r.Bytes(8+r.IntN(2)*r.IntN(3000))
	return r.Do(crashtest.State{key: crashtest.Digest(value)}, crashtest.Durable, func() error { return s.Set([]byte(key), value) })
}

var subject = crashtest.Subject[*raftstore.Store]{
	Open: func(dir string) (*raftstore.Store, error) { return raftstore.Open(dir, smallFiles) },
	Read: readAll,
	Step: func(s *raftstore.Store, r *crashtest.Run) error {
		first, _ := s.FirstIndex()
		last, _ := s.LastIndex()
		inside := first + r.Uint64N(last-first+1)
		switch op := r.IntN(12); {
		case op < 3:
			return vote(s, r)
		case op < 9 || last == 0:
			return storeSome(s, r)
		case op == 9:
			return deleteRange(s, r, first, inside)
		case op == 10:
			return deleteRange(s, r, inside, last)
		}
		return deleteRange(s, r, first, last)
	},
	Lane: func(key string) string { return strconv.FormatBool(strings.HasPrefix(key, "entry")) },
}

func TestCrashes(t *testing.T) {
	subject.Cuts(t)
	subject.Failures(t)
	subject.Kills(t)
	subject.PowerCuts(t)
	crashtest.Teeth(t, []crashtest.Tester{subject}, "< engine.") // The log's own syncs are tested with it.
}

// This drops no prefix. An old copy of the manifest can bring one back, which the log's own test of
// damage allows and checks, and which leaves a node as if it had died just before the call.
func TestDamage(t *testing.T) {
	keepsItsFront := subject
	keepsItsFront.Step = func(s *raftstore.Store, r *crashtest.Run) error {
		first, _ := s.FirstIndex()
		last, _ := s.LastIndex()
		switch op := r.IntN(10); {
		case op < 3:
			return vote(s, r)
		case op < 8 || first == last:
			return storeSome(s, r)
		}
		return deleteRange(s, r, last-r.Uint64N(last-first), last)
	}
	keepsItsFront.Damage(t, nil)
}

// On a full disk a node still votes, and drops what a snapshot has made needless.
func TestFullDisk(t *testing.T) {
	subject.FullDisk(t, storeSome, func(s *raftstore.Store, r *crashtest.Run) error {
		if err := vote(s, r); err != nil {
			return err
		}
		first, _ := s.FirstIndex()
		last, _ := s.LastIndex()
		return deleteRange(s, r, first, last)
	})
}

func TestClose(t *testing.T) {
	calls := []func(*raftstore.Store) error{
		func(s *raftstore.Store) error {
			last, err := s.LastIndex()
			if err != nil {
				return err
			}
			return s.StoreLogs(entries(last+1, last+3))
		},
		func(s *raftstore.Store) error { return s.DeleteRange(0, 0) },
		func(s *raftstore.Store) error { return s.StageCommitIndex(1) },
		func(s *raftstore.Store) error { return s.SetUint64([]byte("k"), 1) },
		func(s *raftstore.Store) error { _, err := s.Get([]byte("k")); return err },
		func(s *raftstore.Store) error { _, err := s.GetUint64([]byte("k")); return err },
		func(s *raftstore.Store) error { _, err := s.FirstIndex(); return err },
		func(s *raftstore.Store) error { _, err := s.GetCommitIndex(); return err },
	}
	subject.CloseRaces(t, calls...)

	s := open(t, t.TempDir())
	require.NoError(t, s.Close())
	for _, call := range calls {
		require.ErrorIs(t, call(s), segment.ErrClosed)
	}
	require.ErrorIs(t, s.GetLog(1, new(raft.Log)), segment.ErrClosed)
	require.ErrorIs(t, s.StoreLogs(nil), segment.ErrClosed)
}
