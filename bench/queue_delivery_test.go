package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/command"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// BenchmarkQueueLimits is BenchmarkQueueAddPeekRemove, unsynced and at 128 bytes, under each limit.
func BenchmarkQueueLimits(b *testing.B) {
	for _, c := range []struct {
		name   string
		limits mmapqueue.Options
	}{
		{"none", mmapqueue.Options{}},
		{"all", mmapqueue.Options{MaxItems: 1e6, MaxDiskBytes: 1 << 30, MaxAge: time.Hour}},
		{"tight", mmapqueue.Options{MaxItems: 1000, MaxDiskBytes: 16 << 20, MaxAge: time.Second}},
	} {
		b.Run(c.name, func(b *testing.B) {
			c.limits.Storage = unsynced
			q, items := openQueue(b, c.limits), payloads(16, 128)
			b.SetBytes(128)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				_, err := q.Add(items[i%16])
				check(b, err)
				takeOne(b, q)
			}
		})
	}
}

// BenchmarkQueueDropOldest adds to a queue that is always full.
func BenchmarkQueueDropOldest(b *testing.B) {
	for name, limits := range map[string]mmapqueue.Options{"items": {MaxItems: 1000}, "bytes": {MaxDiskBytes: 64 << 20}} {
		b.Run(name, func(b *testing.B) {
			limits.Storage, limits.DropOldest = unsynced, true
			q, item := openQueue(b, limits), payloads(1, 128)[0]
			b.SetBytes(128)
			b.ReportAllocs()
			for b.Loop() {
				_, err := q.Add(item)
				check(b, err)
			}
		})
	}
}

// BenchmarkQueuePeekRemove empties a backlog one item at a time.
func BenchmarkQueuePeekRemove(b *testing.B) {
	each(b, "size", []int{128, 4 << 10}, func(b *testing.B, size int) {
		q, backlog := newQueue(b, unsynced), slices.Repeat(payloads(1, size), 32<<20/size)
		b.SetBytes(int64(size))
		for i := 0; b.Loop(); i++ {
			if i%len(backlog) == 0 {
				b.StopTimer()
				_, err := q.AddBatch(backlog)
				check(b, err)
				b.StartTimer()
			}
			takeOne(b, q)
		}
	})
}

func takeOne(b *testing.B, q *mmapqueue.Queue) {
	item, err := q.Peek()
	check(b, err)
	check(b, q.Remove(item.Seq))
}

// BenchmarkQueueDrain empties a backlog with a hand-written loop, and with Process.
func BenchmarkQueueDrain(b *testing.B) {
	const backlog = 200_000
	drains := map[string]func(*mmapqueue.Queue, mmapqueue.Limit) error{
		"loop": func(q *mmapqueue.Queue, limit mmapqueue.Limit) error {
			for left := backlog; left > 0; {
				items, err := q.Read(b.Context(), 0, limit)
				if err == nil {
					err = q.Remove(items[len(items)-1].Seq)
				}
				if left -= len(items); err != nil {
					return err
				}
			}
			return nil
		},
		"process": func(q *mmapqueue.Queue, limit mmapqueue.Limit) error {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			left := backlog
			err := q.Process(ctx, func(_ context.Context, items []mmapqueue.Item) error {
				if left -= len(items); left == 0 {
					cancel()
				}
				return nil
			}, mmapqueue.ProcessOptions{Batch: limit})
			if left == 0 {
				return nil
			}
			return err
		},
	}
	each(b, "items", []int{10, 100, 1000}, func(b *testing.B, n int) {
		for _, name := range []string{"loop", "process"} {
			b.Run(name, func(b *testing.B) {
				q, items := newQueue(b, unsynced), slices.Repeat(payloads(1, 128), backlog)
				b.SetBytes(backlog * 128)
				for b.Loop() {
					b.StopTimer()
					_, err := q.AddBatch(items)
					check(b, err)
					b.StartTimer()
					check(b, drains[name](q, mmapqueue.Limit{Items: n}))
				}
				b.ReportMetric(float64(b.N)*backlog/b.Elapsed().Seconds(), "items/s")
			})
		}
	})
}

// envConsumerDir makes the benchmark's binary the consumer of the queue in that folder.
const envConsumerDir = "SHALE_BENCH_CONSUMER_DIR"

// BenchmarkQueueLatency times an item from the call of Add until a waiting consumer has it, with a
// pause between items. A consumer in another process polls, more slowly the longer nothing comes.
func BenchmarkQueueLatency(b *testing.B) {
	if dir := os.Getenv(envConsumerDir); dir != "" {
		q, err := mmapqueue.Open(dir, mmapqueue.Options{ConsumeOnly: true})
		check(b, err)
		b.Fatal(reportDelays(b.Context(), q, os.NewFile(3, "delays")))
	}
	for _, processes := range []int{1, 2} {
		for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
			for _, pause := range []time.Duration{0, 20 * time.Millisecond} {
				b.Run(fmt.Sprintf("processes=%d/%v/pause=%v", processes, mode, pause), func(b *testing.B) {
					q := openQueue(b, mmapqueue.Options{Storage: segment.Options{Sync: mode}})
					measureDelays(b, q, startConsumer(b, q, processes == 2), pause)
				})
			}
		}
	}
}

func startConsumer(b *testing.B, q *mmapqueue.Queue, apart bool) (delays io.Reader) {
	r, w, err := os.Pipe()
	check(b, err)
	b.Cleanup(func() { check(b, r.Close()) })
	if !apart {
		go func() { _ = errors.Join(reportDelays(b.Context(), q, w), w.Close()) }() // The reader hears of its end.
		return r
	}
	child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkQueueLatency$")
	child.Env, child.ExtraFiles = append(os.Environ(), envConsumerDir+"="+q.Path()), []*os.File{w}
	check(b, errors.Join(child.Start(), w.Close()))
	b.Cleanup(func() { _ = child.Wait() }) // It reports the kill.
	return r
}

func reportDelays(ctx context.Context, q *mmapqueue.Queue, delays io.Writer) error {
	for {
		item, err := q.PeekWait(ctx)
		if err != nil {
			return err
		}
		delay := time.Now().UnixNano() - int64(binary.LittleEndian.Uint64(item.Data))
		if err := errors.Join(q.Remove(item.Seq), binary.Write(delays, binary.LittleEndian, delay)); err != nil {
			return err
		}
	}
}

func measureDelays(b *testing.B, q *mmapqueue.Queue, reports io.Reader, pause time.Duration) {
	item := make([]byte, 128)
	deliver := func() (delay int64) {
		binary.LittleEndian.PutUint64(item, uint64(time.Now().UnixNano()))
		_, err := q.Add(item)
		check(b, errors.Join(err, binary.Read(reports, binary.LittleEndian, &delay)))
		return delay
	}
	deliver() // The consumer has started.
	var delays []int64
	for b.Loop() {
		time.Sleep(pause + rand.N(pause/2+1)) // An even pace would keep step with the polls.
		delays = append(delays, deliver())
	}
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(delays[len(delays)/2])/1e3, "p50-µs")
	b.ReportMetric(float64(delays[len(delays)*99/100])/1e3, "p99-µs")
}

// BenchmarkCommand passes a million lines through "shale add" and "shale take", and the same items
// through the library in durable batches.
func BenchmarkCommand(b *testing.B) {
	const lines, batch = 1_000_000, 1000
	line := strings.Repeat("x", 128)
	input, items := strings.Repeat(line+"\n", lines), slices.Repeat([][]byte{[]byte(line)}, batch)
	passes := map[string]func(*testing.B, string){
		"command": func(b *testing.B, dir string) {
			for _, name := range []string{"add", "take"} {
				if command.Run(b.Context(), []string{name, dir}, strings.NewReader(input), io.Discard, os.Stderr) != 0 {
					b.FailNow()
				}
			}
		},
		"library": func(b *testing.B, dir string) {
			q, err := mmapqueue.Open(dir, mmapqueue.Options{})
			check(b, err)
			for range lines / batch {
				_, err := q.AddBatch(items)
				check(b, err)
			}
			for q.Len() > 0 {
				read, err := q.Read(b.Context(), 0, mmapqueue.Limit{Items: batch})
				check(b, err)
				check(b, q.Remove(read[len(read)-1].Seq))
			}
			check(b, q.Close())
		},
	}
	for _, name := range []string{"command", "library"} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(lines * 128)
			for b.Loop() {
				passes[name](b, b.TempDir())
			}
		})
	}
}

func openQueue(b *testing.B, opts mmapqueue.Options) *mmapqueue.Queue {
	q, err := mmapqueue.Open(b.TempDir(), opts)
	check(b, err)
	b.Cleanup(func() { check(b, q.Close()) })
	return q
}
