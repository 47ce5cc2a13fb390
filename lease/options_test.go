package lease_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/ttl"
)

// The rows are Drill's, whose shares round to the nearest byte: in the third, its slots come to 1,001.
func TestMemoryShares(t *testing.T) {
	for _, c := range []struct {
		memory       int64
		pools        []lease.Pool
		reserve      float64
		small, large int64
	}{
		{8 << 30, smallAndLarge(4, 2, 10), 0.2, 286_331_153, 2_863_311_530},
		{1e9, smallAndLarge(100, 10, 10), 0.2, 4_000_000, 40_000_000},
		{1000, smallAndLarge(3, 1, 2.5), 0, 181, 454},
		{8 << 30, slots(2), 0, 4 << 30, 4 << 30},
		{math.MaxInt64, slots(1), 0, math.MaxInt64, math.MaxInt64},
		{0, slots(1), 0, 0, 0},
	} {
		q := newQueue(t, lease.Options{Memory: c.memory, Reserve: c.reserve, Pools: c.pools})
		for cost, share := range map[float64]int64{0: c.small, 9.999: c.small, 10: c.large, math.Inf(1): c.large} {
			want(t, "DefaultQueryMemory", q.DefaultQueryMemory(cost), share)
			l, err := q.Enqueue(t.Context(), "", cost)
			must(t, err)
			want(t, "Memory", l.Memory(), share)
			must(t, l.Release())
		}
	}
}

func TestAllSlotsFitTogether(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		opts := lease.Options{
			Memory:  rng.Int64() >> rng.IntN(63),
			Reserve: rng.Float64(),
			Pools:   smallAndLarge(1+rng.Int()>>(1+rng.IntN(63)), 1+rng.IntN(9), math.Exp(rng.NormFloat64()*9)),
		}
		stats, sum := newQueue(t, opts).Stats(), new(big.Int)
		for _, p := range stats.Pools {
			sum.Add(sum, new(big.Int).Mul(big.NewInt(int64(p.Slots)), big.NewInt(p.Memory)))
		}
		if sum.Cmp(big.NewInt(stats.Memory)) > 0 || stats.Memory > opts.Memory {
			t.Fatalf("%+v gives %+v", opts, stats)
		}
	}
}

func TestDefaults(t *testing.T) {
	q := newQueue(t, lease.Options{MinOperatorMemory: 40 << 20})
	want(t, "Enabled", q.Enabled(), true)
	want(t, "MinOperatorMemory", q.MinOperatorMemory(), 40<<20)
	want(t, "slots", q.Stats().Pools[0].Slots, runtime.GOMAXPROCS(0))
}

func TestBadInputIsRefusedByName(t *testing.T) {
	refused := func(err error, name string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got error %v, want one that names %s", err, name)
		}
	}
	backend := struct{ ttl.Backend }{}
	for _, c := range []struct {
		name string
		opts lease.Options
	}{
		{"Memory", lease.Options{Memory: -1}},
		{"Reserve", lease.Options{Reserve: -0.1}},
		{"Reserve", lease.Options{Reserve: 1}},
		{"Reserve", lease.Options{Reserve: math.NaN()}},
		{"MinOperatorMemory", lease.Options{MinOperatorMemory: -1}},
		{"Timeout", lease.Options{Timeout: -1}},
		{"MaxWaiters", lease.Options{MaxWaiters: -1}},
		{"Name", lease.Options{Name: "without a backend"}},
		{"TTL", lease.Options{TTL: time.Second}},
		{"TTL", lease.Options{Backend: backend, TTL: -time.Second}},
		{"TTL", lease.Options{Backend: backend, TTL: 10}},
		{"TTL", lease.Options{Backend: backend, TTL: math.MaxInt64}},
	} {
		_, err := lease.New(c.opts)
		refused(err, "option "+c.name)
	}

	q := newQueue(t, lease.Options{Memory: 10, Pools: slots(1)})
	for name, pools := range map[string][]lease.Pool{
		`"a": Slots`:      {{Name: "a"}},
		`Name "a"`:        {{Name: "a", Slots: 1}, {Name: "a", Slots: 1, MinCost: 1}},
		"same MinCost":    {{Name: "a", Slots: 1}, {Name: "b", Slots: 1}},
		"MinCost NaN":     {{Slots: 1, MinCost: math.NaN()}},
		"MinCost -1":      {{Slots: 1, MinCost: -1}},
		"Weight NaN":      {{Slots: 1, Weight: math.NaN()}},
		"Weight -1":       {{Slots: 1, Weight: -1}},
		"Weight +Inf":     {{Slots: 1, Weight: math.Inf(1)}},
		"Name is not UTF": {{Slots: 1, Name: "\xff"}},
	} {
		_, err := lease.New(lease.Options{Pools: pools})
		refused(err, name)
		refused(q.SetPools(pools), name)
	}
	refused(q.SetPools(nil), "no pool")
	refused(q.SetMemoryPerNode(-1), "memory")
	for _, cost := range []float64{-1, math.NaN()} {
		_, err := q.Enqueue(t.Context(), "", cost)
		refused(err, "cost")
		want(t, "memory for such a cost", q.DefaultQueryMemory(cost), 0)
	}
	want(t, "memory after the refusals", q.DefaultQueryMemory(0), 10)
}
