package crashtest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/simdisk"
)

// A Harm is one way in which a closed store was damaged.
type Harm struct {
	Kind   string // "flip", "zero sector", "cut", "grow", "zero", "garble", "delete", "stale", "swap" or "duplicate"
	File   string // its slash-separated path on the disk
	Offset int    // of a flip, a sector or a cut
	Other  string // the file that it was swapped with, or is now a copy of
}

func (h Harm) String() string {
	return fmt.Sprintf("%s %s at %d %s", h.Kind, h.File, h.Offset, h.Other)
}

// Damage runs the workload, closes the store, and harms it in each way in turn: it flips a bit in
// each byte, and cuts, zeroes, garbles, deletes, swaps and duplicates files and puts back older ones.
// Open or Read must give a CorruptError that names a file, or else the store must hold the right
// data; only changes that were Cached may go with an older file.
//
// If judge is set, it then checks more on a fresh copy of the damaged store, which had held want.
func (s Subject[S]) Damage(t *testing.T, judge func(dir string, h Harm, want State) error) {
	t.Helper()
	eachSeed(t, "damage", "damaged stores", func(t *testing.T, seed uint64) (int, error) {
		n, err := s.damage(t, seed, judge)
		return n, keep(t, err)
	})
}

func (s Subject[S]) damage(t *testing.T, seed uint64, judge func(string, Harm, State) error) (n int, err error) {
	defer oneProcessor()()
	rng := rand.New(rand.NewPCG(seed, 5))
	earlier, err := s.live(t, beginning(), life{seed: rng.Uint64(), steps: s.steps() / 2})
	if err != nil {
		return 0, err
	}
	later, err := s.live(t, earlier[0].cut(nil), life{seed: rng.Uint64(), steps: s.steps() - s.steps()/2})
	if err != nil {
		return 0, err
	}
	end, old, files := later[0], earlier[0].image.Files(), later[0].image.Files()
	var want State
	if err := simulate(t, end, seed, func(d *simdisk.Disk, _ *Run) (err error) {
		want, err = s.readAt(d.Path(storeName))
		return err
	}); err != nil {
		return 0, err
	}
	// An older file undoes the syncs since.
	unsynced := history{end.history.Base, slices.Clone(end.history.Events)}
	for i, e := range unsynced.Events {
		if e.Kind == synced {
			unsynced.Events[i].Ref = 0
		}
	}

	for _, h := range harms(rng, files, old) {
		n++
		m := moment{image: simdisk.ImageOf(h.apply(rng, files, old)), history: end.history, time: end.time, story: h.String()}
		if h.Kind == "stale" {
			m.history = unsynced.with(event{Kind: powerLost})
		}
		err := simulate(t, m, rng.Uint64(), func(d *simdisk.Disk, _ *Run) error {
			found, err := s.readAt(d.Path(storeName))
			if damage, ok := errors.AsType[*engine.CorruptError](err); ok && damage.File != "" {
				return nil
			}
			if err == nil {
				_, err = m.history.settle(found, s.Lane, s.Hidden)
			}
			return err
		})
		if err == nil && judge != nil {
			err = simulate(t, m, rng.Uint64(), func(d *simdisk.Disk, _ *Run) error { return judge(d.Path(storeName), h, want) })
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

func (s Subject[S]) readAt(dir string) (State, error) {
	store, err := s.Open(dir)
	if err != nil {
		return nil, err
	}
	found, err := s.Read(store)
	return found, errors.Join(err, store.Close())
}

func harms(rng *rand.Rand, files, old map[string][]byte) []Harm {
	var whole, early, late, sectors []Harm
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return len(files[name]) == 0 })
	for _, name := range names {
		data := files[name]
		used := len(bytes.TrimRight(data, "\x00"))
		for at := range min(len(data), used+64) {
			// Headers and the slots of cells start at page boundaries, and deserve more of a sample.
			if flip := (Harm{Kind: "flip", File: name, Offset: at}); at < 128 || at%4096 < 128 && len(data) < 32<<10 {
				early = append(early, flip)
			} else {
				late = append(late, flip)
			}
			if at%512 == 0 {
				sectors = append(sectors, Harm{Kind: "zero sector", File: name, Offset: at})
			}
		}
		for _, at := range []int{0, 1, 40, used / 2, used / 2 &^ 4095, max(used-1, 0), used, len(data) - 1} {
			whole = append(whole, Harm{Kind: "cut", File: name, Offset: min(at, len(data))})
		}
		for _, kind := range []string{"grow", "zero", "garble"} {
			whole = append(whole, Harm{Kind: kind, File: name})
		}
		// To delete or put back a store's only file is to do so to the store, which nothing can tell.
		if len(names) > 1 {
			whole = append(whole, Harm{Kind: "delete", File: name})
		}
		if len(names) > 1 && old[name] != nil && !bytes.Equal(old[name], data) {
			whole = append(whole, Harm{Kind: "stale", File: name})
		}
		for _, other := range names {
			if other != name {
				whole = append(whole, Harm{Kind: "duplicate", File: name, Other: other})
			}
			if other < name {
				whole = append(whole, Harm{Kind: "swap", File: name, Other: other})
			}
		}
	}
	all := slices.Collect(sample(rng, whole, 400/slowdown))
	for _, part := range [][]Harm{early, late, sectors} {
		all = slices.AppendSeq(all, sample(rng, part, 150/slowdown))
	}
	return all
}

func (h Harm) apply(rng *rand.Rand, files, old map[string][]byte) map[string][]byte {
	files = maps.Clone(files)
	data := slices.Clone(files[h.File])
	switch h.Kind {
	case "flip":
		data[h.Offset] ^= 1 << rng.IntN(8)
	case "zero sector":
		clear(data[h.Offset:min(len(data), h.Offset+512)])
	case "cut":
		data = data[:h.Offset]
	case "grow":
		data = append(data, data...)
	case "zero":
		clear(data)
	case "garble":
		data = (&Run{Rand: rng}).Bytes(len(data))
	case "stale":
		data = old[h.File]
	case "swap":
		data, files[h.Other] = files[h.Other], data
	case "duplicate":
		data = files[h.Other]
	}
	if files[h.File] = data; h.Kind == "delete" {
		delete(files, h.File)
	}
	return files
}
