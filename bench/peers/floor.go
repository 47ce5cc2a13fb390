package main

import (
	"sync"

	"github.com/cespare/xxhash/v2"
)

// These jobs hold shale against the least that any store with a lock and a checksum must do.
// A target that asks for more than that floor cannot be met.
func init() {
	const inMemory note = "No store: each call takes a mutex, and hashes and copies its record if it has one, in 64 MiB of memory that is already mapped."
	const onlyGroups note = "No store: each writer copies its bytes, and the last of the 64 overwrites a file of zeros, flushes, and wakes the others."
	ours := []system[logStore]{shaleLogs}
	small, large := usage{writers: 1, size: 128}, usage{writers: 1, size: 4096}
	against := func(name string, shale []entry, floor func(trial, size) (float64, error), s size) job {
		bare := entry{"the floor", inMemory, func(t trial) (float64, error) { return floor(t, s) }}
		return job{name: name, entries: append(shale, bare)}
	}
	grouped := func(name string, shale []entry, s size) job {
		bare := entry{"the floor", onlyGroups, func(t trial) (float64, error) { return bareGroupRate(t, s, 64) }}
		return job{name: name, entries: append(shale, bare)}
	}
	journals, serial := []system[journalStore]{shaleJournals}, func(i int) uint64 { return uint64(i) }
	register(25, "Floor",
		against("append 128 B, reusing files", entries(ours, small, reuseRate), bareAppendRate, 128),
		against("append 4,096 B, reusing files", entries(ours, large, reuseRate), bareAppendRate, 4096),
		against("random Get, 128 B", entries(ours, small, readRate(indexedLog.get)), bareGetRate, 128),
		against("add, peek and remove 128 B in turn", entries([]system[queueStore]{shaleQueues}, small, lockstepRate), bareQueueRate, 128),
		against("a journal's random Get, 256 B", entries(journals, usage{writers: 1, size: 256}, lookupRate), bareGetRate, 256),
		grouped("durable 128 B, 64 writers", entries(ours, usage{durable: true, writers: 64, size: 128}, appendRate), 128),
		grouped("durable commit of 10 × 256 B, 64 writers",
			entries(journals, usage{durable: true, writers: 64, batch: 10, size: 256}, commitRate(serial)), 10*256),
	)
}

// An arena is memory with records of one size.
type arena struct {
	mu         sync.Mutex
	memory     []byte
	size       int
	head, tail int
	sum        uint64
	copied     []byte // Keeps a copy on the heap, as a result is.
}

func newArena(t trial, s size) *arena {
	a := &arena{memory: make([]byte, t.scaled(64<<20/int(s))*int(s)), size: int(s)}
	for off, p := 0, newPool(s); off < len(a.memory); off += a.size {
		copy(a.memory[off:], p.at(off))
	}
	return a
}

func (a *arena) append(record []byte) {
	sum := xxhash.Sum64(record)
	a.mu.Lock()
	a.sum = sum
	copy(a.memory[a.tail:], record)
	a.tail = a.after(a.tail)
	a.mu.Unlock()
}

func (a *arena) get(off int) {
	a.mu.Lock()
	record := a.memory[off:][:a.size]
	a.mu.Unlock()
	a.sum = xxhash.Sum64(record)
	copied := make([]byte, len(record))
	copy(copied, record)
	a.copied = copied
}

func (a *arena) remove() {
	a.mu.Lock()
	a.head = a.after(a.head)
	a.mu.Unlock()
}

func (a *arena) after(off int) int {
	if off += a.size; off == len(a.memory) {
		return 0
	}
	return off
}

func bareAppendRate(t trial, s size) (float64, error) {
	a, p := newArena(t, s), newPool(s)
	return t.rate(1, func(i int) error { a.append(p.at(i)); return nil })
}

func bareGetRate(t trial, s size) (float64, error) {
	a := newArena(t, s)
	records := len(a.memory) / a.size
	return t.rate(1, func(i int) error { a.get(scatter(i, records) * a.size); return nil })
}

func bareQueueRate(t trial, s size) (float64, error) {
	a, p := newArena(t, s), newPool(s)
	return t.rate(1, func(i int) error {
		a.append(p.at(i))
		a.get(a.head)
		a.remove()
		return nil
	})
}
