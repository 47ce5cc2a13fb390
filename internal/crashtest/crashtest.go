// Package crashtest checks that a store keeps its promises through power cuts, failing calls,
// damage, full disks and the death of its process. A store describes itself once, as a [Subject]:
//
//	s := crashtest.Subject[*Store]{
//		Open: func(dir string) (*Store, error) { return Open(dir, Options{}) },
//		Read: readAll,
//		Step: func(s *Store, r *crashtest.Run) error {
//			key, value := strconv.Itoa(r.IntN(20)), r.Bytes(r.IntN(9000))
//			change := crashtest.State{key: crashtest.Digest(value)}
//			return r.Do(change, crashtest.Durable, func() error { return s.Put(key, value) })
//		},
//	}
//	s.Cuts(t)
//	s.Failures(t)
//	s.Kills(t)
//
// Each check is a subtest. Those on the simulated disk fake time and seed crypto/rand, so they
// cannot be part of a parallel test.
package crashtest

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"testing"

	"github.com/cespare/xxhash/v2"
)

var (
	firstSeed = flag.Uint64("crash.seed", 1, "the first seed of each crash test")
	seeds     = flag.Int("crash.seeds", 1, "how many seeds each simulated crash test runs")
	thorough  = flag.Bool("crash.thorough", false, "try every case where a quick run takes a sample")
	realCuts  = flag.Int("crash.cuts", 2, "how many real power cuts or kills each test makes")
)

// A State is what a store holds, as keys and values of the test's choosing.
// As a change to a store, it lists the keys that change, and "" deletes one.
type State map[string]string

// Digest returns a short value that stands for data in a State.
func Digest(data []byte) string { return fmt.Sprintf("%d:%08x", len(data), uint32(xxhash.Sum64(data))) }

// A Subject is a kind of store and a workload for it. After a crash the store must hold what some
// prefix of the workload's changes gives, and that prefix must include all that was promised.
type Subject[S io.Closer] struct {
	// Open creates or recovers the store. Small files make for more rolls and quicker tests.
	Open func(dir string) (S, error)
	// Read returns all that the store holds.
	Read func(S) (State, error)
	// Step makes a few calls, each change through [Run.Do]. It keeps no state of its own, since it
	// also goes on from recovered stores: it asks the store, or [Run.Get].
	Step func(S, *Run) error
	// Steps is the length of the workload. The default is 40.
	Steps int

	// Lane, if set, sorts the keys into lanes. Each lane recovers to a prefix of its own, as a
	// queue's items and its cursor do. Writers that run at the same time need a lane each.
	Lane func(key string) string
	// Hidden, if set, reports that a store in the state found cannot show key, as a queue cannot
	// show an item before its cursor.
	Hidden func(found State, key string) bool
}

func (s Subject[S]) steps() int { return cmp.Or(s.Steps, 40) }

// recover reads a store that was just opened, holds it against the run's history, and goes on from it.
func (s Subject[S]) recover(store S, r *Run) error {
	found, err := s.Read(store)
	if err != nil {
		return fmt.Errorf("read: %w", err)
	}
	settled, err := r.history().settle(found, s.Lane, s.Hidden)
	if err == nil {
		r.restart(settled)
	}
	return err
}

// eachSeed runs a check in a subtest, for each seed that the flags ask for, and logs its count.
func eachSeed(t *testing.T, name, unit string, check func(t *testing.T, seed uint64) (int, error)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		total := 0
		for seed := *firstSeed; seed < *firstSeed+uint64(*seeds); seed++ {
			n, err := check(t, seed)
			if err != nil {
				t.Fatalf("with -crash.seed=%d: %v", seed, err)
			}
			total += n
		}
		t.Logf("%d %s", total, unit)
	})
}
