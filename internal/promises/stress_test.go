package promises

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

var mixedSteps = flag.Int("mixed", 25, "how many calls each writer makes in TestMixedCallsAtOnce, and its seed")

// A mix is a log on which all kinds of call are made at once.
type mix struct {
	t    *testing.T
	log  *segment.Log
	opts segment.Options
	disk *simdisk.Disk // nil on the real one

	ids atomic.Uint64
	// cutting is held to cut the log's end or to crash it, and shared from a call until its answer is noted.
	cutting sync.RWMutex
	mu      sync.Mutex
	told    map[uint64]promise // by record
}

type promise struct {
	id      uint64
	durable bool
}

// stamped returns a payload that says what it should be.
func stamped(id uint64, size int) []byte {
	data := numbered(id, 16+size)
	binary.LittleEndian.PutUint64(data, id)
	binary.LittleEndian.PutUint64(data[8:], uint64(size))
	return data
}

func (m *mix) idOf(seq uint64, data []byte) uint64 {
	id := binary.LittleEndian.Uint64(data)
	if !bytes.Equal(data, stamped(id, len(data)-16)) {
		m.t.Errorf("record %d has wrong bytes", seq)
	}
	return id
}

func (m *mix) allow(what string, err error, allowed ...error) {
	for _, a := range allowed {
		if errors.Is(err, a) {
			return
		}
	}
	if err != nil {
		m.t.Errorf("%s: %v", what, err)
	}
}

func (m *mix) write(rng *rand.Rand) {
	size, records := 1<<rng.IntN(15), make([][]byte, 1+rng.IntN(3))
	if rng.IntN(60) == 0 {
		size = 3 << 20 // Two are too large for the stage.
	}
	for i := range records {
		records[i] = stamped(m.ids.Add(1), rng.IntN(size))
	}
	m.cutting.RLock()
	defer m.cutting.RUnlock()
	var first uint64
	var err error
	durable := m.opts.Sync == segment.SyncAlways
	if rng.IntN(3) > 0 {
		first, err = m.log.AppendBatch(records)
	} else if first, err = m.log.AppendAsync(records...); err == nil {
		if durable = rng.IntN(3) == 0; durable {
			err = m.log.WaitDurable(context.Background(), first)
		}
		first -= uint64(len(records) - 1)
	}
	m.allow("write", err)
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, data := range records {
		m.told[first+uint64(i)] = promise{binary.LittleEndian.Uint64(data), durable}
	}
}

func (m *mix) read(l *segment.Log, rng *rand.Rand) {
	first, next := l.Bounds()
	if first >= next {
		return
	}
	seq, left := max(first, next-min(next, 1+rng.Uint64N(1<<rng.IntN(10)))), rng.IntN(20)
	m.allow("read", l.View(seq, func(r segment.Record) bool {
		m.idOf(r.Seq, r.Data)
		left--
		return left > 0
	}), segment.ErrNotFound)
}

// holds checks that a log has all records that were promised to it. It needs cutting.
func (m *mix) holds(l *segment.Log, what string, onlyDurable bool) {
	front, _ := m.log.Bounds()
	for seq, p := range m.told {
		if seq < front {
			delete(m.told, seq)
		} else if p.durable || !onlyDurable {
			if data, err := l.Get(seq); err != nil || m.idOf(seq, data) != p.id {
				m.t.Errorf("%s, record %d is not the one that was acknowledged: %v", what, seq, err)
				return
			}
		}
	}
}

func (m *mix) disturb(rng *rand.Rand) {
	first, next := m.log.Bounds()
	at := first + rng.Uint64N(next-first+1)
	choice := rng.IntN(8)
	if choice < 3 {
		m.allow("truncate the front", m.log.TruncateFront(at))
		return
	}
	m.cutting.Lock()
	defer m.cutting.Unlock()
	switch {
	case choice == 3:
		m.allow("truncate the back", m.log.TruncateBack(at))
		for seq := range m.told {
			if seq >= at {
				delete(m.told, seq)
			}
		}
	case m.disk != nil:
		image, cut := m.disk.Snapshot(), choice%2 == 0
		if cut {
			image = image.Cut(rng)
		}
		d := image.Mount()
		after, err := segment.Open(d.Path("log"), m.opts)
		check(m.t, err)
		m.holds(after, "after a crash", cut)
		check(m.t, after.Close(), d.Close())
	}
}

func TestMixedCallsAtOnce(t *testing.T) {
	for _, name := range []string{"real", "simulated"} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
				m := &mix{t: t, opts: options(mode), told: map[uint64]promise{}}
				seed := uint64(*mixedSteps)
				rng := rand.New(rand.NewPCG(seed, 8+uint64(mode)))
				m.opts.SegmentSize = 64 << 10 << rng.IntN(9)
				dir := crashtest.TempDir(t)
				if name == "simulated" {
					m.disk = newDisk(t)
					dir = m.disk.Path("log")
				}
				m.log = open(t, dir, m.opts)
				follower := open(t, dir, readOnly)
				var writers, readers sync.WaitGroup
				var done atomic.Bool
				for i := range uint64(8) {
					writers.Go(func() {
						rng := rand.New(rand.NewPCG(seed, i))
						for range *mixedSteps {
							m.write(rng)
						}
					})
				}
				for i, l := range []*segment.Log{m.log, m.log, follower} {
					readers.Go(func() {
						for rng := rand.New(rand.NewPCG(uint64(i), seed)); !done.Load(); time.Sleep(100 * time.Microsecond) {
							m.read(l, rng)
						}
					})
				}
				go func() { writers.Wait(); done.Store(true) }()
				for !done.Load() {
					time.Sleep(time.Duration(rng.IntN(30)) * time.Millisecond)
					m.disturb(rng)
				}
				readers.Wait()
				check(t, m.log.Sync())
				m.holds(m.log, "at the end", false)
				m.holds(follower, "in a follower", false)
				check(t, m.log.Close())
				m.holds(open(t, dir, m.opts), "after a reopen", false)
			})
		})
	}
}
