package main

import (
	"errors"
	"fmt"
	"io"
	"time"
)

var journalSystems = []system[journalStore]{shaleJournals, pebbleJournals, badgerJournals, boltJournals, buntJournals}

func init() {
	commit := func(durable bool, writers int, target float64, n note, work journalWork) job {
		name := "commit of 10 × " + describe(256, writers)
		if durable {
			name = "durable " + name
		}
		return job{name: name, target: target, note: n,
			entries: entries(journalSystems, usage{durable: durable, writers: writers, batch: 10, size: 256}, work)}
	}
	newIDs := commitRate(func(i int) uint64 { return uint64(i) })
	replacing := commit(false, 1, 2, "", commitRate(func(i int) uint64 { return uint64(scatter(i, 100_000)) }))
	replacing.name += ", over 100,000 ids at random"
	register(40, "Journal",
		commit(false, 1, 2, burst, newIDs), replacing,
		commit(true, 1, 1.3, oneFlush, newIDs), commit(true, 8, 0, "", newIDs), commit(true, 64, 2, "", newIDs),
		job{name: "churn: put 1 KiB and delete the oldest, 10,000 live", target: 2, note: "Five times as long as the other jobs.",
			entries: entries(journalSystems, usage{writers: 1, size: 1024}, churnRate)},
		job{name: "open and read all of 300,000 × 256 B", target: 1,
			note:    "From the page cache. Each system lends its bytes where it can. shale checks each record twice, and bbolt never.",
			entries: entries(journalSystems, usage{writers: 1, size: 256}, reloadRate)},
		job{name: "random Get, 256 B", target: 2, note: "300,000 records, all in memory. Each system returns bytes that the caller may keep.",
			entries: entries(journalSystems, usage{writers: 1, size: 256}, lookupRate)},
	)
}

// A journalStore keeps records by id.
type journalStore interface {
	// commit puts the values, all or none, each under id(its index).
	commit(values [][]byte, id func(int) uint64) error
	// replace puts one record and deletes another, in whichever way is fastest.
	replace(put uint64, value []byte, gone uint64) error
	get(id uint64) ([]byte, error)
	// each lends fn every record.
	each(fn func([]byte)) error
	io.Closer
}

type journalWork = func(trial, system[journalStore], usage) (float64, error)

// commitRate counts transactions. The nth record that they put has the id idOf(n).
func commitRate(idOf func(n int) uint64) journalWork {
	return func(t trial, s system[journalStore], u usage) (_ float64, err error) {
		j, err := s.open(t, u)
		if err != nil {
			return 0, err
		}
		defer closing(j, &err)
		p := newPool(u.size)
		return t.rate(u.writers, func(i int) error {
			return j.commit(p.batch(i, u.batch), func(k int) uint64 { return idOf(i*u.batch + k) })
		})
	}
}

// filledJournal opens a store with the ids from 0 to before n.
func filledJournal(t trial, s system[journalStore], u usage, n int) (journalStore, error) {
	j, err := s.open(t, u)
	p := newPool(u.size)
	for first := 0; first < n && err == nil; first += maxBatch {
		if err = j.commit(p.batch(first, min(maxBatch, n-first)), func(k int) uint64 { return uint64(first + k) }); err != nil {
			closing(j, &err)
		}
	}
	return j, err
}

func churnRate(t trial, s system[journalStore], u usage) (_ float64, err error) {
	live := t.scaled(10_000)
	j, err := filledJournal(t, s, u, live)
	if err != nil {
		return 0, err
	}
	defer closing(j, &err)
	p := newPool(u.size)
	t.duration *= 5
	return t.rate(1, func(i int) error { return j.replace(uint64(live+i), p.at(i), uint64(i)) })
}

func reloadRate(t trial, s system[journalStore], u usage) (float64, error) {
	n := t.scaled(300_000)
	j, err := filledJournal(t, s, u, n)
	if err == nil {
		err = j.Close()
	}
	var done tally
	for err == nil && done.elapsed < t.duration {
		var read sink
		began := time.Now()
		if j, err = s.open(t, u); err != nil {
			break
		}
		err = j.each(read.take)
		done = tally{done.calls + n, done.elapsed + time.Since(began)}
		if err = errors.Join(err, j.Close()); err == nil && read.records != n {
			err = fmt.Errorf("read %d records of %d", read.records, n)
		}
	}
	return done.rate(), err
}

func lookupRate(t trial, s system[journalStore], u usage) (_ float64, err error) {
	n := t.scaled(300_000)
	j, err := filledJournal(t, s, u, n)
	if err != nil {
		return 0, err
	}
	defer closing(j, &err)
	var read sink
	if err := j.each(read.take); err != nil { // Warms the caches.
		return 0, err
	}
	return t.rate(1, func(i int) error {
		value, err := j.get(uint64(scatter(i, n)))
		if err == nil {
			read.take(value)
		}
		return err
	})
}
