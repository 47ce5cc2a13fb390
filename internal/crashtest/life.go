package crashtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/simdisk"
)

// storeName is the store's folder on a disk. It has a parent of its own, for stores that make siblings.
const storeName = "data/store"

// A moment is a point at which a process can die: the disk then, and what had been promised.
type moment struct {
	image   *simdisk.Image
	history history
	time    time.Time
	story   string // how it came about
	opening bool   // Open had not returned
	exposed bool   // a sync was skipped a few calls before
}

func beginning() moment { return moment{image: simdisk.ImageOf(nil), story: "a new store"} }

func (m moment) killed() moment {
	m.story += ",\n\tkilled"
	return m
}

// cut cuts the power. Without rng, nothing unsynced is kept.
func (m moment) cut(rng *rand.Rand) moment {
	if rng == nil {
		m.image, m.story = m.image.Synced(), m.story+",\n\tpower cut that keeps only what was synced"
	} else {
		m.image, m.story = m.image.Cut(rng), m.story+",\n\tpower cut"
	}
	m.history = m.history.with(event{Kind: powerLost})
	return m
}

// A life is the plan for one process on the simulated disk: it opens the store, checks it, works, and closes it.
type life struct {
	seed    uint64
	steps   int
	record  bool         // return each moment at which the disk or the promises changed, not only the last
	hook    simdisk.Hook // is called under the run's lock
	excused func() bool  // reports whether the store has cause to return errors
}

// simulate runs fn on the disk of a moment, under fake time and with seeded salts. On one
// processor, goroutines take turns in much the same order in each run.
func simulate(t *testing.T, from moment, seed uint64, fn func(*simdisk.Disk, *Run) error) (err error) {
	synctest.Test(t, func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed)
		time.Sleep(time.Until(from.time))
		d, r := from.image.Mount(), newRun(from.history, seed)
		r.fakeTime = true
		err = fn(d, r)
		synctest.Wait()
		err = errors.Join(err, r.broken, d.Close())
	})
	if err != nil {
		return &failure{from, err}
	}
	return nil
}

func oneProcessor() (restore func()) {
	before := runtime.GOMAXPROCS(1)
	return func() { runtime.GOMAXPROCS(before) }
}

func (s Subject[S]) live(t *testing.T, from moment, plan life) (moments []moment, err error) {
	err = simulate(t, from, plan.seed, func(d *simdisk.Disk, r *Run) error {
		opening, calls, exposedUntil := true, 0, 0
		// The run's lock keeps changes from beginning or returning while the disk is copied.
		mark := func(when string) {
			m := moment{d.Snapshot(), r.past, time.Now(), from.story + ", run until " + when, opening, calls < exposedUntil}
			if n := len(moments); n > 0 && moments[n-1].image == m.image {
				moments = moments[:n-1] // The same disk, with fewer promises.
			}
			moments = append(moments, m)
		}
		pause := func(when string, opened bool) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if opening = !opened; plan.record {
				mark(when)
			}
		}
		turns := rand.New(rand.NewPCG(plan.seed, 1))
		d.SetHook(func(c simdisk.Call) (err error) {
			r.mu.Lock()
			if calls++; plan.record {
				mark(fmt.Sprintf("call %d (%v)", calls, c))
			}
			if plan.hook != nil {
				err = plan.hook(c)
			}
			if errors.Is(err, simdisk.ErrSkip) {
				exposedUntil = calls + 20
			}
			yield := turns.IntN(2) == 0
			r.mu.Unlock()
			if yield {
				runtime.Gosched()
			}
			return err
		})
		err := s.work(d.Path(storeName), r, plan, pause)
		r.mu.Lock()
		defer r.mu.Unlock()
		mark("its end")
		return err
	})
	return moments, err
}

func (s Subject[S]) work(dir string, r *Run, plan life, pause func(when string, opened bool)) (err error) {
	blame := func(what string, err error) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if err == nil || plan.excused != nil && plan.excused() && isDiskError(err) {
			return nil
		}
		return fmt.Errorf("%s: %w", what, err)
	}
	store, err := s.Open(dir)
	if err != nil {
		return blame("open", err)
	}
	defer func() { err = errors.Join(err, blame("close", r.Sync(store.Close))) }()
	if err := s.recover(store, r); err != nil {
		return blame("after open", err)
	}
	pause("Open has returned", true)
	for step := range plan.steps {
		if err := blame(fmt.Sprint("step ", step), s.Step(store, r)); err != nil {
			return err
		}
		pause(fmt.Sprint("the end of step ", step), true)
		switch r.IntN(8) {
		case 0:
			r.Idle(1100 * time.Millisecond)
		case 1, 2, 3:
			synctest.Wait()
		}
	}
	return nil
}

// A failure is a broken promise, with the moment from which the process started.
type failure struct {
	from moment
	err  error
}

func (f *failure) Error() string { return fmt.Sprintf("%s:\n%v", f.from.story, f.err) }

// keep saves the files from which a failure came, where go test -artifacts asks for that.
func keep(t *testing.T, err error) error {
	f, ok := errors.AsType[*failure](err)
	if !ok {
		return err
	}
	for name, data := range f.from.image.Files() {
		path := filepath.Join(t.ArtifactDir(), name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}
	return err
}
