package main

import (
	"fmt"
	"io"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/shale/shale/ttl"
	"github.com/tidwall/buntdb"
)

var ttlSystems = []system[ttlStore]{shaleTTLs, buntTTLs, badgerTTLs}

func init() {
	const rewritten note = "The peers have no touch, so they write the value again, which the job hands them."
	alone, crowded := usage{writers: 1, size: 256}, usage{durable: true, writers: 64, size: 256}
	register(50, "TTL",
		job{name: "set 256 B over 50,000 keys", target: 2, entries: entries(ttlSystems, alone, ttlRate(ttlStore.set))},
		job{name: "touch", target: 2, note: rewritten, entries: entries(ttlSystems, alone, ttlRate(ttlStore.touch))},
		job{name: "durable set, 64 writers", entries: entries(ttlSystems, crowded, ttlRate(ttlStore.set))},
	)
}

// A ttlStore keeps each key for keyLife.
type ttlStore interface {
	set(key string, value []byte) error
	touch(key string, value []byte) error
	// get returns a key's value and the time that it has left.
	get(key string) ([]byte, time.Duration, error)
	io.Closer
}

const keyLife = time.Hour

// ttlRate calls op on keys that are all present, in no order.
func ttlRate(op func(ttlStore, string, []byte) error) func(trial, system[ttlStore], usage) (float64, error) {
	return func(t trial, s system[ttlStore], u usage) (_ float64, err error) {
		keys, p := make([]string, t.scaled(50_000)), newPool(u.size)
		for i := range keys {
			keys[i] = fmt.Sprintf("session/%08d", i)
		}
		store, err := s.open(t, u)
		if err != nil {
			return 0, err
		}
		defer closing(store, &err)
		// A durable job would spend its time here, so it creates its keys as it goes.
		for i := 0; i < len(keys) && !u.durable; i++ {
			if err := store.set(keys[i], p.at(i)); err != nil {
				return 0, err
			}
		}
		return t.rate(u.writers, func(i int) error { return op(store, keys[scatter(i, len(keys))], p.at(i)) })
	}
}

var shaleTTLs = system[ttlStore]{name: shale, open: func(t trial, u usage) (ttlStore, error) {
	s, err := ttl.Open(t.dir, ttl.Options{Storage: u.storage()})
	return shaleTTL{s}, err
}}

type shaleTTL struct{ *ttl.Store }

func (s shaleTTL) set(key string, value []byte) error { return s.Set(key, value, keyLife) }

func (s shaleTTL) touch(key string, _ []byte) error { return s.Touch(key) }

func (s shaleTTL) get(key string) ([]byte, time.Duration, error) {
	r, err := s.Lookup(key)
	return r.Value, time.Until(r.Deadline), err
}

var buntTTLs = system[ttlStore]{name: "BuntDB", unsynced: buntInMemory, durable: buntInMemory,
	open: func(t trial, u usage) (ttlStore, error) {
		db, err := openBunt(t, u)
		return buntTTL{db}, err
	}}

type buntTTL struct{ *buntdb.DB }

func (b buntTTL) set(key string, value []byte) error {
	return b.Update(func(tx *buntdb.Tx) error {
		_, _, err := tx.Set(key, string(value), &buntdb.SetOptions{Expires: true, TTL: keyLife})
		return err
	})
}

func (b buntTTL) touch(key string, value []byte) error { return b.set(key, value) }

func (b buntTTL) get(key string) (value []byte, left time.Duration, err error) {
	err = b.View(func(tx *buntdb.Tx) error {
		s, err := tx.Get(key)
		if value = lent(s); err == nil {
			left, err = tx.TTL(key)
		}
		return err
	})
	return value, left, err
}

var badgerTTLs = system[ttlStore]{name: "Badger", open: func(t trial, u usage) (ttlStore, error) {
	db, err := openBadger(t, u)
	return badgerTTL{db}, err
}}

type badgerTTL struct{ *badger.DB }

func (b badgerTTL) set(key string, value []byte) error {
	return b.Update(func(tx *badger.Txn) error { return tx.SetEntry(badger.NewEntry(lent(key), value).WithTTL(keyLife)) })
}

func (b badgerTTL) touch(key string, value []byte) error { return b.set(key, value) }

func (b badgerTTL) get(key string) (value []byte, left time.Duration, err error) {
	err = b.View(func(tx *badger.Txn) error {
		item, err := tx.Get(lent(key))
		if err == nil {
			left = time.Until(time.Unix(int64(item.ExpiresAt()), 0))
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	return value, left, err
}
