package txjournal_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shale/shale/internal/journal/journaltest"
	"github.com/shale/shale/segment"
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
