package raftstore_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shale/shale/contrib/raftstore"
	"github.com/shale/shale/segment"
)

var smallFiles = raftstore.Options{Storage: segment.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}}

func open(t *testing.T, dir string) *raftstore.Store {
	t.Helper()
	s, err := raftstore.Open(dir, smallFiles)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// entries returns those from first to last.
func entries(first, last uint64) (all []*raft.Log) {
	for i := first; i <= last; i++ {
		all = append(all, &raft.Log{Index: i, Term: 1, Data: fmt.Append(nil, "entry ", i)})
	}
	return all
}

func randomBytes(rng *rand.Rand, limit int) []byte {
	var b []byte
	for range rng.IntN(2) * rng.IntN(limit) {
		b = append(b, byte(rng.Uint32()))
	}
	return b
}

func randomEntries(rng *rand.Rand, first uint64, n, size int) (all []*raft.Log) {
	for i := range uint64(n) {
		e := &raft.Log{Index: first + i, Term: rng.Uint64(), Type: raft.LogType(rng.IntN(6)), Data: randomBytes(rng, size), Extensions: randomBytes(rng, 50)}
		if rng.IntN(4) > 0 {
			e.AppendedAt = time.Unix(rng.Int64N(1<<36)-1<<35, rng.Int64N(1e9))
		}
		all = append(all, e)
	}
	return all
}

func bounds(t *testing.T, s raft.LogStore) (first, last uint64) {
	t.Helper()
	first, err := s.FirstIndex()
	require.NoError(t, err)
	last, err = s.LastIndex()
	require.NoError(t, err)
	return first, last
}

func requireBounds(t *testing.T, s raft.LogStore, wantFirst, wantLast uint64) {
	t.Helper()
	first, last := bounds(t, s)
	require.Equal(t, []uint64{wantFirst, wantLast}, []uint64{first, last})
}

// requireSameLog also looks just outside the log, where the errors must be the same value.
func requireSameLog(t *testing.T, want, got raft.LogStore) {
	t.Helper()
	first, last := bounds(t, want)
	requireBounds(t, got, first, last)
	var e raft.Log // Reused, so that a field that GetLog does not set shows.
	for i := max(first, 1) - 1; i <= last+1; i++ {
		var wantEntry raft.Log
		wantErr, err := want.GetLog(i, &wantEntry), got.GetLog(i, &e)
		require.True(t, wantErr == err, "entry %d: %v in place of %v", i, err, wantErr) //nolint:errorlint // Raft compares with ==.
		if err == nil {
			require.Equal(t, wantEntry, e)
		}
	}
}

func TestAgreesWithRaftsInmemStore(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, dir, model := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), raft.NewInmemStore()
			s := open(t, dir)
			deleteRange := func(from, to uint64) {
				require.NoError(t, model.DeleteRange(from, to))
				require.NoError(t, s.DeleteRange(from, to))
			}
			for range 200 {
				first, last := bounds(t, model)
				inside, key := first+rng.Uint64N(last-first+1), []byte{byte(rng.IntN(4))}
				switch op := rng.IntN(20); {
				case op < 10 || last == 0:
					if last == 0 {
						last = rng.Uint64N(1 << rng.IntN(60))
					}
					batch := randomEntries(rng, last+1, rng.IntN(9), 1<<rng.IntN(17))
					require.NoError(t, model.StoreLogs(batch))
					require.NoError(t, s.StoreLogs(batch))
				case op < 12:
					deleteRange(first-rng.Uint64N(2), inside)
				case op < 14:
					deleteRange(inside, last+rng.Uint64N(2))
				case op < 15:
					deleteRange(first, last)
				case op < 18:
					value, number := randomBytes(rng, 2000), rng.Uint64()
					require.NoError(t, model.Set(key, value))
					require.NoError(t, s.Set(key, value))
					require.NoError(t, model.SetUint64(append(key, '#'), number))
					require.NoError(t, s.SetUint64(append(key, '#'), number))
				default:
					require.NoError(t, s.Close())
					s = open(t, dir)
				}
				requireSameLog(t, model, s)
				wantValue, _ := model.Get(key) // It reports a missing key as an error.
				wantNumber, _ := model.GetUint64(append(key, '#'))
				requireValue(t, s, string(key), string(wantValue))
				requireNumber(t, s, string(key)+"#", wantNumber)
			}
		})
	}
}

func requireValue(t *testing.T, s raft.StableStore, key, want string) {
	t.Helper()
	got, err := s.Get([]byte(key))
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func requireNumber(t *testing.T, s raft.StableStore, key string, want uint64) {
	t.Helper()
	got, err := s.GetUint64([]byte(key))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestRefusedWritesChangeNothing(t *testing.T) {
	s := open(t, t.TempDir())
	require.ErrorContains(t, s.StoreLogs(entries(0, 3)), "out of range")
	require.ErrorContains(t, s.StoreLog(&raft.Log{Index: math.MaxUint64}), "out of range")
	requireBounds(t, s, 0, 0)

	require.NoError(t, s.StoreLogs(entries(5, 9)))
	require.ErrorContains(t, s.StoreLogs(entries(11, 12)), "next index is 10")
	require.ErrorContains(t, s.StoreLogs(entries(9, 12)), "next index is 10")
	require.ErrorContains(t, s.StoreLogs(append(entries(10, 11), entries(13, 13)...)), "next index is 12")
	require.ErrorContains(t, s.DeleteRange(6, 8), "gap")
	huge, megabyte := entries(10, 1034), make([]byte, 1<<20)
	for _, e := range huge {
		e.Data = megabyte
	}
	require.ErrorIs(t, s.StoreLogs(huge), segment.ErrTooLarge)
	requireBounds(t, s, 5, 9)

	require.NoError(t, s.Set([]byte("k"), []byte("kept")))
	require.ErrorIs(t, s.Set([]byte("k"), make([]byte, 1<<16+1)), segment.ErrTooLarge)
	requireValue(t, s, "k", "kept")
	_, err := s.GetUint64([]byte("k"))
	require.ErrorContains(t, err, "not a number")
}

func TestRangesOutsideTheLog(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, s.DeleteRange(0, math.MaxUint64))
	require.NoError(t, s.StoreLogs(entries(5, 9)))
	for _, r := range [][2]uint64{{0, 0}, {1, 4}, {10, math.MaxUint64}, {8, 6}} {
		require.NoError(t, s.DeleteRange(r[0], r[1]))
		requireBounds(t, s, 5, 9)
	}
	require.Equal(t, raft.ErrLogNotFound, s.GetLog(math.MaxUint64, new(raft.Log)))
	require.NoError(t, s.DeleteRange(0, math.MaxUint64))
	requireBounds(t, s, 0, 0)
	require.NoError(t, s.StoreLogs(entries(2, 3)))
	requireBounds(t, s, 2, 3)
}

func TestLargestValueSurvives(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	value := bytes.Repeat([]byte{7}, 16_400)
	for s.Set(nil, value) != nil {
		value = value[1:]
		require.Greater(t, len(value), 16_000)
	}
	require.NoError(t, s.Close())
	requireValue(t, open(t, dir), "", string(value))
}

func TestBytesBelongToTheCaller(t *testing.T) {
	s := open(t, t.TempDir())
	data := []byte("data")
	require.NoError(t, s.StoreLog(&raft.Log{Index: 1, Data: data, Extensions: data}))
	require.NoError(t, s.Set([]byte("k"), data))
	clear(data)
	value, err := s.Get([]byte("k"))
	require.NoError(t, err)
	clear(value)
	requireValue(t, s, "k", "data")

	var e raft.Log
	require.NoError(t, s.GetLog(1, &e))
	require.NoError(t, s.Close())
	require.Equal(t, "data!", string(append(e.Extensions, '!')))
	require.Equal(t, "data", string(e.Data))
}

func TestCommitIndex(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	requireCommit := func(want uint64) {
		t.Helper()
		got, err := s.GetCommitIndex()
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	require.NoError(t, s.StageCommitIndex(3))
	requireCommit(0)
	require.NoError(t, s.StoreLogs(entries(1, 5)))
	requireCommit(3)

	require.NoError(t, s.StageCommitIndex(5))
	require.NoError(t, s.Close())
	s = open(t, dir)
	requireCommit(3) // What is staged is never saved alone.
	require.NoError(t, s.StoreLogs(entries(6, 7)))
	requireCommit(3)

	require.NoError(t, s.StageCommitIndex(100))
	require.NoError(t, s.StoreLogs(entries(8, 8)))
	requireCommit(8)
	require.NoError(t, s.DeleteRange(7, 8))
	requireCommit(3)
}

// A leader reads for its followers while it appends, and while a snapshot drops the front.
func TestReadsBesideWrites(t *testing.T) {
	s := open(t, t.TempDir())
	payload := func(index uint64) []byte { return bytes.Repeat(fmt.Append(nil, index), 300) }
	var wg sync.WaitGroup
	var done atomic.Bool
	repeat := func(step func(first, last uint64)) {
		wg.Go(func() {
			for !done.Load() && !t.Failed() {
				first, _ := s.FirstIndex()
				last, _ := s.LastIndex()
				step(first, last)
				time.Sleep(10 * time.Microsecond)
			}
		})
	}
	repeat(func(first, last uint64) {
		for _, index := range []uint64{first, last} {
			var e raft.Log
			if err := s.GetLog(index, &e); err != raft.ErrLogNotFound { //nolint:errorlint // Raft compares with ==.
				assert.NoError(t, err)
				assert.Equal(t, payload(index), e.Data)
			}
		}
	})
	repeat(func(first, last uint64) {
		if first > 0 && last > first+100 {
			assert.NoError(t, s.DeleteRange(first, last-50))
		}
	})
	for i := uint64(1); i <= 1000 && !t.Failed(); i++ {
		assert.NoError(t, s.StoreLog(&raft.Log{Index: i, Data: payload(i)}))
		if i%97 == 0 {
			assert.NoError(t, s.DeleteRange(i, i))
			assert.NoError(t, s.StoreLog(&raft.Log{Index: i, Data: payload(i)}))
		}
	}
	done.Store(true)
	wg.Wait()
}

func TestOpenRefuses(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "raft")
	for option, storage := range map[string]segment.Options{
		"Sync": {Sync: segment.SyncInterval}, "ReadOnly": {ReadOnly: true}, "SegmentSize": {SegmentSize: 1},
	} {
		_, err := raftstore.Open(dir, raftstore.Options{Storage: storage})
		require.ErrorContains(t, err, "option "+option)
		require.NoDirExists(t, dir)
	}

	s := open(t, dir)
	_, err := raftstore.Open(dir, smallFiles)
	require.ErrorIs(t, err, segment.ErrLocked)
	require.NoError(t, s.Close())
	_, err = segment.Open(dir, segment.Options{})
	require.ErrorIs(t, err, segment.ErrFormat)

	dir = t.TempDir()
	log, err := segment.Open(dir, segment.Options{})
	require.NoError(t, err)
	require.NoError(t, log.Close())
	_, err = raftstore.Open(dir, smallFiles)
	require.ErrorIs(t, err, segment.ErrFormat)
	require.NoFileExists(t, filepath.Join(dir, "shale.stable"))
}

// A node that has voted, and has no entry yet, must not come back as a new one.
func TestALostVoteIsDamage(t *testing.T) {
	for _, name := range []string{"shale.stable", "shale.manifest"} {
		dir := t.TempDir()
		s := open(t, dir)
		require.NoError(t, s.SetUint64([]byte("LastVoteTerm"), 7))
		require.NoError(t, s.Close())
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
		for range 2 {
			_, err := raftstore.Open(dir, smallFiles)
			require.ErrorIs(t, err, segment.ErrCorrupt, name)
		}
	}
}
