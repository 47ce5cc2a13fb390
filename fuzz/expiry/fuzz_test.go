package expiry

import (
	"flag"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/fuzz/internal/corpus"
)

var seeds = flag.Int("seeds", 16, "how many random workloads to run")

func FuzzCalls(f *testing.F) { corpus.Run(f, Fuzz) }

func FuzzExpiry(f *testing.F) {
	for seed := range 3 {
		f.Add(workload(seed)[:200])
	}
	f.Fuzz(checkOnFakeTime)
}

func TestModel(t *testing.T) {
	for seed := range *seeds {
		if checkOnFakeTime(t, workload(seed)); t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func workload(seed int) []byte {
	data := make([]byte, 1500)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // Never fails.
	return data
}

func checkOnFakeTime(t *testing.T, data []byte) {
	synctest.Test(t, func(t *testing.T) {
		if err := Check(data, func(d time.Duration) { time.Sleep(d); synctest.Wait() }); err != nil {
			t.Error(err)
		}
	})
}
