package mmapqueue

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

var stressSeeds = flag.Uint64("stress", 6, "how many seeds TestAllCallsAtOnceThroughCrashes tries")

// A history is what the callers of one queue were told, through all its lives.
type history struct {
	mu      sync.Mutex
	items   map[uint64]uint64 // the mark in each item's data, by number
	durable uint64            // the numbers before it are never used again
	passed  map[string]uint64 // each consumer was never asked to go further
	gone    uint64            // the items before it may have been dropped or set aside
}

func marked(mark uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, mark), 1+int(mark>>8%(1<<(mark%10))))
}

// saw notes an item that was added or delivered.
func (h *history) saw(item Item) error {
	if len(item.Data) < 8 || !bytes.Equal(item.Data, marked(binary.LittleEndian.Uint64(item.Data))) {
		return fmt.Errorf("item %d is spoilt", item.Seq)
	}
	mark := binary.LittleEndian.Uint64(item.Data)
	h.mu.Lock()
	defer h.mu.Unlock()
	if earlier, ok := h.items[item.Seq]; ok && earlier != mark {
		return fmt.Errorf("two items have the number %d", item.Seq)
	}
	h.items[item.Seq] = mark
	return nil
}

func (h *history) change(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// A life is one queue from Open to a crash.
type life struct {
	*history
	near, far *Queue
	opts      Options
	aside     atomic.Uint64 // no consumer gets an item before it
	moving    sync.RWMutex  // keeps adds from a SetAside, whose extent would not be known
	steps     atomic.Int32
}

func (l *life) add(rng *rand.Rand) error {
	l.moving.RLock()
	defer l.moving.RUnlock()
	items := [][]byte{marked(rng.Uint64()), marked(rng.Uint64())}[:1+rng.IntN(2)]
	if l.opts.DropOldest {
		l.change(func() { l.gone = max(l.gone, l.near.end()+8-min(l.near.end(), uint64(l.opts.MaxItems))) })
	}
	first, err := l.near.AddBatch(items)
	if errors.Is(err, ErrFull) {
		return nil
	}
	for i := 0; err == nil && i < len(items); i++ {
		err = l.saw(Item{Seq: first + uint64(i), Data: items[i]})
	}
	if next := first + uint64(len(items)); err == nil && l.opts.Storage.Sync == segment.SyncAlways {
		l.change(func() { l.durable = max(l.durable, next) })
	}
	return err
}

func (l *life) upkeep(rng *rand.Rand) error {
	switch rng.IntN(60) {
	case 0:
		l.moving.Lock()
		defer l.moving.Unlock()
		end := l.near.end()
		l.change(func() { l.gone = max(l.gone, end) })
		_, err := l.near.SetAside("old")
		l.aside.Store(end)
		return err
	case 1, 2:
		end := l.near.end()
		err := errors.Join(l.near.Sync(), l.far.Sync())
		l.change(func() { l.durable = max(l.durable, end) })
		return err
	case 3, 4:
		return errors.Join(errOf(l.far.Consumer("brief")), l.far.DeleteConsumer("brief"))
	case 5, 6:
		return errors.Join(errOf(l.near.Stats()), errOf(l.far.Stats()))
	case 7:
		l.near.tick()
		l.far.tick()
	}
	return nil
}

// consume returns the steps of a consumer that stands at next.
func (l *life) consume(c *Consumer, next uint64) func(*rand.Rand) error {
	past, cancel := context.WithCancel(context.Background())
	cancel()
	return func(rng *rand.Rand) (err error) {
		if to := next - min(next-1, rng.Uint64N(9)); rng.IntN(30) == 0 {
			if err = c.Seek(to); err == nil {
				next = to
			} else if errors.Is(err, segment.ErrNotFound) {
				return nil
			}
			return err
		}
		aside, items := l.aside.Load(), make([]Item, 1)
		if rng.IntN(4) > 0 {
			items[0], err = c.Peek()
		} else {
			items, err = c.Read(past, 0, Limit{Items: 5})
		}
		if errors.Is(err, ErrEmpty) || errors.Is(err, context.Canceled) {
			return nil
		}
		for _, item := range items {
			l.change(func() {
				if err == nil && (item.Seq < max(next, aside) || item.Seq > max(next, l.gone)) {
					err = fmt.Errorf("consumer %q got item %d for %d; set aside %d, gone %d", c.name, item.Seq, next, aside, l.gone)
				}
			})
			if next = item.Seq + 1; err == nil {
				err = l.saw(item)
			}
			clear(item.Data[:cap(item.Data)])
		}
		if err != nil {
			return err
		}
		l.change(func() {
			if l.passed[c.name] = max(l.passed[c.name], next); l.opts.Storage.Sync == segment.SyncAlways {
				l.durable = max(l.durable, next)
			}
		})
		return c.Remove(next - 1)
	}
}

// begin opens the queue, at times from afar first, and returns what its goroutines do.
func (l *life) begin(t *testing.T, d *simdisk.Disk, rng *rand.Rand) []func(*rand.Rand) error {
	d.SetHook(func(c simdisk.Call) error {
		if c.Op == "Truncate" { // As on Windows, since another process has the file mapped.
			return fs.ErrPermission
		}
		return nil
	})
	if early, err := Open(d.Path("q"), consumeOnly); !errors.Is(err, fs.ErrNotExist) {
		if check(t, err); rng.IntN(2) == 0 {
			check(t, errOf(early.Consumer("")), errOf(early.Consumer("a")), errOf(early.Consumer("b")))
		}
		check(t, early.Close())
	}
	l.near = open(t, d.Path("q"), l.opts)
	l.far = open(t, d.Path("q"), consumeOnly)
	check(t, errOf(l.far.Consumer("brief")))
	end := l.near.end()
	if end < l.durable {
		t.Fatalf("the queue ends at %d, and was durable up to %d", end, l.durable)
	}
	for seq := range l.items {
		if seq >= end {
			delete(l.items, seq)
		}
	}
	steps := []func(*rand.Rand) error{l.add, l.add, l.upkeep}
	for i, name := range []string{"", "a", "b"} {
		c := consumer(t, []*Queue{l.near, l.far}[(i+rng.IntN(2)*i)%2], name)
		next := end - uint64(c.Len())
		if next > max(l.passed[name], l.gone, 1) {
			t.Fatalf("consumer %q stands at %d, and went only to %d; gone %d", name, next, l.passed[name], l.gone)
		}
		l.passed[name] = next
		steps = append(steps, l.consume(c, next))
	}
	l.gone = min(l.gone, end)
	check(t, l.far.DeleteConsumer("brief"))
	return steps
}

// run returns the disk at one moment, and leaves in the history only what holds for that moment.
func (l *life) run(t *testing.T, d *simdisk.Disk, rng *rand.Rand) *simdisk.Image {
	var running sync.WaitGroup
	var over atomic.Bool
	for _, step := range l.begin(t, d, rng) {
		rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
		running.Go(func() {
			for ; !over.Load(); l.steps.Add(1) {
				if err := step(rng); err != nil {
					t.Error(err)
					over.Store(true)
				}
				runtime.Gosched()
			}
		})
	}
	for last := rng.Int32N(1500); l.steps.Load() < last && !over.Load(); {
		time.Sleep(50 * time.Microsecond)
	}
	var durable uint64
	l.change(func() { durable = l.durable })
	image := d.Snapshot()
	over.Store(true)
	running.Wait()
	l.durable = durable
	check(t, l.far.Close(), l.near.Close())
	return image
}

func TestAllCallsAtOnceThroughCrashes(t *testing.T) {
	for seed := range *stressSeeds {
		t.Run(number(seed), func(t *testing.T) {
			rng, image := rand.New(rand.NewPCG(seed, 3)), simdisk.ImageOf(nil)
			h := &history{items: map[uint64]uint64{}, passed: map[string]uint64{}}
			for range 6 {
				l := life{history: h, opts: Options{Storage: []segment.Options{durable, unsynced}[rng.IntN(2)]}}
				switch rng.IntN(4) {
				case 0:
					l.opts.MaxItems, l.opts.DropOldest = 20, true
				case 1:
					l.opts.MaxItems, l.opts.MaxDiskBytes = 200, 256<<10
				}
				if image = l.run(t, mount(t, image), rng); rng.IntN(3) > 0 {
					image = image.Cut(rng)
				}
			}
		})
	}
}
