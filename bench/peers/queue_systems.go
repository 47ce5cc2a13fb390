package main

import (
	"errors"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/grandecola/bigqueue"
	"github.com/joncrlsn/dque"
	"go.etcd.io/bbolt"

	"github.com/shale/shale/mmapqueue"
)

var (
	shaleQueues  = system[queueStore]{name: shale, open: openShaleQueue}
	bigqueues    = system[queueStore]{name: "bigqueue", open: openBigqueue, unsynced: "It has no checksum, lock or sync, and never frees a file."}
	dques        = system[queueStore]{name: "dque", open: openDque, unsynced: noChecksums, durable: noChecksums}
	pebbleQueues = system[queueStore]{name: "Pebble", open: openPebbleQueue, unsynced: inProcess, durable: newPebble}
	badgerQueues = system[queueStore]{name: "Badger", open: openBadgerQueue}
	boltQueues   = system[queueStore]{name: "bbolt", open: openBoltQueue, unsynced: boltUnsynced}
)

type shaleQueue struct{ *mmapqueue.Queue }

func openShaleQueue(t trial, u usage) (queueStore, error) {
	q, err := mmapqueue.Open(t.dir, mmapqueue.Options{Storage: u.storage()})
	return shaleQueue{q}, err
}

func (q shaleQueue) add(item []byte) error {
	_, err := q.Add(item)
	return err
}

func (q shaleQueue) take(fn func([]byte)) error {
	item, err := q.Peek()
	if err != nil {
		return err
	}
	fn(item.Data)
	return q.Remove(item.Seq)
}

// A bigQueue is for one goroutine.
type bigQueue struct{ *bigqueue.BigQueue }

func openBigqueue(t trial, _ usage) (queueStore, error) {
	q, err := bigqueue.NewBigQueue(t.dir, bigqueue.SetMaxInMemArenas(0)) // No limit, so that it unmaps nothing.
	return bigQueue{q}, err
}

func (q bigQueue) add(item []byte) error { return q.Enqueue(item) }

func (q bigQueue) take(fn func([]byte)) error {
	item, err := q.Peek()
	if err != nil {
		return err
	}
	fn(item)
	return q.Dequeue()
}

type dqueQueue struct{ *dque.DQue }

// Items are plain byte slices, which spare gob a description of their type.
func openDque(t trial, u usage) (queueStore, error) {
	q, err := dque.NewOrOpen("queue", t.dir, 10_000, func() any { return new([]byte) })
	if err == nil && !u.durable {
		err = q.TurboOn()
	}
	return dqueQueue{q}, err
}

func (q dqueQueue) add(item []byte) error { return q.Enqueue(&item) }

func (q dqueQueue) take(fn func([]byte)) error {
	item, err := q.Peek()
	if err != nil {
		return err
	}
	fn(*item.(*[]byte))
	_, err = q.Dequeue()
	return err
}

// ends make a queue of a key-value store. They stay in memory, so that no call needs an iterator,
// which would have to step over the deleted keys.
type ends struct{ added, taken atomic.Uint64 }

func (e *ends) nextToAdd() []byte  { return numberKey(e.added.Add(1)) }
func (e *ends) nextToTake() []byte { return numberKey(e.taken.Add(1)) }

type pebbleQueue struct {
	pebbleDB
	ends
}

func openPebbleQueue(t trial, u usage) (queueStore, error) {
	db, err := openPebble(t, u)
	return &pebbleQueue{pebbleDB: db}, err
}

func (q *pebbleQueue) add(item []byte) error { return q.Set(q.nextToAdd(), item, q.writes) }

func (q *pebbleQueue) take(fn func([]byte)) error {
	key := q.nextToTake()
	item, loan, err := q.Get(key)
	if err != nil {
		return err
	}
	fn(item)
	return errors.Join(loan.Close(), q.SingleDelete(key, q.writes))
}

type badgerQueue struct {
	*badger.DB
	ends
}

func openBadgerQueue(t trial, u usage) (queueStore, error) {
	db, err := openBadger(t, u)
	return &badgerQueue{DB: db}, err
}

func (q *badgerQueue) add(item []byte) error {
	return q.Update(func(tx *badger.Txn) error { return tx.Set(q.nextToAdd(), item) })
}

func (q *badgerQueue) take(fn func([]byte)) error {
	key := q.nextToTake()
	return q.Update(func(tx *badger.Txn) error {
		item, err := tx.Get(key)
		if err != nil {
			return err
		}
		return errors.Join(item.Value(func(v []byte) error { fn(v); return nil }), tx.Delete(key))
	})
}

type boltQueue struct {
	boltDB
	ends
}

func openBoltQueue(t trial, u usage) (queueStore, error) {
	db, err := openBolt(t, u)
	return &boltQueue{boltDB: db}, err
}

func (q *boltQueue) add(item []byte) error {
	key := q.nextToAdd()
	return q.update(func(b *bbolt.Bucket) error {
		b.FillPercent = 1 // The keys ascend.
		return b.Put(key, item)
	})
}

func (q *boltQueue) take(fn func([]byte)) error {
	key := q.nextToTake()
	return q.Update(func(tx *bbolt.Tx) error {
		b := tx.Bucket(boltBucket)
		item := b.Get(key)
		if item == nil {
			return mmapqueue.ErrEmpty
		}
		fn(item)
		return b.Delete(key)
	})
}
