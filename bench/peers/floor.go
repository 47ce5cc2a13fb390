package main

import (
	"errors"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// These jobs hold the log against the least that any store with a lock and a checksum must do.
// A target that asks for more than that floor cannot be met.
func init() {
	const inMemory note = "No store: only a mutex, an XXH64 and a copy, in 64 MiB of memory that is already mapped."
	ours := []system[logStore]{shaleLogs}
	small, large := usage{writers: 1, size: 128}, usage{writers: 1, size: 4096}
	against := func(name string, shale []entry, floor func(trial, size) (float64, error), s size) job {
		bare := entry{"the floor", inMemory, func(t trial) (float64, error) { return floor(t, s) }}
		return job{name: name, entries: append(shale, bare)}
	}
	register(25, "Floor",
		against("append 128 B, reusing files", entries(ours, small, reuseRate), bareAppendRate, 128),
		against("append 4,096 B, reusing files", entries(ours, large, reuseRate), bareAppendRate, 4096),
		against("random Get, 128 B", entries(ours, small, readRate(indexedLog.get)), bareGetRate, 128),
	)
}

// An arena is memory with records of one size, and their sums.
type arena struct {
	mu     sync.Mutex
	memory []byte
	size   int
	sum    uint64
}

func newArena(t trial, s size) *arena {
	a := &arena{memory: make([]byte, t.scaled(64<<20/int(s))*int(s)), size: int(s)}
	for off, p := 0, newPool(s); off < len(a.memory); off += a.size {
		copy(a.memory[off:], p.at(off))
	}
	return a
}

func bareAppendRate(t trial, s size) (float64, error) {
	a, p, off := newArena(t, s), newPool(s), 0
	return t.rate(1, func(i int) error {
		record := p.at(i)
		sum := xxhash.Sum64(record)
		a.mu.Lock()
		a.sum = sum
		if off += copy(a.memory[off:], record); off == len(a.memory) {
			off = 0
		}
		a.mu.Unlock()
		return nil
	})
}

var errBadSum = errors.New("a record's sum is wrong")

func bareGetRate(t trial, s size) (float64, error) {
	a, take := newArena(t, s), new(sink).take
	records := len(a.memory) / a.size
	var last []byte // Keeps the copy on the heap, as a result is.
	return t.rate(1, func(i int) error {
		a.mu.Lock()
		record := a.memory[scatter(i, records)*a.size:][:a.size]
		a.mu.Unlock()
		if xxhash.Sum64(record) == a.sum {
			return errBadSum
		}
		last = make([]byte, len(record))
		copy(last, record)
		take(last)
		return nil
	})
}
