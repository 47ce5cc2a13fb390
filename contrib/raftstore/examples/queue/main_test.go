package main

import (
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var kills = flag.Int("kills", 6, "rounds of kill -9")

func TestMain(m *testing.M) {
	if os.Getenv(nodeEnv) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo(&out, 150))
	require.Contains(t, out.String(), "took 150 items, each once and in order")
}

// Each round kills the leader, a follower or all three while a request is under way.
func TestKillsLoseNothing(t *testing.T) {
	c, err := startCluster(t.TempDir())
	require.NoError(t, err)
	defer c.killAll()
	rng := rand.New(rand.NewPCG(1, 1))
	var acknowledged []string
	add := func(n int) {
		for range n {
			next := item(len(acknowledged))
			require.NoError(t, c.add(next))
			acknowledged = append(acknowledged, next)
		}
	}
	for round := range *kills {
		add(1 + rng.IntN(150))
		follower := names[(slices.Index(names, c.leader)+1)%len(names)]
		victims := [][]string{{c.leader}, {follower}, names}[round%3]

		// The next add sends this request again, and it must count once.
		c.nodes[c.leader].Go("Node.Do", Request{ID: c.lastID + 1, Item: item(len(acknowledged))}, new(string), nil)
		time.Sleep(time.Duration(rng.IntN(1000)) * time.Microsecond)
		for _, name := range victims {
			c.kill(name)
		}
		if len(victims) == 1 {
			add(rng.IntN(150))
		}
		for _, name := range victims {
			require.NoError(t, c.start(name))
		}
	}
	add(1)
	items, err := c.agreed()
	require.NoError(t, err)
	require.Equal(t, acknowledged, items)
}
