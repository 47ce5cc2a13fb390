package bench

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

var manyRecords = flag.Int("journal.records", 1_000_000, "how many records BenchmarkJournalOpen loads")

func openJournal(b *testing.B, dir string, opts segment.Options) *txjournal.Journal {
	j, err := txjournal.Open(dir, txjournal.Options{Storage: opts})
	check(b, err)
	b.Cleanup(func() { check(b, j.Close()) })
	return j
}

// fillJournal puts n records, the ith under id(i).
func fillJournal(b *testing.B, j *txjournal.Journal, n, size int, id func(i int) uint64) {
	data := payloads(1, size)[0]
	for i := 0; i < n; {
		tx := j.Begin()
		for end := min(i+100, n); i < end; i++ {
			check(b, tx.Put(id(i), data))
		}
		_, err := tx.CommitAsync()
		check(b, err)
	}
	check(b, j.Sync())
}

func ascending(i int) uint64 { return uint64(i) }

// scattered gives each i another id, in no order.
func scattered(i int) uint64 {
	x := uint64(i) * 0x9e3779b97f4a7c15
	return (x ^ x>>32) * 0xd6e8feb86659fd93
}

func BenchmarkJournalPut(b *testing.B) {
	eachMode(b, "size", recordSizes, func(b *testing.B, opts segment.Options, size int) {
		j, data := openJournal(b, b.TempDir(), opts), payloads(1, size)[0]
		b.SetBytes(int64(size))
		for id := uint64(0); b.Loop(); id++ {
			check(b, j.Put(id%1000, data))
		}
	})
}

func BenchmarkJournalUpdate(b *testing.B) {
	const records = 1000
	j, delta := openJournal(b, b.TempDir(), unsynced), payloads(1, 32)[0]
	fillJournal(b, j, records, 256, ascending)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		check(b, j.Update(scattered(i)%records, delta))
	}
}

func BenchmarkJournalCommit(b *testing.B) {
	eachMode(b, "writers", append([]int{1}, writerCounts...), func(b *testing.B, opts segment.Options, writers int) {
		j, values := openJournal(b, b.TempDir(), opts), payloads(10, 256)
		together(b, writers, func(i int) error {
			tx := j.Begin()
			for k, data := range values {
				_ = tx.Put(uint64(i*len(values)+k), data) // Commit reports it.
			}
			return tx.Commit()
		})
	})
}

func BenchmarkJournalTwoPhase(b *testing.B) {
	eachMode(b, "writers", []int{1, 64}, func(b *testing.B, opts segment.Options, writers int) {
		j, data := openJournal(b, b.TempDir(), opts), payloads(1, 256)[0]
		together(b, writers, func(i int) error {
			tx := j.Begin()
			_ = tx.Put(uint64(i), data) // Prepare reports it.
			p, err := tx.Prepare(data[:16])
			if err != nil {
				return err
			}
			return p.Commit()
		})
	})
}

func BenchmarkJournalGet(b *testing.B) {
	each(b, "readers", []int{1, 8}, func(b *testing.B, readers int) {
		const records = 300_000
		j := openJournal(b, b.TempDir(), unsynced)
		fillJournal(b, j, records, 256, ascending)
		together(b, readers, func(i int) error { _, err := j.Get(scattered(i) % records); return err })
	})
}

func BenchmarkJournalRecords(b *testing.B) {
	const records = 300_000
	j := openJournal(b, b.TempDir(), unsynced)
	fillJournal(b, j, records, 256, ascending)
	for b.Loop() {
		for _, err := range j.Records() {
			check(b, err)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
}

// BenchmarkJournalOpen reports the time and the heap that a record of 64 bytes costs.
func BenchmarkJournalOpen(b *testing.B) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	run := func(b *testing.B, id func(int) uint64) {
		dir, n := b.TempDir(), *manyRecords
		j, err := txjournal.Open(dir, txjournal.Options{Storage: unsynced})
		check(b, err)
		fillJournal(b, j, n, 64, id)
		check(b, j.Close())
		for b.Loop() {
			b.StopTimer()
			before := heap()
			b.StartTimer()
			loaded, err := txjournal.Open(dir, txjournal.Options{Storage: unsynced})
			check(b, err)
			b.StopTimer()
			b.ReportMetric((heap()-before)/float64(n), "heap-B/record")
			check(b, loaded.Close())
			b.StartTimer()
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/record")
	}
	b.Run("ids=ascending", func(b *testing.B) { run(b, ascending) })
	b.Run("ids=scattered", func(b *testing.B) { run(b, scattered) })
}

// BenchmarkJournalChurn replaces records of 1 KiB among 64 MiB of live ones, in files of 4 MiB. It
// reports the most disk that it saw and the bytes written, as multiples of the live data and of the
// records' own, and the commits' p99. Compare that with "none", whose ids are new and make no garbage.
func BenchmarkJournalChurn(b *testing.B) {
	const records, size = 64 << 10, 1 << 10
	churns := []struct {
		name string
		id   func(rng *rand.Rand) uint64
	}{
		{"none", (*rand.Rand).Uint64},
		{"uniform", func(rng *rand.Rand) uint64 { return rng.Uint64N(records) }},
		{"skewed", func(rng *rand.Rand) uint64 { return rng.Uint64N(records / 100) }},
	}
	for _, churn := range churns {
		b.Run(churn.name, func(b *testing.B) {
			eachMode(b, "writers", []int{1, 64}, func(b *testing.B, opts segment.Options, writers int) {
				opts.SegmentSize = 4 << 20
				dir, data, rng := b.TempDir(), payloads(1, size)[0], rand.New(rand.NewPCG(1, 2))
				j := openJournal(b, dir, opts)
				fillJournal(b, j, records, size, ascending)
				if churn.name != "none" {
					fillJournal(b, j, 2*records, size, func(int) uint64 { return churn.id(rng) }) // To the steady state.
				}
				ids, times := make([]uint64, b.N), make([]time.Duration, b.N)
				for i := range ids {
					ids[i] = churn.id(rng)
				}
				before, peak := j.Stats(), watchFolder(dir)
				together(b, writers, func(i int) error {
					began := time.Now()
					err := j.Put(ids[i], data)
					times[i] = time.Since(began)
					return err
				})
				after := j.Stats()
				slices.Sort(times)
				b.ReportMetric(float64(times[b.N*99/100]), "p99-ns")
				b.ReportMetric(float64(peak())/float64(after.Records*size), "disk/live")
				b.ReportMetric(float64(after.WrittenBytes+after.CopiedBytes-before.WrittenBytes-before.CopiedBytes)/float64(b.N*size), "written/put")
			})
		})
	}
}

// watchFolder samples the size of a folder until peak is called.
func watchFolder(dir string) (peak func() int64) {
	var most int64
	var wg sync.WaitGroup
	stop := make(chan struct{})
	wg.Go(func() {
		for {
			var total int64
			paths, _ := filepath.Glob(filepath.Join(dir, "*")) // The pattern is sound.
			for _, path := range paths {
				if info, err := os.Stat(path); err == nil {
					total += info.Size()
				}
			}
			most = max(most, total)
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	return func() int64 { close(stop); wg.Wait(); return most }
}
