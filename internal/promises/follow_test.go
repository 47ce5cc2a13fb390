package promises

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// envWriterDir makes a test that was started again the writer of the store in that folder.
const envWriterDir = "SHALE_TEST_WRITER_DIR"

// recordOf returns what the writers write under a number.
func recordOf(seq uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, seq), int(seq*seq%500))
}

func batchFrom(seq uint64) (records [][]byte) {
	for i := range 1 + seq%4 {
		records = append(records, recordOf(seq+i))
	}
	return records
}

// beWriter does not return in a process that killWriters has started.
func beWriter(write func(dir string) error) {
	if dir := os.Getenv(envWriterDir); dir != "" {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // It returns if the parent dies.
			os.Exit(1)
		}()
		fmt.Fprintln(os.Stderr, write(dir))
		os.Exit(1)
	}
}

// killWriters starts one writer after another, and kills each once follow has had its fill.
func killWriters(t *testing.T, dir string, follow func(ctx context.Context, records int) error) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		ctx, cancel := context.WithCancelCause(t.Context())
		var complaint bytes.Buffer
		writer := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
		writer.Env, writer.Stderr = append(os.Environ(), envWriterDir+"="+dir), &complaint
		_, err := writer.StdinPipe()
		check(t, err, writer.Start())
		ended := make(chan struct{})
		go func() { cancel(writer.Wait()); close(ended) }()
		err = follow(ctx, 1+rng.IntN(1000))
		cancel(nil)
		if <-ended; err != nil || complaint.Len() > 0 {
			t.Fatalf("the follower: %v\nthe writer: %s", err, &complaint)
		}
	}
}

// The writer reuses its files right behind itself, so the follower is often overtaken. It may then
// be told that records are gone, but must never be shown damage or a wrong byte.
func TestALogIsFollowedThroughRollsReuseAndKills(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
		beWriter(func(dir string) error {
			l, err := segment.Open(dir, options(mode))
			for err == nil {
				_, next := l.Bounds()
				if _, err = l.AppendBatch(batchFrom(next)); err == nil {
					err = l.TruncateFront(max(next, 60) - 59)
				}
			}
			return err
		})
		dir := t.TempDir()
		check(t, open(t, dir, options(mode)).Close())
		follower, next := open(t, dir, readOnly), uint64(1)
		killWriters(t, dir, func(ctx context.Context, left int) (err error) {
			for left > 0 && err == nil {
				if err = follower.Wait(ctx, next); err == nil {
					err = follower.View(next, func(r segment.Record) bool {
						if r.Seq != next || !bytes.Equal(r.Data, recordOf(next)) {
							t.Errorf("got record %d of %d bytes in place of record %d", r.Seq, len(r.Data), next)
						}
						if next, left = next+1, left-1; left%250 == 0 {
							time.Sleep(30 * time.Millisecond) // Long enough for the file to be reused under it.
						}
						return true
					})
				}
				if first, _ := follower.Bounds(); errors.Is(err, segment.ErrNotFound) && first > next {
					next, err = first, nil
				}
			}
			return err
		})
		_, end := open(t, dir, options(mode)).Bounds()
		if _, seen := follower.Bounds(); seen != end || next > end {
			t.Errorf("the log ends at %d, but the follower has read to %d and sees %d", end, next, seen)
		}
	})
}

// The consumer's cursor holds the producer back, so it must get every item, in order.
func TestAQueueIsConsumedThroughRollsReuseAndKills(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
		opts := mmapqueue.Options{Storage: options(mode), MaxDiskBytes: 512 << 10}
		beWriter(func(dir string) error {
			q, err := mmapqueue.Open(dir, opts)
			if err != nil {
				return err
			}
			s, err := q.Stats()
			for last := s.Added; err == nil; {
				last, err = q.AddWait(context.Background(), batchFrom(last+1)...)
			}
			return err
		})
		dir, next := t.TempDir(), uint64(1)
		q, err := mmapqueue.Open(dir, opts)
		check(t, err, q.Close())
		opts.ConsumeOnly = true
		killWriters(t, dir, func(ctx context.Context, left int) error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			q, err := mmapqueue.Open(dir, opts)
			if err != nil {
				return err
			}
			for left > 0 && err == nil {
				var items []mmapqueue.Item
				items, err = q.Read(ctx, 0, mmapqueue.Limit{Items: 7})
				for _, item := range items {
					if item.Seq != next || !bytes.Equal(item.Data, recordOf(next)) {
						err = fmt.Errorf("got item %d of %d bytes in place of item %d", item.Seq, len(item.Data), next)
					}
					next, left = next+1, left-1
				}
				err = errors.Join(err, q.Remove(next-1))
			}
			return errors.Join(err, q.Close())
		})
	})
}

func TestAFollowerDoesNotChaseAQuickerWriterForEver(t *testing.T) {
	const size, most = 40 << 10, 100 // Each record takes a file.
	d := newDisk(t)
	writer := open(t, d.Path("log"), segment.Options{Sync: segment.SyncNever, SegmentSize: 64 << 10})
	appendNumbered(t, writer, 2, size)
	written := 0
	d.SetHook(func(c simdisk.Call) error {
		if c.Op == "Open" && isSegment(c.Path) && written < most { // Only the follower opens one.
			written++
			appendNumbered(t, writer, 1, size)
		}
		return nil
	})
	follower := open(t, d.Path("log"), segment.Options{ReadOnly: true})
	_, want := writer.Bounds()
	if _, next := follower.Bounds(); next < want || written == 0 || written == most {
		t.Errorf("the follower came to %d of %d, while the writer added %d files", next, want, written)
	}
	d.SetHook(nil)
}

func TestAFollowerCallsTheDiskOnlyAfterARoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncNever))
		follower := open(t, d.Path("log"), readOnly)
		for next := uint64(2); next < 10; next++ {
			appendNumbered(t, l, 1, 20<<10)
			wantNumbered(t, follower, 1, next, 20<<10)
			synctest.Wait()
			calls := countCalls(d)
			if follower.Bounds(); calls.Load() > 0 {
				t.Fatalf("%d calls, although nothing has changed", calls.Load())
			}
		}
	})
}
