package main

import (
	"errors"
	"os"
	"path/filepath"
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

func bareFlushRate(t trial, n int) (_ float64, err error) {
	path, slots := filepath.Join(t.dir, "bare"), t.scaled(16<<20/n)
	if err := writeZeros(path, int64(slots*n)); err != nil {
		return 0, err
	}
	f, err := vfs.Default.OpenReadWrite(path, vfs.WriteCategoryUnspecified) // Has fdatasync, where the system does.
	if err != nil {
		return 0, err
	}
	defer closing(f, &err)
	p := newPool(size(n))
	return t.rate(1, func(i int) error {
		_, err := f.WriteAt(p.at(i), int64(i%slots*n))
		return errors.Join(err, f.SyncData())
	})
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
