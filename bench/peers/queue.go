package main

import (
	"io"
	"time"
)

func init() {
	var (
		durable  = []system[queueStore]{shaleQueues, dques, pebbleQueues, badgerQueues, boltQueues}
		unsynced = append(durable[:len(durable):len(durable)], bigqueues)
	)
	backlog := func(s size) job {
		return job{name: "add " + s.String() + ", then peek and remove each", target: 2, note: burst,
			entries: entries(unsynced, usage{writers: 1, size: s}, backlogRate)}
	}
	add := func(writers int, target float64, n note) job {
		return job{name: "durable add " + describe(128, writers), target: target, note: n,
			entries: entries(durable, usage{durable: true, writers: writers, size: 128}, addRate)}
	}
	register(30, "Queue",
		backlog(128), backlog(4096),
		job{name: "add, peek and remove 128 B in turn", target: 2, entries: entries(unsynced, usage{writers: 1, size: 128}, lockstepRate)},
		add(1, 1.3, oneFlush), add(8, 2, ""), add(64, 2, ""),
	)
}

// A queueStore has one consumer.
type queueStore interface {
	add(item []byte) error
	// take lends fn the oldest item, and then removes it. It fails if there is none.
	take(fn func([]byte)) error
	io.Closer
}

func addRate(t trial, s system[queueStore], u usage) (_ float64, err error) {
	q, err := s.open(t, u)
	if err != nil {
		return 0, err
	}
	defer closing(q, &err)
	p := newPool(u.size)
	return t.rate(u.writers, func(i int) error { return q.add(p.at(i)) })
}

// backlogRate adds for half of the time and then takes all. It counts the items that went through.
func backlogRate(t trial, s system[queueStore], u usage) (_ float64, err error) {
	q, err := s.open(t, u)
	if err != nil {
		return 0, err
	}
	defer closing(q, &err)
	p, read := newPool(u.size), new(sink).take
	t.duration /= 2
	done, err := t.repeat(1, func(i int) error { return q.add(p.at(i)) })
	began := time.Now()
	for i := 0; i < done.calls && err == nil; i++ {
		err = q.take(read)
	}
	done.elapsed += time.Since(began)
	return done.rate(), err
}

// lockstepRate is a queue whose consumer keeps up.
func lockstepRate(t trial, s system[queueStore], u usage) (_ float64, err error) {
	q, err := s.open(t, u)
	if err != nil {
		return 0, err
	}
	defer closing(q, &err)
	p, read := newPool(u.size), new(sink).take
	return t.rate(1, func(i int) error {
		if err := q.add(p.at(i)); err != nil {
			return err
		}
		return q.take(read)
	})
}
