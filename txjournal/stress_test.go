package txjournal_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/journal/journaltest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

var (
	stressSeeds = flag.Int("stress.seeds", 1, "how many journals to crash again and again beside their writers")
	stressFirst = flag.Uint64("stress.first", 0, "the first seed of those")
)

const owners, idsPerOwner = 4, 16

// A holding is what one owner has in the journal. It never changes.
type holding struct {
	records  map[uint64]string
	prepared map[string][]txjournal.Op // by their data
}

func (h holding) after(ops ...txjournal.Op) holding {
	h = holding{maps.Collect(maps.All(h.records)), maps.Collect(maps.All(h.prepared))}
	for _, o := range ops {
		switch {
		case o.Kind == txjournal.OpPut:
			h.records[o.ID] = crashtest.Digest(o.Data)
		case o.Kind == txjournal.OpDelete:
			delete(h.records, o.ID)
		case h.records[o.ID] != "":
			h.records[o.ID] += "+" + crashtest.Digest(o.Data)
		}
	}
	return h
}

// An owner writes to ids of its own, so a reader or a crash must find them as they were after one of its writes.
type owner struct {
	n   uint64
	rng *rand.Rand

	mu      sync.Mutex
	history []holding
	// The last entry of history that must survive a kill, a power cut, and be seen by readers.
	returned, durable, visible int
}

func (o *owner) op() txjournal.Op {
	op := txjournal.Op{Kind: txjournal.OpUpdate, ID: o.n*idsPerOwner + o.rng.Uint64N(1+o.rng.Uint64N(idsPerOwner))}
	switch o.rng.IntN(10) {
	case 0:
		return txjournal.Op{Kind: txjournal.OpDelete, ID: op.ID}
	case 1, 2, 3:
		op.Kind = txjournal.OpPut
	}
	op.Data = value(o.rng.Uint64(), []int{0, 8, 8, 300, 3000, 9000}[o.rng.IntN(6)])
	return op
}

func (o *owner) step(j *txjournal.Journal, mode segment.SyncMode) error {
	now, waits := o.history[len(o.history)-1], true
	var next holding
	var call func() error
	switch choice := o.rng.IntN(16); {
	case choice < 5:
		op := o.op()
		next, call = now.after(op), func() error {
			if err := journaltest.Do(j, op); now.records[op.ID] != "" || !errors.Is(err, segment.ErrNotFound) {
				return err
			}
			waits = false
			return nil
		}
	case choice == 5 && len(now.prepared) > 0:
		name := slices.Sorted(maps.Keys(now.prepared))[o.rng.IntN(len(now.prepared))]
		all := j.Prepared()
		p := all[slices.IndexFunc(all, func(p *txjournal.Prepared) bool { return string(p.Data()) == name })]
		if next, call = now.after(now.prepared[name]...), p.Commit; o.rng.IntN(4) == 0 {
			next, call = now.after(), p.Abort
		}
		delete(next.prepared, name)
	default:
		tx, ops := j.Begin(), make([]txjournal.Op, 1+o.rng.IntN(8))
		defer tx.Rollback()
		for i := range ops {
			ops[i] = o.op()
			_ = journaltest.Do(tx, ops[i]) // Its end reports it.
		}
		next, call = now.after(ops...), tx.Commit
		switch choice {
		case 6:
			name := fmt.Sprint(o.n, o.rng.Uint64())
			next, call = now.after(), func() error { _, err := tx.Prepare([]byte(name)); return err }
			next.prepared[name] = ops
		case 7:
			return nil
		case 8, 9:
			waits, call = false, func() error { _, err := tx.CommitAsync(); return err }
		}
	}
	o.mu.Lock()
	o.history = append(o.history, next)
	o.mu.Unlock()
	err := call()
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.history = o.history[:len(o.history)-1]
		return err
	}
	if o.returned = len(o.history) - 1; mode != segment.SyncAlways {
		o.visible = o.returned
	} else if waits {
		o.visible, o.durable = o.returned, o.returned
	}
	return nil
}

// find returns the first holding from the given one on that has the owner's part of a state.
func (o *owner) find(state crashtest.State, from int, prepared bool) (holding, error) {
	own := maps.Clone(state)
	maps.DeleteFunc(own, func(key, _ string) bool {
		if id, err := strconv.ParseUint(key, 10, 64); err == nil {
			return id/idsPerOwner != o.n
		}
		return !prepared || uint64(key[len("tx ")]-'0') != o.n
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, h := range o.history[from:] {
		want := crashtest.State{}
		for id, text := range h.records {
			want[strconv.FormatUint(id, 10)] = text
		}
		for name, ops := range h.prepared {
			for i := 0; prepared && i < len(ops); i++ {
				if i == 0 {
					want["tx "+name] = ";"
				}
				want["tx "+name] += describeOp(ops[i])
			}
		}
		if maps.Equal(own, want) {
			return h, nil
		}
	}
	return holding{}, fmt.Errorf("owner %d has not had %v since write %d, when it had %v", o.n, own, from, o.history[from].records)
}

type crowd [owners]owner

func (c *crowd) floors(of func(*owner) int) (floors [owners]int) {
	for i := range c {
		c[i].mu.Lock()
		floors[i] = of(&c[i])
		c[i].mu.Unlock()
	}
	return floors
}

// read holds one loop over the records against all owners.
func (c *crowd) read(j *txjournal.Journal, floors [owners]int) error {
	state := crashtest.State{}
	err := j.ViewAll(func(r txjournal.Record) bool { state[strconv.FormatUint(r.ID, 10)] = describe(r); return true })
	for i := 0; i < owners && err == nil; i++ {
		_, err = c[i].find(state, floors[i], false)
	}
	return err
}

// work runs owners, readers and compaction until a crash at a random call to the disk. It returns what
// that leaves, and how far each owner had surely come.
func (c *crowd) work(t *testing.T, d *simdisk.Disk, j *txjournal.Journal, mode segment.SyncMode, rng *rand.Rand) (left *simdisk.Image, floors [owners]int) {
	opts := small(mode)
	opts.Storage.ReadOnly = true
	follower := open(t, d.Path("j"), opts)
	var calls, refused atomic.Int64
	var over atomic.Bool
	crashAt, killed, compacts := 1+rng.Int64N(1+rng.Int64N(400)), rng.IntN(3) == 0, rng.IntN(3) > 0
	d.SetHook(func(call simdisk.Call) error {
		if (call.IsSync() || call.Op == "Write" || call.Op == "Rename") && calls.Add(1) == crashAt {
			if floors = c.floors(func(o *owner) int { return o.durable }); killed {
				floors = c.floors(func(o *owner) int { return o.returned })
			}
			left = d.Snapshot()
			over.Store(true)
		}
		return nil
	})
	if rng.IntN(3) == 0 {
		d.SetCapacity(d.Used() - rng.Int64N(smallFile))
	}
	var all sync.WaitGroup
	repeat := func(who string, do func() error) {
		all.Go(func() {
			for !over.Load() {
				if err := do(); errors.Is(err, segment.ErrNoSpace) {
					if refused.Add(1) == 200 {
						d.SetCapacity(math.MaxInt64)
					}
				} else if err != nil {
					t.Errorf("%s: %v", who, err)
					over.Store(true)
				}
			}
		})
	}
	for i := range c {
		o := &c[i]
		repeat("owner", func() error {
			err := o.step(j, mode)
			switch choice := o.rng.IntN(40); {
			case err != nil:
			case choice == 0 && compacts:
				err = j.Compact(t.Context())
			case choice == 1:
				err = c.read(j, c.floors(func(o *owner) int { return o.visible }))
			case choice == 2:
				if err = c.read(follower, [owners]int{}); errors.Is(err, segment.ErrNotFound) {
					return nil
				}
			case choice < 12:
				follower.Len()
			}
			return err
		})
	}
	all.Wait()
	must(t, follower.Close(), j.Close(), d.Close())
	if t.Failed() {
		t.FailNow()
	}
	if !killed {
		left = left.Cut(rng)
	}
	return left, floors
}

func TestCrashesBesideWritersAndCompaction(t *testing.T) {
	for seed := *stressFirst; seed < *stressFirst+uint64(*stressSeeds); seed++ {
		rng, image := rand.New(rand.NewPCG(seed, 0)), simdisk.ImageOf(nil)
		var c crowd
		var floors [owners]int
		for i := range c {
			c[i].n, c[i].rng, c[i].history = uint64(i), rand.New(rand.NewPCG(seed, rng.Uint64())), []holding{{}}
		}
		for life := range 9 {
			d, mode := image.Mount(), segment.SyncMode((seed+uint64(life))%3)
			j, err := txjournal.Open(d.Path("j"), small(mode))
			if err != nil {
				t.Fatalf("seed %d, life %d: %v", seed, life, err)
			}
			state, err := readState(j)
			must(t, err)
			for i := range c {
				o := &c[i]
				h, err := o.find(state, floors[i], true)
				if err != nil {
					t.Fatalf("seed %d, life %d: %v", seed, life, err)
				}
				o.history, o.returned, o.durable, o.visible = []holding{h}, 0, 0, 0
			}
			image, floors = c.work(t, d, j, mode, rng)
		}
	}
}

// The device holds up one flush, so no other can put the commits behind it into the file.
func TestCommitAsyncSurvivesAKillBeforeItsFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, proceed := newDisk(t), make(chan struct{})
		j := open(t, d.Path("j"), small(segment.SyncAlways))
		must(t, j.Put(0, nil))
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Flush" {
				<-proceed
			}
			return nil
		})
		for id := range uint64(2) {
			tx := j.Begin()
			_ = tx.Put(1+id, value(id, 9000)) // It is streamed. CommitAsync reports its error.
			_, err := tx.CommitAsync()
			must(t, err)
			synctest.Wait()
		}
		killed := d.Snapshot().Mount()
		close(proceed)
		t.Cleanup(func() { must(t, killed.Close()) })
		if n := open(t, killed.Path("j"), small(segment.SyncAlways)).Len(); n != 3 {
			t.Errorf("%d of 3 records are left", n)
		}
	})
}
