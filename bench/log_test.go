package bench

import (
	"flag"
	"math/rand/v2"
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
func fillLog(b *testing.B, l *segment.Log, bytes, size int) (n int) {
	batch := payloads(64, size)
	for ; n*size < bytes; n += len(batch) {
		_, err := l.AppendBatch(batch)
		check(b, err)
	}
	return n
}

// BenchmarkLogAppend grows a log from empty.
func BenchmarkLogAppend(b *testing.B) {
	eachMode(b, "size", recordSizes, func(b *testing.B, opts segment.Options, size int) {
		l, records := newLog(b, opts), payloads(16, size)
		b.SetBytes(int64(size))
		for i := 0; b.Loop(); i++ {
			_, err := l.Append(records[i%16])
			check(b, err)
		}
	})
}

// BenchmarkLogAppendReusing keeps a log short, so that it reuses its files.
func BenchmarkLogAppendReusing(b *testing.B) {
	eachMode(b, "size", recordSizes, func(b *testing.B, opts segment.Options, size int) {
		l, records := newLog(b, opts), payloads(16, size)
		keep := uint64(16 << 20 / size)
		b.SetBytes(int64(size))
		for i, due := 0, keep; b.Loop(); i++ {
			seq, err := l.Append(records[i%16])
			check(b, err)
			if seq == due {
				due += keep
				check(b, l.TruncateFront(seq-keep+1))
			}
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

// eachFilledLog runs a benchmark on logs of 64 MiB, in each size of record.
func eachFilledLog(b *testing.B, run func(b *testing.B, l *segment.Log, records int)) {
	each(b, "size", recordSizes, func(b *testing.B, size int) {
		l := newLog(b, unsynced)
		n := fillLog(b, l, 64<<20, size)
		b.SetBytes(int64(size))
		run(b, l, n)
	})
}

func BenchmarkLogGet(b *testing.B) {
	eachFilledLog(b, func(b *testing.B, l *segment.Log, records int) {
		rng := rand.New(rand.NewPCG(1, 2))
		for b.Loop() {
			_, err := l.Get(1 + rng.Uint64N(uint64(records)))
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

var logMiB = flag.Int("log.mib", 1000, "the size of the largest log that BenchmarkLogOpen opens")

// BenchmarkLogOpen opens and closes a log. The time should not grow with the log.
func BenchmarkLogOpen(b *testing.B) {
	each(b, "MiB", []int{1, 100, *logMiB}, func(b *testing.B, mib int) {
		dir := b.TempDir()
		l, err := segment.Open(dir, unsynced)
		check(b, err)
		fillLog(b, l, mib<<20, 128)
		check(b, l.Close())
		for b.Loop() {
			l, err := segment.Open(dir, segment.Options{})
			check(b, err)
			check(b, l.Close())
		}
	})
}
