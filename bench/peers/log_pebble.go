package main

import (
	"bytes"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const inProcess note = "It keeps unsynced records in the process, so `kill -9` loses them. shale's survive it."

var pebbleLogs = system[logStore]{
	name: "Pebble's log", open: openPebbleLog, unsynced: inProcess,
	durable: "Its file was written before the clock started, as it is once Pebble recycles its files. shale starts from nothing.",
}

// A pebbleLog is Pebble's write-ahead log without the database: record.LogWriter on two files that
// take turns, as they do when Pebble recycles them.
type pebbleLog struct {
	turn
	w       *record.LogWriter // nil in a log that was reopened
	durable bool
	dir     string
	written int64 // how much of the file was written beforehand
	life    int   // counts the files begun; Pebble tells a file's records from stale ones by it
	waiters sync.Pool
}

type syncWaiter struct {
	done sync.WaitGroup
	err  error
}

func openPebbleLog(t trial, u usage) (logStore, error) {
	l := &pebbleLog{turn: turn{shared: u.writers > 1}, durable: u.durable, dir: t.dir}
	l.waiters.New = func() any { return new(syncWaiter) }
	if t.reopened() {
		return l, nil
	}
	if u.durable {
		// Enough for 20,000 full flushes or a gigabyte a second, whichever is less.
		perFlush := u.writers * max(u.batch, 1) * (u.size.mean() + 16)
		l.written = int64(min(float64(perFlush)*20_000, 1e9) * t.duration.Seconds())
		if err := writeZeros(l.path(0), l.written); err != nil {
			return nil, err
		}
	}
	return l, l.begin()
}

func (l *pebbleLog) path(life int) string {
	return filepath.Join(l.dir, [...]string{"even", "odd"}[life%2])
}

func (l *pebbleLog) begin() error {
	f, err := vfs.Default.OpenReadWrite(l.path(l.life), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	var file io.Writer = struct{ io.WriteCloser }{f} // Without Sync, closing a file does not wait for the disk.
	if l.durable {
		file = vfs.NewSyncingFile(f, vfs.SyncingFileOptions{}) // Syncs with fdatasync.
	}
	l.w = withLogNumber(record.NewLogWriter, file, l.life)
	return nil
}

// withLogNumber is generic only because Pebble does not export the type of a log's number.
func withLogNumber[N ~uint64](create func(io.Writer, N, record.LogWriterConfig) *record.LogWriter, w io.Writer, n int) *record.LogWriter {
	return create(w, N(n), record.LogWriterConfig{WriteWALSyncOffsets: func() bool { return false }})
}

func (l *pebbleLog) append(r []byte) error {
	if l.durable {
		return l.appendBatch([][]byte{r})
	}
	l.lock()
	_, err := l.w.WriteRecord(r)
	l.unlock()
	return err
}

func (l *pebbleLog) appendBatch(records [][]byte) (err error) {
	waiter := l.waiters.Get().(*syncWaiter)
	l.lock()
	for i := 0; i < len(records) && err == nil; i++ {
		if l.durable && i == len(records)-1 {
			waiter.done.Add(1)
			_, err = l.w.SyncRecord(records[i], &waiter.done, &waiter.err)
		} else {
			_, err = l.w.WriteRecord(records[i])
		}
	}
	l.unlock()
	if err != nil {
		return err
	}
	waiter.done.Wait()
	defer l.waiters.Put(waiter)
	return waiter.err
}

// dropBefore keeps the records since the last call, which is what the jobs ask for.
func (l *pebbleLog) dropBefore(int) error {
	if err := l.w.Close(); err != nil {
		return err
	}
	l.life++
	return l.begin()
}

// replay reads a log that never dropped anything.
func (l *pebbleLog) replay(fn func([]byte)) error {
	f, err := os.Open(l.path(0))
	if err != nil {
		return err
	}
	defer f.Close()
	var buf bytes.Buffer
	for records := record.NewReader(f, 0); ; {
		r, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		buf.Reset()
		if _, err := buf.ReadFrom(r); err != nil {
			return err
		}
		fn(buf.Bytes())
	}
}

func (l *pebbleLog) Close() error {
	if l.w == nil {
		return nil
	}
	if l.durable && l.w.Size() > l.written {
		log.Print("warning: Pebble's log outgrew the file that was written for it, so its figure is too low")
	}
	return l.w.Close()
}
