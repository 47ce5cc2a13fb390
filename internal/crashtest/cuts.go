package crashtest

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/simdisk"
)

// sample yields n of the items, in their order, or all of them in a thorough run.
func sample[T any](rng *rand.Rand, items []T, n int) iter.Seq[T] {
	return func(yield func(T) bool) {
		for i, item := range items {
			if *thorough || rng.IntN(len(items)-i) < n {
				if n--; !yield(item) {
					return
				}
			}
		}
	}
}

// Cuts runs the workload on the simulated disk and, at each call to the disk and after each step,
// kills the process and cuts the power. It recovers and writes on from each, and crashes once more,
// both during that recovery and after it.
func (s Subject[S]) Cuts(t *testing.T) {
	t.Helper()
	eachSeed(t, "cuts", "crashes", func(t *testing.T, seed uint64) (int, error) {
		x := explorer[S]{Subject: s, t: t, rng: rand.New(rand.NewPCG(seed, 2))}
		err := x.cuts(300 / slowdown)
		return x.crashes, keep(t, err)
	})
}

// An explorer follows a store from crash to crash.
type explorer[S io.Closer] struct {
	Subject[S]
	t       *testing.T
	rng     *rand.Rand
	hook    simdisk.Hook // for every life
	crashes int
}

func (x *explorer[S]) cuts(limit int) error {
	defer oneProcessor()()
	moments, err := x.live(x.t, beginning(), life{seed: x.rng.Uint64(), steps: x.steps(), record: true, hook: x.hook})
	if err != nil {
		return err
	}
	if exposed := slices.DeleteFunc(slices.Clone(moments), func(m moment) bool { return !m.exposed }); len(exposed) > 0 {
		moments = exposed
	}
	for m := range sample(x.rng, moments, limit) {
		if err := x.crashTwice(m); err != nil {
			return err
		}
	}
	return nil
}

func (x *explorer[S]) crashTwice(m moment) error {
	if err := x.check(m.cut(nil)); err != nil {
		return err
	}
	for _, crashed := range []moment{m.killed(), m.cut(x.rng)} {
		x.crashes++
		again, err := x.live(x.t, crashed, life{seed: x.rng.Uint64(), steps: 3, record: true, hook: x.hook})
		if err != nil {
			return err
		}
		opened := slices.IndexFunc(again, func(m moment) bool { return !m.opening })
		for _, part := range [][]moment{again[:opened], again[opened:]} {
			for m := range sample(x.rng, part, 1) {
				if err := x.check(x.anyCrash(m)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (x *explorer[S]) anyCrash(m moment) moment {
	switch x.rng.IntN(8) {
	case 0:
		return m.killed()
	case 1, 2:
		return m.cut(nil)
	}
	return m.cut(x.rng)
}

func (x *explorer[S]) check(crashed moment) error {
	x.crashes++
	_, err := x.live(x.t, crashed, life{seed: x.rng.Uint64(), hook: x.hook})
	return err
}

// Failures fails each call to the disk in turn, in a new store and in a recovery: once, or from then
// on. The store may return that error, ErrNoSpace or ErrFailed, but must keep all that it promises,
// through a reopen on the same page cache and through a power cut before or after that.
func (s Subject[S]) Failures(t *testing.T) {
	t.Helper()
	eachSeed(t, "failures", "calls failed", func(t *testing.T, seed uint64) (int, error) {
		x := explorer[S]{Subject: s, t: t, rng: rand.New(rand.NewPCG(seed, 3))}
		n, err := x.failures(100 / slowdown)
		return n, keep(t, err)
	})
}

func (x *explorer[S]) failures(limit int) (int, error) {
	defer oneProcessor()()
	moments, fresh, err := x.failEach(beginning(), x.steps(), limit)
	if err != nil {
		return fresh, err
	}
	_, recovering, err := x.failEach(moments[len(moments)*2/3].killed(), 3, limit/4)
	return fresh + recovering, err
}

// failEach returns the moments of the life in which nothing fails, and how many calls it failed.
func (x *explorer[S]) failEach(from moment, steps, limit int) (moments []moment, failed int, err error) {
	seed := x.rng.Uint64()
	var calls []int
	moments, err = x.live(x.t, from, life{seed: seed, steps: steps, record: true, hook: func(simdisk.Call) error {
		calls = append(calls, len(calls)+1)
		return nil
	}})
	if err != nil {
		return nil, 0, err
	}
	for target := range sample(x.rng, calls, limit) {
		failed++
		if err := x.fail(from, life{seed: seed, steps: steps}, target); err != nil {
			return nil, failed, err
		}
	}
	return moments, failed, nil
}

func (x *explorer[S]) fail(from moment, plan life, target int) error {
	calls, lasting, full := 0, x.rng.IntN(4) == 0, x.rng.IntN(2) == 0
	var first simdisk.Call
	plan.excused = func() bool { return calls >= target }
	plan.hook = func(c simdisk.Call) error {
		switch calls++; {
		case calls == target:
			first = c
		case calls < target || !lasting:
			if x.hook != nil {
				return x.hook(c)
			}
			return nil
		}
		if full && (c.Op == "Create" || c.Op == "MakeDir") {
			return simdisk.ErrFull
		}
		return simdisk.ErrIO
	}
	from.story += fmt.Sprintf(", with call %d failing (and all after it: %t)", target, lasting)
	end, err := x.live(x.t, from, plan)
	if err == nil {
		err = x.crashTwice(end[0])
	}
	if err != nil {
		return fmt.Errorf("after a failed %v: %w", first, err)
	}
	return nil
}

func isDiskError(err error) bool {
	return errors.Is(err, simdisk.ErrIO) || errors.Is(err, engine.ErrNoSpace) || errors.Is(err, engine.ErrFailed)
}
