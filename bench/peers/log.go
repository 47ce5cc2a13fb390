package main

import (
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	oneFlush    note = "One flush for each call, so the device sets the pace."
	burst       note = "A burst into the page cache: the disk cannot keep this up."
	clockRead   note = "One writer, back to back, file rolls included. Each time includes one reading of the clock."
	warmAndCopy note = "500,000 records, all in memory. Each system returns a copy."
)

func init() {
	var (
		unsynced = []system[logStore]{shaleLogs, pebbleLogs, tidwallLogs}
		all      = []system[logStore]{shaleLogs, pebbleLogs, tidwallLogs, raftWALs}
		indexed  = []system[logStore]{shaleLogs, tidwallLogs, raftWALs}
	)
	growing := func(s size, writers int) job {
		return job{name: "append " + describe(s, writers) + ", growing", target: 2, note: burst,
			entries: entries(unsynced, usage{writers: writers, size: s}, appendRate)}
	}
	reusing := func(s size) job {
		return job{name: "append " + describe(s, 1) + ", reusing files", target: 2,
			note:    "After a warm-up. Each time 64 MiB is appended, all that is older is dropped.",
			entries: entries(unsynced, usage{writers: 1, size: s}, reuseRate)}
	}
	latency := func(percent, target float64) job {
		return job{name: fmt.Sprintf("append latency, p%g", percent), unit: seconds, target: target, note: clockRead,
			entries: entries(unsynced, usage{writers: 1, size: 128}, appendLatency(percent/100))}
	}
	durable := func(s size, writers int, target float64, n note) job {
		return job{name: "durable " + describe(s, writers), target: target, note: n,
			entries: entries(all, usage{durable: true, writers: writers, size: s}, appendRate)}
	}
	reading := func(s size) usage { return usage{writers: 1, size: s} }

	register(10, "Log",
		growing(128, 1), growing(4096, 1), growing(16, 1), growing(1024, 1), growing(64<<10, 1), growing(mixed, 1),
		growing(128, 2), growing(128, 8), growing(128, 64), growing(4096, 8),
		reusing(128), reusing(4096),
		latency(50, 0), latency(99, 2), latency(99.9, 2), latency(99.99, 0),
		durable(128, 1, 1, oneFlush), durable(128, 8, 2, ""), durable(128, 64, 2, ""), durable(128, 512, 0, ""),
		durable(4096, 1, 1, oneFlush), durable(4096, 64, 0, ""),
		job{name: "durable 128 B, batches of 100", target: 1, note: oneFlush,
			entries: entries(all, usage{durable: true, writers: 1, batch: 100, size: 128}, appendRate)},
		job{name: "open and replay 500,000 of 128 B", target: 2, note: "From the page cache. Each system lends its bytes where it can.",
			entries: entries(all, reading(128), replayRate)},
		job{name: "random Get, 128 B", target: 2, note: warmAndCopy, entries: entries(indexed, reading(128), readRate(indexedLog.get))},
		job{name: "random Get, mixed sizes", target: 2, note: warmAndCopy, entries: entries(indexed, reading(mixed), readRate(indexedLog.get))},
		job{name: "random View, 128 B", note: "500,000 records, all in memory. Each system lends its bytes where it can.",
			entries: entries(indexed, reading(128), readRate(indexedLog.view))},
	)
}

func describe(s size, writers int) string {
	if writers == 1 {
		return s.String() + ", 1 writer"
	}
	return fmt.Sprintf("%v, %d writers", s, writers)
}

// A logStore numbers its records from 1.
type logStore interface {
	append(record []byte) error
	appendBatch(records [][]byte) error
	// dropBefore lets the store free the records before first.
	dropBefore(first int) error
	// replay lends fn each record in order. It is called only on a store that was just reopened.
	replay(fn func([]byte)) error
	io.Closer
}

// An indexedLog also reads a record by its number.
type indexedLog interface {
	get(seq int, fn func([]byte)) error  // gives fn a copy
	view(seq int, fn func([]byte)) error // may lend fn its own bytes
}

// A discarder can drop what it holds, so that its Close need not write it to the disk.
type discarder interface{ discard() error }

// discarding is deferred, in place of closing, once the clock has stopped and the data is of no use.
func discarding(c io.Closer, err *error) {
	if d, ok := c.(discarder); ok {
		*err = errors.Join(*err, d.discard())
	}
	closing(c, err)
}

// appendRate counts records, whether they go one by one or in batches.
func appendRate(t trial, s system[logStore], u usage) (_ float64, err error) {
	l, err := s.open(t, u)
	if err != nil {
		return 0, err
	}
	defer discarding(l, &err)
	p := newPool(u.size)
	if n := u.batch; n > 0 {
		rate, err := t.rate(u.writers, func(i int) error { return l.appendBatch(p.batch(i*n, n)) })
		return rate * float64(n), err
	}
	return t.rate(u.writers, func(i int) error { return l.append(p.at(i)) })
}

func reuseRate(t trial, s system[logStore], u usage) (_ float64, err error) {
	l, err := s.open(t, u)
	if err != nil {
		return 0, err
	}
	defer discarding(l, &err)
	p, keep := newPool(u.size), t.scaled(64<<20/u.size.mean())
	written, due := 0, keep
	op := func(int) error {
		if written == due {
			due += keep
			if err := l.dropBefore(written - keep + 1); err != nil {
				return err
			}
		}
		written++
		return l.append(p.at(written))
	}
	if _, err := t.repeat(1, op); err != nil {
		return 0, err
	}
	return t.rate(1, op)
}

func appendLatency(share float64) func(trial, system[logStore], usage) (float64, error) {
	return func(t trial, s system[logStore], u usage) (_ float64, err error) {
		l, err := s.open(t, u)
		if err != nil {
			return 0, err
		}
		defer discarding(l, &err)
		p := newPool(u.size)
		return t.latency(share, func(i int) error { return l.append(p.at(i)) })
	}
}

// fillLog leaves a closed log in the trial's folder, and returns how many records it has.
func fillLog(t trial, s system[logStore], u usage) (n int, err error) {
	l, err := s.open(t, u)
	if err != nil {
		return 0, err
	}
	defer closing(l, &err)
	p, n := newPool(u.size), t.scaled(500_000)
	for i := 0; i < n && err == nil; i += maxBatch {
		err = l.appendBatch(p.batch(i, min(maxBatch, n-i)))
	}
	return n, err
}

func replayRate(t trial, s system[logStore], u usage) (float64, error) {
	n, err := fillLog(t, s, u)
	if err != nil {
		return 0, err
	}
	var done tally
	for done.elapsed < t.duration {
		var read sink
		began := time.Now()
		l, err := s.open(t, u)
		if err != nil {
			return 0, err
		}
		err = l.replay(read.take)
		done = tally{done.calls + n, done.elapsed + time.Since(began)}
		if err := errors.Join(err, l.Close()); err != nil {
			return 0, err
		}
		if read.records != n {
			return 0, fmt.Errorf("replayed %d records of %d", read.records, n)
		}
	}
	return done.rate(), nil
}

func readRate(read func(indexedLog, int, func([]byte)) error) func(trial, system[logStore], usage) (float64, error) {
	return func(t trial, s system[logStore], u usage) (_ float64, err error) {
		n, err := fillLog(t, s, u)
		if err != nil {
			return 0, err
		}
		l, err := s.open(t, u)
		if err != nil {
			return 0, err
		}
		defer closing(l, &err)
		indexed, take := l.(indexedLog), new(sink).take
		for seq := 1; seq <= n; seq++ { // Fills the caches and the indexes.
			if err := read(indexed, seq, take); err != nil {
				return 0, err
			}
		}
		return t.rate(1, func(i int) error { return read(indexed, 1+scatter(i, n), take) })
	}
}
