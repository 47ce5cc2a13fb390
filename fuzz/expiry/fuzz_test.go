package expiry

import (
	"flag"
	"math/rand/v2"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

var seeds = flag.Int("seeds", 16, "how many random workloads to run")

// FuzzExpiry runs the corpus as go-fuzz would, and then fuzzes with time passing.
func FuzzExpiry(f *testing.F) {
	for _, name := range []string{"always", "interval", "never"} {
		data, err := os.ReadFile("corpus/" + name)
		if err != nil || Fuzz(data) != 1 {
			f.Fatalf("input %q is not accepted: %v", name, err)
		}
		f.Add(data)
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
