package bench

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/shale/shale/segment"
)

// newLog opens a log that is emptied before it is closed, so that Close has nothing to write.
func newLog(b *testing.B, opts segment.Options) *segment.Log {
	l, err := segment.Open(b.TempDir(), opts)
	check(b, err)
	b.Cleanup(func() {
		check(b, l.Reset(1))
		check(b, l.Close())
	})
	return l
}

// fillLog appends about that many bytes, and returns the number of records.
func fillLog(b *testing.B, l *segment.Log, bytes, size int) int {
	return fillLogWith(b, l, bytes, payloads(64, size))
}

func fillLogWith(b *testing.B, l *segment.Log, bytes int, batch [][]byte) (n int) {
	for size := 16 + meanSize(batch); n*size < bytes; n += len(batch) {
		_, err := l.AppendBatch(batch)
		check(b, err)
	}
	return n
}

// closedLog returns the folder of a log of about that many bytes, and the number of its records.
func closedLog(b *testing.B, bytes int, batch [][]byte) (dir string, n int) {
	dir = b.TempDir()
	l, err := segment.Open(dir, segment.Options{})
	check(b, err)
	n = fillLogWith(b, l, bytes, batch)
	check(b, l.Close())
	return dir, n
}

func eachModeAndSize(b *testing.B, run func(*testing.B, *segment.Log, [][]byte)) {
	for _, mode := range syncModes {
		b.Run(mode.String(), func(b *testing.B) {
			eachSize(b, func(b *testing.B, records [][]byte) { run(b, newLog(b, segment.Options{Sync: mode}), records) })
		})
	}
}

// BenchmarkLogAppend grows a log from empty.
func BenchmarkLogAppend(b *testing.B) {
	eachModeAndSize(b, func(b *testing.B, l *segment.Log, records [][]byte) {
		for i := 0; b.Loop(); i++ {
			_, err := l.Append(records[i&(len(records)-1)])
			check(b, err)
		}
	})
}

// BenchmarkLogAppendReusing keeps a log short, so that it reuses its files.
func BenchmarkLogAppendReusing(b *testing.B) {
	eachModeAndSize(b, func(b *testing.B, l *segment.Log, records [][]byte) {
		keep := uint64(max(16<<20/(16+meanSize(records)), 1))
		for i, due := 0, keep; b.Loop(); i++ {
			seq, err := l.Append(records[i&(len(records)-1)])
			check(b, err)
			if seq == due {
				due += keep
				check(b, l.TruncateFront(seq-keep+1))
			}
		}
	})
}

// BenchmarkLogAppendFiles shows what small files cost.
func BenchmarkLogAppendFiles(b *testing.B) {
	eachMode(b, "KiB", []int{64, 1 << 10, 16 << 10}, func(b *testing.B, opts segment.Options, kib int) {
		opts.SegmentSize = int64(kib) << 10
		l, records := newLog(b, opts), payloads(16, 128)
		for i := 0; b.Loop(); i++ {
			_, err := l.Append(records[i%16])
			check(b, err)
		}
	})
}

func BenchmarkLogAppendWriters(b *testing.B) {
	eachMode(b, "writers", writerCounts, func(b *testing.B, opts segment.Options, writers int) {
		l, records := newLog(b, opts), payloads(16, 128)
		b.SetBytes(128)
		together(b, writers, func(i int) error {
			_, err := l.Append(records[i%16])
			return err
		})
		stats, err := l.Stats()
		if check(b, err); stats.Syncs > 0 {
			b.ReportMetric(float64(b.N)/float64(stats.Syncs), "records/flush")
			b.ReportMetric(float64(stats.SyncTime)/float64(stats.Syncs), "ns/flush")
		}
	})
}

// BenchmarkLogAppendBesideReaders times one writer while others read old records at random.
func BenchmarkLogAppendBesideReaders(b *testing.B) {
	eachMode(b, "readers", []int{1, 8}, func(b *testing.B, opts segment.Options, readers int) {
		l, records := newLog(b, opts), payloads(16, 128)
		n := fillLog(b, l, 8<<20, 128)
		var done atomic.Bool
		var reads atomic.Int64
		var wg sync.WaitGroup
		for range readers {
			wg.Go(func() {
				for ; !done.Load(); reads.Add(100) {
					for range 100 {
						if _, err := l.Get(1 + rand.Uint64N(uint64(n))); err != nil {
							b.Error(err)
						}
					}
				}
			})
		}
		for i := 0; b.Loop(); i++ {
			_, err := l.Append(records[i%16])
			check(b, err)
		}
		done.Store(true)
		wg.Wait()
		b.ReportMetric(float64(reads.Load())/b.Elapsed().Seconds(), "reads/s")
	})
}

// BenchmarkLogTail times one writer and a reader that waits for each of its records.
func BenchmarkLogTail(b *testing.B) {
	eachMode(b, "size", []int{128}, func(b *testing.B, opts segment.Options, size int) {
		l, records := newLog(b, opts), payloads(16, size)
		var wg sync.WaitGroup
		wg.Go(func() {
			for next := uint64(1); next <= uint64(b.N); {
				err := l.Wait(b.Context(), next)
				if err == nil {
					err = l.View(next, func(segment.Record) bool { next++; return true })
				}
				if err != nil {
					b.Error(err)
					return
				}
			}
		})
		for i := range b.N {
			_, err := l.Append(records[i%16])
			check(b, err)
		}
		wg.Wait()
	})
}

func BenchmarkLogAppendBatch(b *testing.B) {
	eachMode(b, "records", []int{10, 100, 1000}, func(b *testing.B, opts segment.Options, n int) {
		l, batch := newLog(b, opts), payloads(n, 128)
		b.SetBytes(int64(n * 128))
		for b.Loop() {
			_, err := l.AppendBatch(batch)
			check(b, err)
		}
	})
}

// BenchmarkLogAppendAsync is one durable writer that waits only for every so many records.
func BenchmarkLogAppendAsync(b *testing.B) {
	each(b, "window", []int{100, 10_000}, func(b *testing.B, window int) {
		l, records := newLog(b, segment.Options{}), payloads(16, 128)
		b.SetBytes(128)
		for i := 1; b.Loop(); i++ {
			seq, err := l.AppendAsync(records[i%16])
			check(b, err)
			if i%window == 0 {
				check(b, l.WaitDurable(b.Context(), seq))
			}
		}
	})
}

// BenchmarkLogUpkeep times each of the other calls, after an append that gives it work to do.
func BenchmarkLogUpkeep(b *testing.B) {
	for _, call := range []struct {
		name string
		do   func(l *segment.Log, seq uint64) error
	}{
		{"Sync", func(l *segment.Log, _ uint64) error { return l.Sync() }},
		{"Bounds", func(l *segment.Log, _ uint64) error { l.Bounds(); return nil }},
		{"Stats", func(l *segment.Log, _ uint64) error { _, err := l.Stats(); return err }},
		{"TruncateFront", (*segment.Log).TruncateFront},
		{"TruncateBack", (*segment.Log).TruncateBack},
		{"Reset", (*segment.Log).Reset},
	} {
		b.Run(call.name, func(b *testing.B) {
			l, record := newLog(b, unsynced), make([]byte, 128)
			fillLog(b, l, *scale*64<<20, 128)
			check(b, l.Sync())
			for b.Loop() {
				seq, err := l.Append(record)
				check(b, err)
				check(b, call.do(l, seq))
			}
		})
	}
}

// eachFilledLog runs a benchmark on logs of 64 MiB, in each size of record.
func eachFilledLog(b *testing.B, run func(b *testing.B, l *segment.Log, records int)) {
	eachSize(b, func(b *testing.B, batch [][]byte) {
		l := newLog(b, unsynced)
		run(b, l, fillLogWith(b, l, *scale*64<<20, batch))
	})
}

func BenchmarkLogGet(b *testing.B) {
	eachFilledLog(b, func(b *testing.B, l *segment.Log, records int) {
		for b.Loop() {
			_, err := l.Get(1 + rand.Uint64N(uint64(records)))
			check(b, err)
		}
	})
}

func BenchmarkLogGetReaders(b *testing.B) {
	each(b, "readers", writerCounts, func(b *testing.B, readers int) {
		l := newLog(b, unsynced)
		records := fillLog(b, l, *scale*64<<20, 128)
		together(b, readers, func(int) error {
			_, err := l.Get(1 + rand.Uint64N(uint64(records)))
			return err
		})
	})
}

// BenchmarkLogGetFiles reads at random from a log of 64 MiB in many small files.
func BenchmarkLogGetFiles(b *testing.B) {
	each(b, "files", []int{16, 128, 1024}, func(b *testing.B, files int) {
		l := newLog(b, segment.Options{Sync: segment.SyncNever, SegmentSize: 64 << 20 / int64(files)})
		records := fillLog(b, l, 64<<20, 128)
		for b.Loop() {
			_, err := l.Get(1 + rand.Uint64N(uint64(records)))
			check(b, err)
		}
	})
}

// BenchmarkLogView counts records, as does BenchmarkLogRecords.
func BenchmarkLogView(b *testing.B) {
	eachFilledLog(b, func(b *testing.B, l *segment.Log, _ int) {
		b.ResetTimer()
		for left := b.N; left > 0; {
			check(b, l.View(1, func(segment.Record) bool { left--; return left > 0 }))
		}
	})
}

func BenchmarkLogRecords(b *testing.B) {
	eachFilledLog(b, func(b *testing.B, l *segment.Log, _ int) {
		b.ResetTimer()
		for left := b.N; left > 0; {
			for _, err := range l.Records(1) {
				check(b, err)
				if left--; left == 0 {
					break
				}
			}
		}
	})
}

// BenchmarkLogCold opens a log of 240 MiB that is not in the page cache, and then replays it, reads
// 100 records at random, appends one, or appends one and replays.
func BenchmarkLogCold(b *testing.B) {
	size := *scale * 240 << 20
	dir, records := closedLog(b, size, payloads(4096, 128))
	cold := func(name string, bytes int, use func(*segment.Log) error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(bytes))
			for b.Loop() {
				chill(b, dir)
				l, err := segment.Open(dir, segment.Options{})
				check(b, err)
				check(b, use(l))
				check(b, l.Close())
			}
		})
	}
	replay := func(l *segment.Log) error { return l.View(1, func(segment.Record) bool { return true }) }
	add := func(l *segment.Log) error { _, err := l.Append(nil); return err }
	cold("replay", size, replay)
	cold("get", 0, func(l *segment.Log) (err error) {
		for i := 0; i < 100 && err == nil; i++ {
			_, err = l.Get(1 + rand.Uint64N(uint64(records)))
		}
		return err
	})
	cold("append", 0, add)
	cold("append+replay", size, func(l *segment.Log) error { return errors.Join(add(l), replay(l)) })
}

// BenchmarkLogOpen opens and closes a log. The time should not grow with the log.
func BenchmarkLogOpen(b *testing.B) {
	each(b, "MiB", []int{1, 100, *scale * 1000}, func(b *testing.B, mib int) {
		dir, _ := closedLog(b, mib<<20, payloads(4096, 128))
		for b.Loop() {
			l, err := segment.Open(dir, segment.Options{})
			check(b, err)
			check(b, l.Close())
		}
	})
}
