package main

import (
	"encoding/binary"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"go.etcd.io/bbolt"
)

// The key-value stores, set up for speed: ample memory, and no compression of the random payloads.

// numberKey returns a key that sorts as n does.
func numberKey(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), n) }

const newPebble note = "A new database, which has no log files to recycle yet. The rows for Pebble's log show it with one."

type pebbleDB struct {
	*pebble.DB
	writes *pebble.WriteOptions
}

type errorsOnly struct{ pebble.Logger }

func (errorsOnly) Infof(string, ...any) {}

func openPebble(t trial, u usage) (pebbleDB, error) {
	opts := &pebble.Options{MemTableSize: 64 << 20, CacheSize: 256 << 20, Logger: errorsOnly{pebble.DefaultLogger}}
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	db, err := pebble.Open(t.dir, opts)
	return pebbleDB{db, &pebble.WriteOptions{Sync: u.durable}}, err
}

func openBadger(t trial, u usage) (*badger.DB, error) {
	return badger.Open(badger.DefaultOptions(t.dir).WithSyncWrites(u.durable).WithLogger(nil).
		WithCompression(options.None).WithBlockCacheSize(0).WithDetectConflicts(false).WithMetricsEnabled(false))
}

const boltUnsynced note = "Without syncs, a power cut can ruin the whole file."

// A boltDB has one bucket.
type boltDB struct {
	*bbolt.DB
	commit func(func(*bbolt.Tx) error) error
}

var boltBucket = []byte("b")

func boltOptions(u usage) *bbolt.Options {
	return &bbolt.Options{
		NoSync: !u.durable, NoGrowSync: !u.durable, NoFreelistSync: true, NoStatistics: true,
		FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30,
	}
}

func openBolt(t trial, u usage) (boltDB, error) {
	db, err := bbolt.Open(filepath.Join(t.dir, "bolt"), 0o600, boltOptions(u))
	if err != nil {
		return boltDB{}, err
	}
	b := boltDB{db, db.Update}
	if u.writers > 1 {
		// A batch goes as soon as every writer has joined it.
		b.commit, db.MaxBatchSize, db.MaxBatchDelay = db.Batch, u.writers, 2*time.Millisecond
	}
	return b, db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(boltBucket)
		return err
	})
}

// update runs fn in a transaction, which several writers share.
func (b boltDB) update(fn func(*bbolt.Bucket) error) error {
	return b.commit(func(tx *bbolt.Tx) error { return fn(tx.Bucket(boltBucket)) })
}
