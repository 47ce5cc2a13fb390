package journal

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/shale/shale/internal/engine"
)

// idOrders returns ways to choose the ith id of n.
func idOrders(rng *rand.Rand, n int) map[string]func(i int) uint64 {
	return map[string]func(int) uint64{
		"ascending":  func(i int) uint64 { return uint64(i) },
		"descending": func(i int) uint64 { return math.MaxUint64 - uint64(i) },
		"random":     func(int) uint64 { return rng.Uint64N(uint64(n)) },
		"skewed":     func(int) uint64 { return rng.Uint64() >> rng.IntN(64) },
		"few":        func(int) uint64 { return rng.Uint64N(5) },
	}
}

func flatten(root *node) (all []piece) {
	root.leaves(func(pieces []piece) bool { all = append(all, pieces...); return true })
	return all
}

func TestIndexAgreesWithAMap(t *testing.T) {
	const n = 20_000
	rng := rand.New(rand.NewPCG(1, 2))
	for name, idOf := range idOrders(rng, n) {
		var x index
		model, used := map[uint64][]piece{}, []uint64{}
		snapshot := x.snapshot()
		var snapshotHeld []piece
		for i := range 3 * n {
			id, choice := idOf(i), rng.IntN(100)
			growing := i < 2*n
			if len(used) > 0 && (choice < 40 || !growing) {
				id = used[rng.IntN(len(used))]
			}
			used = append(used, id)
			p, before := piece{id: id, at: place(i)}, model[id]
			var released []piece
			release := func(p piece) { released = slices.Insert(released, 0, p) }
			found := len(before) > 0
			switch {
			case choice < 30 || name == "few" && choice < 99:
				if p.n = uint32(len(before)); x.update(p) != found {
					t.Fatalf("%s: update of %d did not report %t", name, id, found)
				} else if found {
					model[id] = append(before, p)
				}
				before = nil
			case choice < 35 || !growing:
				if x.delete(id, release) != found {
					t.Fatalf("%s: delete of %d did not report %t", name, id, found)
				}
				delete(model, id)
			default:
				x.put(p, release)
				model[id] = []piece{p}
			}
			if !slices.Equal(released, before) || !slices.Equal(x.root.pieces(nil, id), model[id]) ||
				x.root.has(id) != (model[id] != nil) || x.records != len(model) {
				t.Fatalf("%s: step %d leaves record %d as %v, want %v", name, i, id, x.root.pieces(nil, id), model[id])
			}
			if i%2999 == 0 {
				if !slices.Equal(flatten(snapshot), snapshotHeld) {
					t.Fatalf("%s: a snapshot has changed by step %d", name, i)
				}
				snapshot, snapshotHeld = x.snapshot(), nil
				for _, id := range slices.Sorted(maps.Keys(model)) {
					snapshotHeld = append(snapshotHeld, model[id]...)
				}
			}
		}
		for id := range model {
			x.delete(id, func(piece) {})
		}
		if len(x.root.keys) != 0 || x.root.kids != nil {
			t.Errorf("%s: an empty index keeps %d keys", name, len(x.root.keys))
		}
	}
}

func heapOf(n *node) uintptr {
	size := uintptr(cap(n.keys))*unsafe.Sizeof(piece{}) + uintptr(cap(n.kids))*unsafe.Sizeof(*n)
	for _, kid := range n.kids {
		size += heapOf(&kid)
	}
	return size
}

func TestIndexTakesAtMost48BytesForAPiece(t *testing.T) {
	const n = 30_000
	rng := rand.New(rand.NewPCG(3, 4))
	for name, idOf := range idOrders(rng, n) {
		var x index
		check := func(when string) {
			if each := heapOf(&x.root) / uintptr(len(flatten(&x.root))); each > 48 {
				t.Errorf("%s, %s: %d bytes for each piece", name, when, each)
			}
		}
		for i := range n {
			if p := (piece{id: idOf(i)}); !x.update(p) {
				x.put(p, func(piece) {})
			}
		}
		check("full")
		for x.records > 1000 {
			for _, p := range flatten(&x.root) {
				if rng.IntN(10) == 0 {
					x.delete(p.id, func(piece) {})
				}
			}
			check("shrinking")
		}
	}
}

// Only a large index with scattered ids makes a load keep a backlog.
func TestALoadOfScatteredIDsKeepsTheOrderOfEachRecord(t *testing.T) {
	onStage(t, "", func(s *stage) {
		s.cfg.Storage.Sync, s.cfg.Storage.SegmentSize = engine.SyncNever, 0
		s.reload()
		s.compactor.Close()
		rng, tx := rand.New(rand.NewPCG(5, 6)), s.Begin()
		for range 120_000 {
			id := rng.Uint64N(60_000)
			if id%2 == 0 {
				id <<= 40
			}
			s.must(tx.Do(Op{Kind: []Kind{Put, Put, Put, Update, Update, Delete}[rng.IntN(6)], ID: id}))
		}
		s.must(tx.Commit())
		pieces, live := flatten(&s.index.root), s.Stats().LiveBytes
		s.reload()
		if len(pieces) < 40_000 || !slices.Equal(flatten(&s.index.root), pieces) || s.Stats().LiveBytes != live {
			s.t.Errorf("the load differs from the %d pieces that were written", len(pieces))
		}
	})
}
