package bench

import (
	"errors"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

var fileMiB = flag.Int("journal.mib", 4, "the size of the files in BenchmarkJournalChurn")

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

// eachOrder runs a benchmark on ids that ascend, and on scattered ones.
func eachOrder(b *testing.B, run func(b *testing.B, id func(int) uint64)) {
	b.Run("ids=ascending", func(b *testing.B) { run(b, ascending) })
	b.Run("ids=scattered", func(b *testing.B) { run(b, scattered) })
}

func reportEach(b *testing.B, unit string, n int) {
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/"+unit)
}

// BenchmarkJournalPut replaces records, of which about 16 MiB are live.
func BenchmarkJournalPut(b *testing.B) {
	for _, mode := range syncModes {
		b.Run(mode.String(), func(b *testing.B) {
			eachSize(b, func(b *testing.B, records [][]byte) {
				j, live := openJournal(b, b.TempDir(), segment.Options{Sync: mode}), 1+16<<20/(meanSize(records)+64)
				for i := 0; b.Loop(); i++ {
					check(b, j.Put(uint64(i%live), records[i&(len(records)-1)]))
				}
			})
		})
	}
}

func BenchmarkJournalDelete(b *testing.B) {
	eachOrder(b, func(b *testing.B, id func(int) uint64) {
		j := openJournal(b, b.TempDir(), unsynced)
		fillJournal(b, j, b.N, 16, id)
		together(b, 1, func(i int) error { return j.Delete(id(i)) })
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

// BenchmarkJournalCommitIDs commits ten records of 256 bytes. Replacing them adds compaction's work.
func BenchmarkJournalCommitIDs(b *testing.B) {
	each(b, "live", []int{100_000, math.MaxInt32}, func(b *testing.B, live int) {
		eachOrder(b, func(b *testing.B, id func(int) uint64) {
			j, values := openJournal(b, b.TempDir(), unsynced), payloads(10, 256)
			together(b, 1, func(i int) error {
				tx := j.Begin()
				for k, data := range values {
					_ = tx.Put(id((i*len(values)+k)%live), data) // Commit reports it.
				}
				return tx.Commit()
			})
		})
	})
}

// BenchmarkJournalHugeTx also reports the longest that a Get has waited meanwhile.
func BenchmarkJournalHugeTx(b *testing.B) {
	eachMode(b, "ops", []int{10_000, 1_000_000 * *scale}, func(b *testing.B, opts segment.Options, ops int) {
		eachOrder(b, func(b *testing.B, id func(int) uint64) {
			j, data := openJournal(b, b.TempDir(), opts), payloads(1, 64)[0]
			check(b, j.Put(0, nil))
			stall := watch(time.Millisecond, func() int64 {
				began := time.Now()
				_, _ = j.Get(0) // Only its time counts.
				return int64(time.Since(began))
			})
			for n := 0; b.Loop(); {
				tx := j.Begin()
				for range ops {
					n++
					_ = tx.Put(id(n), data) // Commit reports it.
				}
				check(b, tx.Commit())
			}
			reportEach(b, "put", ops)
			b.ReportMetric(float64(stall()), "stall-ns")
		})
	})
}

// BenchmarkJournalShapes times what passes over a whole journal, for each thing that it can be full of.
func BenchmarkJournalShapes(b *testing.B) {
	n, data := 300_000**scale, payloads(1, 64)[0]
	updates := func(records int) func(*txjournal.Journal, int) error {
		return func(j *txjournal.Journal, i int) error {
			if i < records {
				return j.Put(uint64(i), data)
			}
			return j.Update(uint64(i%records), data)
		}
	}
	pairs := func(end func(*txjournal.Tx) error) func(*txjournal.Journal, int) error {
		return func(j *txjournal.Journal, i int) error {
			if i%2 == 1 {
				return nil
			}
			tx := j.Begin()
			return errors.Join(tx.Put(uint64(i), data), tx.Put(uint64(i+1), data), end(tx))
		}
	}
	for _, shape := range []struct {
		name  string
		write func(j *txjournal.Journal, i int) error
	}{
		{"ascending", updates(n)},
		{"scattered", func(j *txjournal.Journal, i int) error { return j.Put(scattered(i), data) }},
		{"short records", updates(n / 3)},
		{"long records", updates(3)},
		{"commits", pairs((*txjournal.Tx).Commit)},
		{"prepared", pairs(func(tx *txjournal.Tx) error { _, err := tx.Prepare(nil); return err })},
	} {
		b.Run(shape.name, func(b *testing.B) {
			dir, opts := b.TempDir(), segment.Options{Sync: segment.SyncNever, SegmentSize: 4 << 20}
			j := openJournal(b, dir, opts)
			for i := range n {
				check(b, shape.write(j, i))
			}
			timed := func(name string, op func() error) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						check(b, op())
					}
					reportEach(b, "entry", n)
				})
			}
			reopen := func() (err error) {
				if err = j.Close(); err == nil {
					j, err = txjournal.Open(dir, txjournal.Options{Storage: opts})
				}
				return err
			}
			timed("Open", reopen)
			timed("ViewAll", func() error { return j.ViewAll(func(txjournal.Record) bool { return true }) })
			timed("Prepared", func() error { j.Prepared(); return nil })
			timed("Stats", func() error { j.Stats(); return nil })
			timed("Compact", func() error { return j.Compact(b.Context()) })
			timed("OpenCompacted", reopen)
			check(b, j.Close())
		})
	}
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
	records := 300_000 * *scale
	j, data := openJournal(b, b.TempDir(), unsynced), payloads(1, 256)[0]
	fillJournal(b, j, records, len(data), ascending)
	get := func(i int) error { _, err := j.Get(scattered(i) % uint64(records)); return err }
	each(b, "readers", []int{1, 8, 512}, func(b *testing.B, readers int) { together(b, readers, get) })
	b.Run("beside a writer", func(b *testing.B) {
		i := 0
		stop := watch(0, func() int64 { i++; check(b, j.Put(uint64(i%records), data)); return 0 })
		together(b, 1, get)
		stop()
		b.ReportMetric(float64(b.Elapsed())/float64(i), "ns/put")
	})
}

// BenchmarkJournalRecords copies out all records. Beside a writer, it also reports what a Put then takes.
func BenchmarkJournalRecords(b *testing.B) {
	eachOrder(b, func(b *testing.B, id func(int) uint64) {
		dir, records, data := b.TempDir(), 300_000**scale, payloads(1, 256)[0]
		j := openJournal(b, dir, unsynced)
		fillJournal(b, j, records, len(data), id)
		loop := func(b *testing.B, before func()) {
			for b.Loop() {
				before()
				for _, err := range j.Records() {
					check(b, err)
				}
			}
			reportEach(b, "record", records)
		}
		b.Run("warm", func(b *testing.B) { loop(b, func() {}) })
		b.Run("cold, with Open", func(b *testing.B) {
			loop(b, func() {
				b.StopTimer()
				check(b, j.Close())
				chill(b, dir)
				b.StartTimer()
				var err error
				j, err = txjournal.Open(dir, txjournal.Options{Storage: unsynced})
				check(b, err)
			})
		})
		b.Run("beside a writer", func(b *testing.B) {
			puts := 0
			stop := watch(0, func() int64 { puts++; check(b, j.Put(id(puts%records), data)); return 0 })
			loop(b, func() {})
			stop()
			b.ReportMetric(float64(b.Elapsed())/float64(puts), "ns/put")
		})
		check(b, j.Close())
	})
}

// BenchmarkJournalOpen reports the time and the heap that a record of 64 bytes costs.
func BenchmarkJournalOpen(b *testing.B) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	eachOrder(b, func(b *testing.B, id func(int) uint64) {
		dir, n := b.TempDir(), 1_000_000**scale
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
		reportEach(b, "record", n)
	})
}

// BenchmarkJournalChurn replaces records of 1 KiB among 64 MiB of live ones, in small files. It
// reports the most disk that it saw and the bytes written, as multiples of the live data and of the
// records' own, and the commits' p99. Compare that with "none", whose ids are new and make no garbage.
func BenchmarkJournalChurn(b *testing.B) {
	const size = 1 << 10
	records := 64 << 10 * *scale
	churns := []struct {
		name string
		id   func(rng *rand.Rand) uint64
	}{
		{"none", (*rand.Rand).Uint64},
		{"uniform", func(rng *rand.Rand) uint64 { return rng.Uint64N(uint64(records)) }},
		{"skewed", func(rng *rand.Rand) uint64 { return rng.Uint64N(uint64(records / 100)) }},
	}
	for _, churn := range churns {
		b.Run(churn.name, func(b *testing.B) {
			eachMode(b, "writers", []int{1, 64}, func(b *testing.B, opts segment.Options, writers int) {
				opts.SegmentSize = int64(*fileMiB) << 20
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
				before, peak := j.Stats(), watch(20*time.Millisecond, func() int64 { return folderSize(dir) })
				together(b, writers, func(i int) error {
					began := time.Now()
					err := j.Put(ids[i], data)
					times[i] = time.Since(began)
					return err
				})
				after := j.Stats()
				slices.Sort(times)
				b.ReportMetric(float64(times[b.N/2]), "p50-ns")
				b.ReportMetric(float64(times[b.N*99/100]), "p99-ns")
				b.ReportMetric(float64(peak())/float64(after.Records*size), "disk/live")
				b.ReportMetric(float64(after.WrittenBytes+after.CopiedBytes-before.WrittenBytes-before.CopiedBytes)/float64(b.N*size), "written/put")
			})
		})
	}
}

func folderSize(dir string) (total int64) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*")) // The pattern is sound.
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

// watch calls sample again and again, with a pause, until peak is called.
func watch(pause time.Duration, sample func() int64) (peak func() int64) {
	var most int64
	var wg sync.WaitGroup
	var stop atomic.Bool
	wg.Go(func() {
		for more := true; more; more = !stop.Load() {
			most = max(most, sample())
			time.Sleep(pause)
		}
	})
	return func() int64 { stop.Store(true); wg.Wait(); return most }
}
