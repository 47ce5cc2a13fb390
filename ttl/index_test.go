package ttl

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The store's model has ten keys. This has enough for a tree of three levels, and to shrink all that grew.
func TestIndexAndScheduleThroughGrowthAndDecline(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	x := newIndex(nil)
	var s schedule
	want := map[string]*item{}
	for round, keep := range []int{90, 90, 50, 10, 0, 0, 0, 0, 0, 0, 0, 0, 50} {
		for range 40_000 {
			key := strconv.Itoa(rng.IntN(20_000))
			it := want[key]
			if rng.IntN(100) < keep {
				if it == nil {
					it = newItem(key, 0)
					want[key] = it
					x.insert(it)
				}
				s.setDeadline(it, instant(rng.IntN(1000)))
			} else if it != nil {
				delete(want, key)
				x.remove(it)
				s.setDeadline(it, never)
			}
			if len(s) > 0 && rng.IntN(4) == 0 {
				s.postpone()
			}
		}
		if !maps.Equal(x.byKey, want) || len(s) != len(want) {
			t.Fatalf("round %d: %d in the map and %d in the schedule, want %d", round, len(x.byKey), len(s), len(want))
		}
		for _, prefix := range []string{"", "1", "42", "x"} {
			var got []string
			for it := range x.from(prefix, "") {
				got = append(got, it.key)
			}
			keys := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(k string) bool { return !strings.HasPrefix(k, prefix) })
			if !slices.Equal(got, keys) {
				t.Fatalf("round %d: prefix %q gave %v, want %v", round, prefix, got, keys)
			}
		}
		if round == 1 && x.root.below[0].page.below == nil || len(want) == 0 && x.root.below != nil {
			t.Fatalf("round %d: %d items, and %d pages below the root", round, len(want), len(x.root.below))
		}
		for i, a := range s {
			if int(a.item.slot) != i || a.at > a.item.deadline || i > 0 && a.at < s[(i-1)/fanOut].at {
				t.Fatalf("round %d: slot %d is out of place", round, i)
			}
		}
	}
}
