package segment_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/segment"
)

var small = segment.Options{Sync: segment.SyncNever, SegmentSize: 64 << 10}

// numbered returns a payload of the given size, of at least 8, that tells its record's number.
func numbered(seq uint64, size int) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, seq), size/8)
}

func appendNumbered(t testing.TB, log *segment.Log, count, size int) {
	t.Helper()
	for range count {
		_, next := log.Bounds()
		_, err := log.Append(numbered(next, size))
		must(t, err)
	}
}

func wantError(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestWritersReadersAndReclaimTogether(t *testing.T) {
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			const writers, each = 8, 400
			log := open(t, t.TempDir(), segment.Options{Sync: mode, SegmentSize: 64 << 10})
			var wg sync.WaitGroup
			defer wg.Wait()
			for w := range uint64(writers) {
				wg.Go(func() {
					for i := range uint64(each) {
						if _, err := log.Append(numbered(w<<32|i, 8+int(i*w%100)*8)); err != nil {
							t.Error(err)
						}
					}
				})
			}
			var seen [writers]uint64
			for seq := uint64(1); seq <= writers*each; {
				must(t, log.Wait(t.Context(), seq))
				must(t, log.View(seq, func(r segment.Record) bool {
					id := binary.LittleEndian.Uint64(r.Data)
					if r.Seq != seq || id&math.MaxUint32 != seen[id>>32] || !bytes.Equal(r.Data, numbered(id, len(r.Data))) {
						t.Fatalf("record %d is %x, after %v", r.Seq, id, seen)
					}
					seen[id>>32]++
					seq++
					return true
				}))
				must(t, log.TruncateFront(seq))
			}
		})
	}
}

func TestViewKeepsItsBytesWhileTheirFileIsDropped(t *testing.T) {
	drops := map[string]func(*segment.Log) error{
		"TruncateFront": func(log *segment.Log) error { return log.TruncateFront(200) },
		"TruncateBack":  func(log *segment.Log) error { return log.TruncateBack(1) },
		"Reset":         func(log *segment.Log) error { return log.Reset(1) },
	}
	for name, drop := range drops {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log := open(t, t.TempDir(), small)
				appendNumbered(t, log, 200, 1000)
				err := log.View(150, func(r segment.Record) bool {
					if r.Seq == 150 {
						must(t, drop(log))
						synctest.Wait()
						appendNumbered(t, log, 400, 2000)
					}
					if !bytes.Equal(r.Data, numbered(r.Seq, 1000)) {
						t.Errorf("record %d changed under its reader", r.Seq)
					}
					return true
				})
				wantError(t, "View", err, segment.ErrNotFound)
			})
		})
	}
}

func TestReaderEndsWhereTheLogEndedWhenItBegan(t *testing.T) {
	log := open(t, t.TempDir(), small)
	appendNumbered(t, log, 200, 1000)
	count := 0
	for _, err := range log.Records(1) {
		must(t, err)
		appendNumbered(t, log, 1, 1000)
		count++
	}
	if count != 200 {
		t.Errorf("read %d records, want 200", count)
	}
}

func TestReaderGetsAllThatATruncationLeaves(t *testing.T) {
	log := open(t, t.TempDir(), small)
	appendNumbered(t, log, 200, 1000)
	var last uint64
	err := log.View(1, func(r segment.Record) bool {
		if last = r.Seq; last == 3 {
			must(t, log.TruncateBack(100))
			appendNumbered(t, log, 200, 8)
		}
		return true
	})
	if wantError(t, "View", err, segment.ErrNotFound); last != 99 {
		t.Errorf("read up to %d, want 99", last)
	}
}

func TestCallbackMayPanicOrClose(t *testing.T) {
	log := open(t, t.TempDir(), small)
	appendNumbered(t, log, 3, 8)
	func() {
		defer func() {
			if got := recover(); got != "mine" {
				t.Errorf("recovered %v", got)
			}
		}()
		_ = log.View(1, func(segment.Record) bool { panic("mine") })
	}()
	err := log.View(1, func(r segment.Record) bool {
		must(t, log.Close())
		if !bytes.Equal(r.Data, numbered(1, 8)) || cap(r.Data) != 8 {
			t.Errorf("after Close the record is %x, with capacity %d", r.Data, cap(r.Data))
		}
		return true
	})
	wantError(t, "View", err, segment.ErrClosed)
}

func TestWaitEnds(t *testing.T) {
	tests := map[string]struct {
		act  func(*segment.Log) error
		want error
	}{
		"Append":  {func(log *segment.Log) error { _, err := log.AppendAsync(nil, nil); return err }, nil},
		"Reset":   {func(log *segment.Log) error { return log.Reset(10) }, segment.ErrNotFound},
		"Close":   {(*segment.Log).Close, segment.ErrClosed},
		"too few": {func(log *segment.Log) error { _, err := log.Append(nil); return err }, context.DeadlineExceeded},
	}
	for name, test := range tests {
		for _, mode := range modes {
			t.Run(fmt.Sprint(name, "/", mode), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					log := open(t, t.TempDir(), segment.Options{Sync: mode})
					ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
					defer cancel()
					result := make(chan error)
					go func() { result <- log.Wait(ctx, 2) }()
					synctest.Wait()
					must(t, test.act(log))
					wantError(t, "Wait", <-result, test.want)
				})
			})
		}
	}
}

func TestGetFindsRecordsOfSkewedSizes(t *testing.T) {
	log := open(t, t.TempDir(), segment.Options{Sync: segment.SyncNever})
	size := func(seq uint64) int {
		if seq%5000 == 17 {
			return 2 << 20
		}
		return 8 << (seq / 3000)
	}
	const count = 20_000
	for seq := uint64(1); seq <= count; seq++ {
		appendNumbered(t, log, 1, size(seq))
	}
	for i := range uint64(count) {
		seq := 1 + i*7919%count
		if got, err := log.Get(seq); err != nil || !bytes.Equal(got, numbered(seq, size(seq))) {
			t.Fatalf("Get(%d) = %d bytes, %v", seq, len(got), err)
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	for _, mode := range modes {
		log := open(t, t.TempDir(), segment.Options{Sync: mode})
		data := make([]byte, 128)
		batch := [][]byte{data, data}
		allocs := testing.AllocsPerRun(500, func() {
			_, err := log.Append(data)
			must(t, err)
			_, err = log.AppendBatch(batch)
			must(t, err)
		})
		if allocs > 0 {
			t.Errorf("%v: %v allocations", mode, allocs)
		}
	}
}

func TestStats(t *testing.T) {
	l, err := segment.Open(t.TempDir(), segment.Options{Sync: segment.SyncNever})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	_, firstErr := l.Append(nil)
	syncErr := l.Sync()
	_, secondErr := l.Append(nil)
	s, err := l.Stats()
	if err = errors.Join(firstErr, syncErr, secondErr, err); err != nil || s.First != 1 || s.Next != 3 || s.Durable != 2 || s.Syncs != 1 || s.DiskBytes == 0 {
		t.Errorf("%+v, %v", s, err)
	}
}
