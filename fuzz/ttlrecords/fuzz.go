// Package ttlrecords fuzzes how a TTL store loads records whose checksums are right.
package ttlrecords

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

var storage = segment.Options{Sync: segment.SyncNever, Logger: slog.New(slog.DiscardHandler)}

// Fuzz reads data as journal records: a byte of id, a byte of length, and that many bytes. The store
// must open or report damage. With Salvage it must open, and leave a store that needs none.
func Fuzz(data []byte) int {
	d := simdisk.New()
	dir := d.Path("store")
	must(write(dir, data))
	plain := use(dir, false)
	if plain != nil {
		if !errors.Is(plain, segment.ErrCorrupt) {
			panic(plain)
		}
		must(use(dir, true))
	}
	must(use(dir, false))
	must(d.Close())
	if plain != nil {
		return 0
	}
	return 1
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func write(dir string, data []byte) error {
	j, err := journal.Open(dir, journal.Config{Storage: storage, Kind: format.TTL})
	if err != nil {
		return err
	}
	for err == nil && len(data) >= 2 {
		end := min(2+int(data[1]), len(data))
		err = j.Do(journal.Op{Kind: journal.Put, ID: uint64(data[0]), Data: data[2:end]})
		data = data[end:]
	}
	return errors.Join(err, j.Close())
}

// use lists and deletes all keys, and adds one. None that an earlier use deleted may be back.
func use(dir string, salvage bool) (err error) {
	const added = "\x00added"
	s, err := ttl.Open(dir, ttl.Options{Storage: storage, Salvage: salvage, Grace: time.Hour})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	value, _ := s.Get(added) // It is absent on the first use.
	used := len(value) > 255 // No input can make it so long.
	for r, err := range s.List("") {
		if err != nil {
			return err
		}
		if used && r.Key != added {
			return fmt.Errorf("key %q is back", r.Key)
		}
		// A container may have gone with its last child.
		if err := s.Delete(r.Key); err != nil && !r.Container {
			return err
		}
	}
	return s.Set(added, make([]byte, 256), 0)
}
