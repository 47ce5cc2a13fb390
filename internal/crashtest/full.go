package crashtest

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/simdisk"
)

// FullDisk fills the disk under a store, a simulated one and then real ones, and calls grow until
// it returns ErrNoSpace. With no byte free, the store must close, open, read and drain. Once there
// is room it must grow again without a reopen. Both functions make their changes through [Run.Do].
func (s Subject[S]) FullDisk(t *testing.T, grow, drain func(S, *Run) error) {
	t.Helper()
	eachSeed(t, "full simulated disk", "disks filled", func(t *testing.T, seed uint64) (int, error) {
		return 1, simulate(t, beginning(), seed, func(d *simdisk.Disk, r *Run) error {
			return s.outgrow(d.Path(storeName), r, grow, drain, func() (func() error, error) {
				d.SetCapacity(d.Used())
				return func() error { d.SetCapacity(math.MaxInt64); return nil }, nil
			})
		})
	})
	for kind, size := range map[string]int64{"ext4": 32 << 20, "xfs": 320 << 20} {
		t.Run("full "+kind, func(t *testing.T) {
			v := NewVolume(t, kind, size)
			if err := s.outgrow(filepath.Join(v.Dir, storeName), newRun(history{}, *firstSeed), grow, drain, v.Fill); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func (s Subject[S]) outgrow(dir string, r *Run, grow, drain func(S, *Run) error, fill func() (func() error, error)) error {
	store, err := s.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // It is closed already, unless a stage failed.
	var free func() error
	growSome := func() error {
		for range s.steps() {
			if err := grow(store, r); err != nil {
				return err
			}
		}
		return nil
	}
	growUntilFull := func() error {
		for range 1 << 20 {
			if err := grow(store, r); errors.Is(err, engine.ErrNoSpace) {
				r.Idle(2 * time.Second)
				return nil
			} else if err != nil {
				return err
			}
		}
		return errors.New("the store never ran out of space")
	}
	reopen := func() error {
		if err := r.Sync(store.Close); err != nil {
			return err
		}
		reopened, err := s.Open(dir)
		if err != nil {
			return err
		}
		store = reopened
		return s.recover(store, r)
	}
	for _, stage := range []struct {
		name string
		run  func() error
	}{
		{"grow", growSome},
		{"fill the disk", func() (err error) { free, err = fill(); return err }},
		{"grow until full", growUntilFull},
		{"reopen on the full disk", reopen},
		{"grow until full after the reopen", growUntilFull},
		{"drain on the full disk", func() error { return drain(store, r) }},
		{"grow until full after draining", growUntilFull},
		{"make room", func() error { return free() }},
		{"grow again", growSome},
		{"reopen with room", reopen},
		{"close", func() error { return store.Close() }},
	} {
		if err := stage.run(); err != nil {
			return fmt.Errorf("%s: %w", stage.name, err)
		}
	}
	return nil
}
