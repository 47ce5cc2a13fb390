package main

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// These jobs hold the log against what the disk can do at all.
func init() {
	share := func(name string, u usage, target float64, baseline string) job {
		u.durable, u.size = true, 128
		bare := entry{baseline, "A loop that overwrites the next bytes of a file of zeros and calls fdatasync.",
			func(t trial) (float64, error) {
				perFlush := max(u.batch, 1)
				rate, err := bareFlushRate(t, perFlush*u.size.mean())
				return rate * float64(perFlush*u.writers), err
			}}
		return job{name: name, target: target, entries: append(entries([]system[logStore]{shaleLogs}, u, appendRate), bare)}
	}
	register(20, "Disk",
		share("durable 128 B, 1 writer", usage{writers: 1}, 0.9, "bare flush"),
		share("durable 128 B, batches of 100", usage{writers: 1, batch: 100}, 0.9, "bare flush"),
		share("durable 128 B, 2 writers", usage{writers: 2}, 0.7, "2 × bare flush"),
		share("durable 128 B, 8 writers", usage{writers: 8}, 0.7, "8 × bare flush"),
		share("durable 128 B, 64 writers", usage{writers: 64}, 0.7, "64 × bare flush"),
		job{name: "sustained append of 4,096 B", unit: bytesPerSecond, target: 0.9, sustained: true,
			note:    "Unsynced writes for 10 s or more, and then a sync, which is timed too.",
			entries: []entry{{system: shale, run: sustainedLog}, {system: "1 MiB writes", run: sustainedFile}}},
	)
}

// writeZeros makes a file that can be overwritten without a change to its metadata. It writes page
// by page, since a larger write makes a larger folio, which a flush may write whole.
func writeZeros(path string, size int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	page := make([]byte, os.Getpagesize())
	for n := int64(0); n < size && err == nil; n += int64(len(page)) {
		_, err = f.Write(page)
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// A bareFile is overwritten and flushed, one piece after the other.
type bareFile struct {
	vfs.File // Has fdatasync, where the system does.
	slots    int
}

func openBare(t trial, piece int) (bareFile, error) {
	path, slots := filepath.Join(t.dir, "bare"), t.scaled(16<<20/piece)
	if err := writeZeros(path, int64(slots*piece)); err != nil {
		return bareFile{}, err
	}
	f, err := vfs.Default.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	return bareFile{f, slots}, err
}

func (f bareFile) put(i int, piece []byte) error {
	_, err := f.WriteAt(piece, int64(i%f.slots*len(piece)))
	return errors.Join(err, f.SyncData())
}

func bareFlushRate(t trial, n int) (_ float64, err error) {
	f, err := openBare(t, n)
	if err != nil {
		return 0, err
	}
	defer closing(f, &err)
	p := newPool(size(n))
	return t.rate(1, func(i int) error { return f.put(i, p.at(i)) })
}

// bareGroupRate is the least that a group commit must do. It knows how many writers will come: each
// copies its record, and the last flushes and wakes the others.
func bareGroupRate(t trial, s size, writers int) (_ float64, err error) {
	f, err := openBare(t, writers*int(s))
	if err != nil {
		return 0, err
	}
	defer closing(f, &err)
	var (
		mu      sync.Mutex
		wg      sync.WaitGroup
		group   []byte
		flushes int
		over    bool
	)
	p, flushed, began := newPool(s), make(chan struct{}), time.Now()
	for w := range writers {
		wg.Go(func() {
			for mu.Lock(); !over; mu.Lock() {
				mine := flushed
				if group = append(group, p.at(w)...); len(group) == writers*int(s) {
					err = f.put(flushes, group)
					group, flushes, flushed = group[:0], flushes+1, make(chan struct{})
					over = err != nil || time.Since(began) > t.duration
					mu.Unlock()
					close(mine)
				} else {
					mu.Unlock()
					<-mine
				}
			}
			mu.Unlock()
		})
	}
	wg.Wait()
	return tally{flushes * writers, time.Since(began)}.rate(), err
}

func sustainedLog(t trial) (_ float64, err error) {
	l, err := openShaleLog(t, usage{})
	if err != nil {
		return 0, err
	}
	defer closing(l, &err)
	return sustainedRate(t, 4096, l.append, l.(shaleLog).Sync)
}

func sustainedFile(t trial) (_ float64, err error) {
	f, err := os.Create(filepath.Join(t.dir, "plain"))
	if err != nil {
		return 0, err
	}
	defer closing(f, &err)
	return sustainedRate(t, 1<<20, func(b []byte) error { _, err := f.Write(b); return err }, f.Sync)
}

// sustainedRate returns the bytes a second that reach the device.
func sustainedRate(t trial, s size, write func([]byte) error, sync func() error) (float64, error) {
	if !t.small {
		t.duration = max(t.duration, 10*time.Second)
	}
	p, began := newPool(s), time.Now()
	done, err := t.repeat(1, func(i int) error { return write(p.at(i)) })
	err = errors.Join(err, sync())
	return float64(done.calls) * float64(s) / time.Since(began).Seconds(), err
}
