package txjournal_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/journal/journaltest"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

var modelSeeds = flag.Int("model.seeds", 6, "how many random runs to hold against the model")

func TestRandomRunsAgreeWithTheModel(t *testing.T) {
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 1))
			script := make([]byte, 2500)
			for i := range script {
				script[i] = byte(rng.Uint32())
			}
			dir := ""
			if seed%4 == 0 {
				dir, script = t.TempDir(), script[:1000]
			}
			must(t, journaltest.Play(t.Context(), dir, segment.SyncMode(seed%3), script))
		})
	}
}

// Commits that are under way meet compaction here, which a script cannot make them do.
func TestWritersBesideCompactionLeaveWhatALoadFinds(t *testing.T) {
	kinds := append(slices.Repeat([]txjournal.OpKind{txjournal.OpUpdate}, 12), txjournal.OpPut, txjournal.OpPut, txjournal.OpDelete)
	for seed := range uint64(*modelSeeds) / 3 {
		dir, opts := crashtest.TempDir(t), small(segment.SyncMode(seed%3))
		j := open(t, dir, opts)
		opts.Storage.ReadOnly = true
		follower := open(t, dir, opts)
		var writers sync.WaitGroup
		for writer := range uint64(8) {
			writers.Go(func() {
				rng := rand.New(rand.NewPCG(seed, writer))
				for range 150 {
					tx := j.Begin()
					for range 1 + rng.IntN(6) {
						kind := kinds[rng.IntN(len(kinds))]
						_ = journaltest.Do(tx, txjournal.Op{Kind: kind, ID: rng.Uint64N(40), Data: value(rng.Uint64(), rng.IntN(3000))}) // Commit reports it.
					}
					follower.Len()
					if err := tx.Commit(); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		copied := j.Stats().CopiedBytes
		want, err := readState(j)
		must(t, err, j.Close())
		for _, reader := range []*txjournal.Journal{follower, open(t, dir, opts)} {
			if got, err := readState(reader); err != nil || copied == 0 || !maps.Equal(got, want) {
				t.Errorf("seed %d, after %d bytes of copies: got %v and %v, want %v", seed, copied, got, err, want)
			}
		}
	}
}
