package main

import (
	"bytes"
	"errors"
	"path/filepath"
	"unsafe"

	"github.com/dgraph-io/badger/v4"
	"github.com/tidwall/buntdb"
	"go.etcd.io/bbolt"

	"github.com/shale/shale/txjournal"
)

var shaleJournals = system[journalStore]{name: shale, open: func(t trial, u usage) (journalStore, error) {
	j, err := txjournal.Open(t.dir, txjournal.Options{Storage: u.storage()})
	return shaleJournal{j}, err
}}

type shaleJournal struct{ *txjournal.Journal }

func (j shaleJournal) commit(values [][]byte, id func(int) uint64) error {
	tx := j.Begin()
	for k, value := range values {
		_ = tx.Put(id(k), value) // Commit reports it.
	}
	return tx.Commit()
}

func (j shaleJournal) replace(put uint64, value []byte, gone uint64) error {
	if err := j.Put(put, value); err != nil {
		return err
	}
	return j.Delete(gone)
}

func (j shaleJournal) get(id uint64) ([]byte, error) {
	r, err := j.Get(id)
	return r.Data, err
}

func (j shaleJournal) each(fn func([]byte)) error {
	return j.ViewAll(func(r txjournal.Record) bool { fn(r.Data); return true })
}

var pebbleJournals = system[journalStore]{name: "Pebble", unsynced: inProcess, durable: newPebble,
	open: func(t trial, u usage) (journalStore, error) {
		db, err := openPebble(t, u)
		return pebbleJournal{db}, err
	}}

type pebbleJournal struct{ pebbleDB }

func (j pebbleJournal) commit(values [][]byte, id func(int) uint64) error {
	b := j.NewBatch()
	defer b.Close()
	for k, value := range values {
		_ = b.Set(numberKey(id(k)), value, nil) // Only an indexed batch fails.
	}
	return b.Commit(j.writes)
}

func (j pebbleJournal) replace(put uint64, value []byte, gone uint64) error {
	b := j.NewBatch()
	defer b.Close()
	return errors.Join(b.Set(numberKey(put), value, nil), b.Delete(numberKey(gone), nil), b.Commit(j.writes))
}

func (j pebbleJournal) get(id uint64) ([]byte, error) {
	value, closer, err := j.Get(numberKey(id))
	if err != nil {
		return nil, err
	}
	value = bytes.Clone(value)
	return value, closer.Close()
}

func (j pebbleJournal) each(fn func([]byte)) error {
	it, err := j.NewIter(nil)
	if err != nil {
		return err
	}
	for it.First(); it.Valid(); it.Next() {
		fn(it.Value())
	}
	return it.Close()
}

var badgerJournals = system[journalStore]{name: "Badger", open: func(t trial, u usage) (journalStore, error) {
	db, err := openBadger(t, u)
	return badgerJournal{db}, err
}}

type badgerJournal struct{ *badger.DB }

func (j badgerJournal) commit(values [][]byte, id func(int) uint64) error {
	return j.Update(func(tx *badger.Txn) (err error) {
		for k := 0; k < len(values) && err == nil; k++ {
			err = tx.Set(numberKey(id(k)), values[k])
		}
		return err
	})
}

func (j badgerJournal) replace(put uint64, value []byte, gone uint64) error {
	return j.Update(func(tx *badger.Txn) error {
		return errors.Join(tx.Set(numberKey(put), value), tx.Delete(numberKey(gone)))
	})
}

func (j badgerJournal) get(id uint64) (value []byte, err error) {
	err = j.View(func(tx *badger.Txn) error {
		item, err := tx.Get(numberKey(id))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	return value, err
}

func (j badgerJournal) each(fn func([]byte)) error {
	return j.View(func(tx *badger.Txn) (err error) {
		it := tx.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		for it.Rewind(); it.Valid() && err == nil; it.Next() {
			err = it.Item().Value(func(value []byte) error { fn(value); return nil })
		}
		return err
	})
}

var boltJournals = system[journalStore]{name: "bbolt", unsynced: boltUnsynced, open: func(t trial, u usage) (journalStore, error) {
	db, err := openBolt(t, u)
	return boltJournal{db}, err
}}

type boltJournal struct{ boltDB }

func (j boltJournal) commit(values [][]byte, id func(int) uint64) error {
	return j.update(func(b *bbolt.Bucket) (err error) {
		b.FillPercent = 0.9 // Suits ascending keys.
		for k := 0; k < len(values) && err == nil; k++ {
			err = b.Put(numberKey(id(k)), values[k])
		}
		return err
	})
}

func (j boltJournal) replace(put uint64, value []byte, gone uint64) error {
	return j.update(func(b *bbolt.Bucket) error {
		return errors.Join(b.Put(numberKey(put), value), b.Delete(numberKey(gone)))
	})
}

func (j boltJournal) get(id uint64) (value []byte, err error) {
	err = j.View(func(tx *bbolt.Tx) error {
		value = bytes.Clone(tx.Bucket(boltBucket).Get(numberKey(id)))
		return nil
	})
	return value, err
}

func (j boltJournal) each(fn func([]byte)) error {
	return j.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(boltBucket).ForEach(func(_, value []byte) error { fn(value); return nil })
	})
}

const buntInMemory note = "It keeps all data on the heap, and has no checksums."

func openBunt(t trial, u usage) (*buntdb.DB, error) {
	db, err := buntdb.Open(filepath.Join(t.dir, "bunt"))
	if err != nil {
		return nil, err
	}
	var config buntdb.Config
	err = db.ReadConfig(&config)
	if config.SyncPolicy = buntdb.Never; u.durable {
		config.SyncPolicy = buntdb.Always
	}
	return db, errors.Join(err, db.SetConfig(config))
}

var buntJournals = system[journalStore]{name: "BuntDB", unsynced: buntInMemory, durable: buntInMemory,
	open: func(t trial, u usage) (journalStore, error) {
		db, err := openBunt(t, u)
		return buntJournal{db}, err
	}}

type buntJournal struct{ *buntdb.DB }

// lent spares BuntDB the copy of a string that nobody changes.
func lent(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

func (j buntJournal) commit(values [][]byte, id func(int) uint64) error {
	return j.Update(func(tx *buntdb.Tx) (err error) {
		for k := 0; k < len(values) && err == nil; k++ {
			_, _, err = tx.Set(string(numberKey(id(k))), string(values[k]), nil)
		}
		return err
	})
}

func (j buntJournal) replace(put uint64, value []byte, gone uint64) error {
	return j.Update(func(tx *buntdb.Tx) error {
		_, _, err := tx.Set(string(numberKey(put)), string(value), nil)
		if err == nil {
			_, err = tx.Delete(string(numberKey(gone)))
		}
		return err
	})
}

func (j buntJournal) get(id uint64) (value []byte, err error) {
	err = j.View(func(tx *buntdb.Tx) error {
		s, err := tx.Get(string(numberKey(id)))
		value = lent(s)
		return err
	})
	return value, err
}

func (j buntJournal) each(fn func([]byte)) error {
	return j.View(func(tx *buntdb.Tx) error {
		return tx.Ascend("", func(_, value string) bool { fn(lent(value)); return true })
	})
}
