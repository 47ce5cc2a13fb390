package mmapqueue

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

var (
	durable  = segment.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
	unsynced = segment.Options{Sync: segment.SyncNever, SegmentSize: 64 << 10, Logger: durable.Logger}
	readOnly = Options{Storage: segment.Options{ReadOnly: true, Logger: durable.Logger}}
	// consumeOnly acts as another process would: two Queues share nothing but their files.
	consumeOnly = Options{Storage: durable, ConsumeOnly: true}
)

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

// simulate runs a test under fake time, on a disk of its own.
func simulate(t *testing.T, test func(t *testing.T, d *simdisk.Disk)) {
	synctest.Test(t, func(t *testing.T) { test(t, mount(t, simdisk.ImageOf(nil))) })
}

func mount(t *testing.T, image *simdisk.Image) *simdisk.Disk {
	d := image.Mount()
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

// idle lets time pass, and the work that it makes due.
func idle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func open(t *testing.T, dir string, opts Options) *Queue {
	t.Helper()
	q, err := Open(dir, opts)
	check(t, err)
	t.Cleanup(func() { check(t, q.Close()) })
	return q
}

func consumer(t *testing.T, q *Queue, name string) *Consumer {
	t.Helper()
	c, err := q.Consumer(name)
	check(t, err)
	return c
}

func stats(t *testing.T, q *Queue) Stats {
	t.Helper()
	s, err := q.Stats()
	check(t, err)
	return s
}

// payload returns an item's data, which shows its number.
func payload(seq uint64, size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "<%d>", seq), size/3+1)[:size]
}

func fill(t *testing.T, q *Queue, count, size int) {
	t.Helper()
	for range count {
		check(t, errOf(q.Add(payload(q.end(), size))))
	}
}

// wantItems checks that a consumer sees exactly the items that fill added, from first to last.
func wantItems(t *testing.T, c *Consumer, first, last uint64) {
	t.Helper()
	next := first
	for item, err := range c.Items(0) {
		check(t, err)
		if item.Seq != next || !bytes.Equal(item.Data, payload(next, len(item.Data))) {
			t.Fatalf("got item %d as %.20q, want item %d", item.Seq, item.Data, next)
		}
		next++
	}
	if next != last+1 || c.Len() != int(last+1-first) {
		t.Fatalf("got %d items and a Len of %d, want those from %d to %d", next-first, c.Len(), first, last)
	}
}

func wantConsumers(t *testing.T, q *Queue, want ...string) {
	t.Helper()
	var got []string
	for _, c := range stats(t, q).Consumers {
		got = append(got, fmt.Sprintf("%s@%d", c.Name, c.First))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the consumers are %q, want %q", got, want)
	}
}

// damaged returns the disk's files with a byte of the given data changed.
func damaged(t *testing.T, d *simdisk.Disk, data []byte) *simdisk.Disk {
	files := d.Snapshot().Files()
	for _, file := range files {
		if at := bytes.Index(file, data); at >= 0 {
			file[at]++
		}
	}
	return mount(t, simdisk.ImageOf(files))
}

// start runs a call that is expected to wait, and checks that it does.
func start(t *testing.T, call func() error) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- call() }()
	if synctest.Wait(); len(done) > 0 {
		t.Fatalf("it did not wait: %v", <-done)
	}
	return done
}
