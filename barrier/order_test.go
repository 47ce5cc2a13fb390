package barrier_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/fuzz/barriers"
)

var streams = flag.Uint64("streams", 120, "how many random streams to check")

type scenario struct {
	name        string
	channels    int
	input, want string
}

func TestAlignerScenarios(t *testing.T) {
	for _, s := range []scenario{
		{"F1 plain alignment", 3, "0:d 1:B1 1:d 2:d 0:B1 0:d 1:d 2:d 2:B1 2:d", "0 3 7 T1 2 5 6 9"},
		{"F2 one channel", 1, "0:B2 0:d 0:B2 0:B1 0:C2 0:C4 0:d 0:B4 0:B5 0:E", "T2 1 A4/cancel 6 T5 9"},
		{"F3 newer barrier", 3, "0:B1 0:d 1:B2 1:d 2:B1 2:d 0:B2 0:d 2:B2 2:d", "A1/sub 1 5 T2 3 7 9"},
		{"F4 repeated barrier", 2, "0:B1 0:d 0:B1 0:d 1:d 1:B1 1:d", "4 T1 1 3 6"},
		{"F5 cancel of the current", 3, "0:B1 0:d 1:C1 2:B1 2:d 1:B2 1:d 0:C1 0:B2 2:B2", "A1/cancel 1 4 T2 6"},
		{"F6 cancel comes first", 2, "1:C3 0:B3 0:d 0:C3 0:B4 0:d 1:d 1:B4", "A3/cancel 2 6 T4 5"},
		{"F7 newer cancel", 3, "0:B1 0:d 1:C2 1:d 2:B1 2:B2 2:d 0:B2 0:d", "A1/sub A2/cancel 1 3 6 8"},
		{"F8 cancel on a blocked channel", 2, "0:B1 0:C1 0:d 0:C2 0:d 1:B1 1:B2 1:d", "T1 2 A2/cancel 4 7"},
		{"F9 end aborts", 3, "0:B1 0:d 1:B1 2:E 1:d 1:B2 1:d 0:d 0:B2 0:E 1:B3 1:E", "A1/eos 3 1 4 7 T2 6 9 T3 11"},
		{"F10 end on a blocked channel", 2, "0:B1 0:d 0:E 1:d 1:B1 1:B2 1:d 1:E", "3 T1 1 2 T2 6 7"},
		{"F11 nested replay", 3, "0:B1 1:B1 0:B2 0:d 1:d 0:d 1:B3 0:d 1:d 2:B1 2:d 0:B3 2:B3", "T1 4 A2/sub 3 5 7 10 T3 8"},
		{"F12 input ends", 2, "0:B1 0:d 0:B2 0:d 0:C3 0:d 1:d", "6 A1/eos 1 3 A3/cancel 5"},
		{"F13 limit", 2, "0:B1 0:d60 0:d40 1:B1 0:B2 0:d60 1:d500 0:d41 1:B2 1:d", "T1 1 2 6 A2/limit 5 7 9"},
		{"F14 limit counts once", 3, "0:B1 1:B1 0:B2 0:B4 0:d50 1:B3 1:d20 2:B1 2:d", "T1 A2/sub A3/sub 6 8 A4/eos 4"},
		{"limit passed again in a replay", 2, "0:B1 0:B2 0:d101 1:d", "A1/limit A2/limit 2 3"},
		{"id 0", 2, "0:B0 0:d 1:d 1:B0", "2 T0 1"},
		{"highest id", 2, "0:B9223372036854775807 0:d 1:d 1:B9223372036854775807 1:d", "2 T9223372036854775807 1 4"},
		{"no input", 2, "", ""},
	} {
		for _, limit := range []int64{0, 1} {
			t.Run(fmt.Sprint(s.name, "/MemoryLimit ", limit), func(t *testing.T) {
				opts := barrier.Options{Dir: t.TempDir(), MemoryLimit: limit, MaxHeld: 100}
				start(t, aligner, script(s.channels, s.input), opts).finish(t, s.want)
			})
		}
	}
}

func TestTrackerScenarios(t *testing.T) {
	for _, s := range []scenario{
		{"K1 overlap", 2, "0:B1 0:d 0:B2 1:B1 1:d 1:B2 0:B3 0:B4 1:B4 1:B3 1:d", "1 T1 4 T2 A3/sub T4 10"},
		{"K2 cancel sweeps", 3, "0:B1 0:B2 0:d 1:C3 2:C1 2:C3 0:B3 0:B4 1:B4 2:B4", "2 A1/cancel A2/cancel A3/cancel T4"},
		{"K3 distinct and ended channels", 2, "0:B1 0:B1 1:E 0:B2 0:d", "T1 2 T2 4"},
		{"K4 too many pending", 2, series("0:B%d", 1, 51) + " 1:B1 1:B2", "A1/limit T2 " + series("A%d/eos", 3, 51)},
		{"a repeated barrier counts once", 2, "0:B1 0:B1 0:d 0:E 1:d", "2 3 4 A1/eos"},
		{"an end completes several", 3, "0:B1 0:B2 0:B3 1:B2 1:B3 2:E", "A1/sub T2 T3 5"},
		{"one channel ignores stale markers", 1, "0:B2 0:B2 0:B1 0:C2 0:C4 0:B4", "T2 A4/cancel"},
	} {
		t.Run(s.name, func(t *testing.T) {
			start(t, tracker, script(s.channels, s.input), barrier.Options{}).finish(t, s.want)
		})
	}
}

func series(format string, first, last int) string {
	var words []string
	for i := first; i <= last; i++ {
		words = append(words, fmt.Sprintf(format, i))
	}
	return strings.Join(words, " ")
}

// TestRandomStreams holds random streams to the fuzz target's checks. Skipped barriers, cancels and
// ends are the highest bytes, and are thinned out so that alignments can nest and complete.
func TestRandomStreams(t *testing.T) {
	for seed := range *streams {
		rng := rand.New(rand.NewPCG(seed, 0))
		data, rarity := make([]byte, 3+rng.IntN(400)), 1<<rng.IntN(7)
		for i := range data {
			if data[i] = byte(rng.Uint32()); data[i] >= 27*8 && rng.IntN(rarity) > 0 {
				data[i] = byte(rng.IntN(27 * 8))
			}
		}
		if err := barriers.Check(data); err != nil {
			t.Fatalf("seed %d: %.2000v", seed, err)
		}
	}
}
