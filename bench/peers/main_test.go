package main

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEveryJobRuns(t *testing.T) {
	dir, raw := t.TempDir(), filepath.Join(t.TempDir(), "raw.json")
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-small", "-sustained", "-rounds=1", "-duration=1ms", "-dir", dir, "-json", raw}, &out))

	text, err := os.ReadFile(raw)
	require.NoError(t, err)
	var results []result
	require.NoError(t, json.Unmarshal(text, &results))
	registered := 0
	for _, jobs := range groups {
		registered += len(jobs)
	}
	require.Len(t, results, registered)
	for _, r := range results {
		require.Contains(t, out.String(), "| "+r.Job)
		require.Equal(t, shale, r.Scores[0].System, r.Job)
		for _, s := range r.Scores {
			require.Positive(t, s.Median, "%s: %s", r.Job, s.System)
		}
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestFlagsChoose(t *testing.T) {
	list := func(args ...string) (string, error) {
		var out strings.Builder
		err := run(t.Context(), append(args, "-list"), &out)
		return out.String(), err
	}
	got, err := list("-jobs=Queue: durable.* 64 ", "-systems=shale|bolt")
	require.NoError(t, err)
	require.Equal(t, "Queue: durable add 128 B, 64 writers [shale, bbolt]\n", got)
	_, err = list("-jobs=Disk: sustained")
	require.ErrorContains(t, err, "nothing matches")
	_, err = list("-jobs=Disk: sustained", "-sustained")
	require.NoError(t, err)
	_, err = list("-rounds=0")
	require.ErrorContains(t, err, "-rounds")
}

func TestSystemsTakeTurns(t *testing.T) {
	var order string
	counting := func(name string, figures ...float64) entry {
		return entry{system: name, run: func(t trial) (float64, error) {
			if t.reopened() {
				return 0, errors.New("the folder was used before")
			}
			order += name
			figure := figures[0]
			figures = figures[1:]
			return figure, os.WriteFile(filepath.Join(t.dir, name), nil, 0o600)
		}}
	}
	p := plan{dir: t.TempDir(), rounds: 3, small: true}
	r, err := p.measure(t.Context(), job{entries: []entry{counting("a", 9, 1, 2), counting("b", 5, 7, 6)}})
	require.NoError(t, err)
	require.Equal(t, "abbaab", order)
	require.Equal(t, []score{{"a", "", 2, []float64{9, 1, 2}}, {"b", "", 6, []float64{5, 7, 6}}}, r.Scores)
}

func TestTable(t *testing.T) {
	var out strings.Builder
	tab := table{out: &out}
	scores := func(ours, a, b, c float64) []score {
		return []score{{shale, "", ours, nil}, {"a", "", a, nil}, {"b", "Loses data.", b, nil}, {"c", "", c, nil}}
	}
	tab.row(result{Job: "met", Target: 2, Scores: scores(24.56e6, 300e3, 10e6, 999.9e3)})
	tab.row(result{Job: "missed", Target: 2, Note: "Why.", Scores: scores(1999, 1000, 20, 3)})
	tab.row(result{Job: "time", Unit: seconds, Scores: scores(50e-9, 2e-6, 150e-9, 1e-3)})
	tab.row(result{Job: "alone", Target: 2, Scores: scores(1, 0, 0, 0)[:1]})
	tab.footnotes()
	require.Equal(t, `| met | 24.6 M | b 10 M (1) | c 1 M | 2.45x | 2x | yes |
| missed (2) | 2 k | a 1 k | b 20 (1) | 1.99x | 2x | **no** |
| time | 50 ns | b 150 ns (1) | a 2 µs | 3.00x |  |  |
| alone | 1 |  |  |  | 2x |  |

1. Loses data.
2. Why.
`, out.String())
}

func TestRepeatCountsEachCall(t *testing.T) {
	var mu sync.Mutex
	seen := map[int]bool{}
	done, err := trial{duration: time.Millisecond}.repeat(8, func(i int) error {
		mu.Lock()
		defer mu.Unlock()
		seen[i] = true
		return nil
	})
	require.NoError(t, err)
	require.Len(t, seen, done.calls)

	_, err = trial{duration: time.Hour}.repeat(2, func(int) error { return os.ErrClosed })
	require.ErrorIs(t, err, os.ErrClosed)
}

func TestQuantiles(t *testing.T) {
	var h histogram
	for d := 100 * time.Microsecond; d > 0; d -= 100 {
		h.add(d)
	}
	require.Equal(t, 50*time.Microsecond, h.quantile(0.5))
	require.Equal(t, 99*time.Microsecond, h.quantile(0.99))
	require.Equal(t, 100*time.Microsecond, h.quantile(1))
}

func TestInputsVary(t *testing.T) {
	p, bytes, distinct := newPool(mixed), 0, map[string]bool{}
	for i := range poolSize {
		bytes += len(p.at(i))
		distinct[string(p.at(i))] = true
	}
	require.Len(t, distinct, poolSize)
	require.InEpsilon(t, mixed.mean(), bytes/poolSize, 0.1)
	require.Equal(t, p.at(poolSize+5), p.batch(poolSize-1, 10)[6])

	const n = 10_000
	hit := map[int]bool{}
	for i := range n {
		require.Less(t, scatter(i, n), n)
		hit[scatter(i, n)] = true
	}
	require.InEpsilon(t, n*(1-1/math.E), len(hit), 0.02, "as many as random draws would hit")
}
