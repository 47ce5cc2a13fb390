package main

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

// A trial is one round of one job on one system.
type trial struct {
	dir      string // empty at the start, and removed afterwards
	duration time.Duration
	small    bool
}

// scaled is the size of a data set that has n members in a real run.
func (t trial) scaled(n int) int {
	if t.small {
		return max(n/1000, 1)
	}
	return n
}

// reopened reports whether a store has been made in the trial's folder.
func (t trial) reopened() bool {
	names, _ := os.ReadDir(t.dir) // Opening the store will report a folder that cannot be read.
	return len(names) > 0
}

// A tally is how many calls were made in how long.
type tally struct {
	calls   int
	elapsed time.Duration
}

func (t tally) rate() float64 { return float64(t.calls) / t.elapsed.Seconds() }

// repeat calls op from several goroutines, at least once each, until the trial's time is up.
// Goroutine w passes it w, w+workers, w+2*workers and so on, so no number is passed twice.
// Between calls it loads one flag, and reads no clock, which would cost as much as an append.
func (t trial) repeat(workers int, op func(i int) error) (tally, error) {
	var (
		stop struct {
			_ [128]byte // Keeps the flag off any cache line that op writes to.
			atomic.Bool
			_ [128]byte
		}
		calls atomic.Int64
		wg    sync.WaitGroup
		errs  = make([]error, workers)
		start = make(chan struct{})
	)
	for w := range workers {
		wg.Go(func() {
			<-start
			var err error
			i := w
			for more := true; more; more = err == nil && !stop.Load() {
				err = op(i)
				i += workers
			}
			errs[w] = err
			calls.Add(int64(i / workers))
		})
	}
	began := time.Now()
	defer time.AfterFunc(t.duration, func() { stop.Store(true) }).Stop()
	close(start)
	wg.Wait()
	return tally{int(calls.Load()), time.Since(began)}, errors.Join(errs...)
}

// rate returns the calls a second that repeat makes.
func (t trial) rate(workers int, op func(i int) error) (float64, error) {
	done, err := t.repeat(workers, op)
	return done.rate(), err
}

// latency calls op back to back, and returns the seconds within which the given share of the calls
// returned. Each call's time includes one reading of the clock.
func (t trial) latency(share float64, op func(i int) error) (float64, error) {
	var h histogram
	began, last := time.Now(), time.Duration(0)
	for i := 0; last < t.duration; i++ {
		if err := op(i); err != nil {
			return 0, err
		}
		now := time.Since(began)
		h.add(now - last)
		last = now
	}
	return h.quantile(share).Seconds(), nil
}

// A histogram holds durations exactly, and the short ones, which are many, without allocating.
type histogram struct {
	n     int
	short [1 << 16]uint32 // a count for each nanosecond
	long  []time.Duration
}

func (h *histogram) add(d time.Duration) {
	h.n++
	if d < time.Duration(len(h.short)) {
		h.short[d]++
	} else {
		h.long = append(h.long, d)
	}
}

func (h *histogram) quantile(share float64) time.Duration {
	rank := int(math.Ceil(share * float64(h.n)))
	for d, n := range h.short {
		if rank -= int(n); rank <= 0 {
			return time.Duration(d)
		}
	}
	slices.Sort(h.long)
	return h.long[rank-1]
}

// A size is the length of a job's records in bytes, or mixed.
type size int

// mixed lengths run from 16 B to 2 KiB, with as many in each doubling.
const mixed size = -1

func (s size) String() string {
	if s == mixed {
		return "mixed sizes"
	}
	return humanize.Comma(int64(s)) + " B"
}

// mean is the average length.
func (s size) mean() int {
	if s == mixed {
		return 420
	}
	return int(s)
}

const (
	poolSize = 1021 // a prime, so that each of any usual number of writers meets every payload
	maxBatch = 1000
)

// A pool holds random payloads that were made before the clock started.
type pool [poolSize + maxBatch][]byte

// newPool returns the same payloads on every call. They share a buffer that stays in the CPU's
// cache, as a record does that a program has just encoded.
func newPool(s size) *pool {
	source := rand.NewChaCha8([32]byte{})
	rng := rand.New(source)
	buf := make([]byte, max(256<<10, 2*s.mean()))
	_, _ = source.Read(buf) // Never fails.

	var p pool
	at := 0
	for i := range poolSize {
		n := int(s)
		if s == mixed {
			n = int(16 * math.Exp2(7*rng.Float64()))
		}
		if at+n > len(buf) {
			at = 16 * rng.IntN(64)
		}
		p[i] = buf[at : at+n : at+n]
		at += n
	}
	copy(p[poolSize:], p[:])
	return &p
}

// at returns payload number i.
func (p *pool) at(i int) []byte { return p[uint(i)%poolSize] }

// batch returns the n payloads from number i on.
func (p *pool) batch(i, n int) [][]byte { return p[uint(i)%poolSize:][:n:n] }

// scatter maps consecutive numbers to unrelated ones below n, in about a nanosecond.
func scatter(i, n int) int {
	x := uint64(i) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return int(x >> 32 * uint64(n) >> 32)
}

// A sink stands for a reader. It looks at the last byte of each record, so that a system that
// hands out a pointer still has to fetch something.
type sink struct {
	records int
	sum     byte
}

func (s *sink) take(record []byte) {
	s.records++
	s.sum += record[len(record)-1]
}
