package bench

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

func keyCounts() []int { return []int{1000, 50_000, 1_000_000 * *scale} }

// ttlKeys returns n keys of 16 bytes, in no order. They share one string, so that going through
// them costs the benchmark no cache misses of its own.
func ttlKeys(n int) []string {
	var all []byte
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
		all = fmt.Appendf(all, "session/%08d", i)
	}
	keys, text := make([]string, n), string(all)
	for i := range keys {
		keys[i] = text[16*i:][:16]
	}
	return keys
}

// filledTTL returns a store of n keys with values of 64 bytes. They were created in no order, and
// not in that of ttlKeys.
func filledTTL(b *testing.B, dir string, storage segment.Options, n int) *ttl.Store {
	s, err := ttl.Open(dir, ttl.Options{Storage: storage})
	check(b, err)
	b.Cleanup(func() { check(b, s.Close()) })
	value := payloads(1, 64)[0]
	for _, i := range rand.New(rand.NewPCG(2, 2)).Perm(n) {
		check(b, s.Set(fmt.Sprintf("session/%08d", i), value, time.Hour))
	}
	return s
}

func BenchmarkTTL(b *testing.B) {
	each(b, "keys", keyCounts(), func(b *testing.B, n int) {
		s, keys, value := filledTTL(b, b.TempDir(), unsynced, n), ttlKeys(n), payloads(1, 64)[0]
		turn := 0
		for _, call := range []struct {
			name string
			do   func(key string) error
		}{
			{"Get", func(key string) error { _, err := s.Get(key); return err }},
			{"Set", func(key string) error { return s.Set(key, value, time.Hour) }},
			{"Touch", s.Touch},
			// The same 1,000 keys again and again stay in the CPU's cache, however many others there are.
			{"SetFew", func(string) error { turn++; return s.Set(keys[turn%1000], value, time.Hour) }},
			{"TouchFew", func(string) error { turn++; return s.Touch(keys[turn%1000]) }},
			{"Lookup", func(key string) error { _, err := s.Lookup(key); return err }},
			{"TimeLeft", func(key string) error { _, err := s.TimeLeft(key); return err }},
			{"Apply", func(key string) error {
				_, err := s.Apply(b.Context(), ttl.Txn{
					If:   []ttl.Cond{{Key: key, Is: ttl.Present}},
					Then: []ttl.Write{{Do: ttl.Replace, Key: key, Value: value}, {Key: "other"}},
				})
				return err
			}},
			{"Observe", func(key string) error {
				_, events, err := s.Observe(b.Context(), ttl.Query{Key: key})
				check(b, err)
				return events.Close()
			}},
			{"ReadPrefix", func(key string) error { // It finds ten.
				_, err := s.Read(b.Context(), ttl.Query{Key: key[:15], Prefix: true})
				return err
			}},
			{"DeleteAndCreate", func(key string) error {
				check(b, s.Delete(key))
				return s.Set(key, value, time.Hour)
			}},
		} {
			b.Run(call.name, func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					check(b, call.do(keys[i%n]))
				}
			})
		}
	})
}

func BenchmarkTTLFollower(b *testing.B) {
	dir, keys := b.TempDir(), ttlKeys(1000)
	writer := filledTTL(b, dir, unsynced, len(keys))
	s := filledTTL(b, dir, segment.Options{ReadOnly: true}, 0)
	each(b, "writes", []int{0, 1}, func(b *testing.B, writes int) {
		for i := 0; b.Loop(); i++ {
			for range writes {
				check(b, writer.Touch(keys[i%len(keys)]))
			}
			_, err := s.Get(keys[i%len(keys)])
			check(b, err)
		}
	})
}

func BenchmarkTTLSet(b *testing.B) {
	for _, mode := range syncModes {
		b.Run(mode.String(), func(b *testing.B) {
			eachSize(b, func(b *testing.B, values [][]byte) {
				s, keys := filledTTL(b, b.TempDir(), segment.Options{Sync: mode}, 0), ttlKeys(len(values))
				for i := 0; b.Loop(); i++ {
					check(b, s.Set(keys[i%len(keys)], values[i%len(keys)], time.Hour))
				}
			})
		})
	}
}

// BenchmarkTTLBeside times a small Set beside a goroutine that keeps making another call.
func BenchmarkTTLBeside(b *testing.B) {
	s := filledTTL(b, b.TempDir(), unsynced, 100_000)
	check(b, s.Set("large", payloads(1, 16<<20)[0], 0))
	for _, other := range []struct {
		name string
		do   func() error
	}{
		{"Get", func() error { _, err := s.Get("session/00000001"); return err }},
		{"GetLarge", func() error { _, err := s.Get("large"); return err }},
		{"List", func() error { return listAll(s, "session/") }},
		{"Read", func() error { _, err := s.Read(b.Context(), ttl.Query{Key: "session/", Prefix: true}); return err }},
	} {
		b.Run(other.name, func(b *testing.B) {
			var wg sync.WaitGroup
			var done atomic.Bool
			defer wg.Wait()
			defer done.Store(true)
			wg.Go(func() {
				for !done.Load() {
					if err := other.do(); err != nil {
						b.Error(err)
						return
					}
				}
			})
			for b.Loop() {
				check(b, s.Set("small", nil, time.Hour))
			}
		})
	}
}

func listAll(s *ttl.Store, prefix string) error {
	for _, err := range s.List(prefix) {
		if err != nil {
			return err
		}
	}
	return nil
}

// BenchmarkTTLWide goes through all the children of one container, and reports the time for each.
func BenchmarkTTLWide(b *testing.B) {
	each(b, "children", keyCounts(), func(b *testing.B, n int) {
		s := filledTTL(b, b.TempDir(), unsynced, 0)
		_, err := s.Apply(b.Context(), ttl.Txn{Then: []ttl.Write{{Do: ttl.PutContainer, Key: "/session"}}})
		check(b, err)
		for _, key := range ttlKeys(n) {
			check(b, s.Set("/"+key, nil, time.Hour))
		}
		for _, call := range []struct {
			name string
			do   func() error
		}{
			{"Children", func() error { _, err := s.Children("/session"); return err }},
			{"List", func() error { return listAll(s, "") }},
			{"Read", func() error { _, err := s.Read(b.Context(), ttl.Query{Prefix: true}); return err }},
		} {
			b.Run(call.name, func(b *testing.B) {
				for b.Loop() {
					check(b, call.do())
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/op")
			})
		}
	})
}

// BenchmarkTTLNode creates and deletes a node with all its ancestors, beside 1,000 that stay.
func BenchmarkTTLNode(b *testing.B) {
	each(b, "depth", []int{1, 10, 100, 1000}, func(b *testing.B, depth int) {
		s := filledTTL(b, b.TempDir(), unsynced, 0)
		start := func(path string) *ttl.Node {
			node, err := ttl.StartNode(s, path, nil, ttl.NodeOptions{TTL: time.Minute})
			check(b, err)
			check(b, node.WaitCreated(b.Context()))
			return node
		}
		for _, key := range ttlKeys(1000) {
			node := start("/" + key)
			defer node.Close()
		}
		for b.Loop() {
			check(b, start(strings.Repeat("/step", depth)).Delete(b.Context()))
		}
	})
}

// BenchmarkTTLWatch times a Set that all watchers are told of. Those that are stuck take no event.
// The others take each, and the time runs until they have.
func BenchmarkTTLWatch(b *testing.B) {
	for _, kind := range []string{"stuck", "reading"} {
		each(b, kind, []int{1, 100, 10_000}, func(b *testing.B, watchers int) {
			s, err := ttl.Open(b.TempDir(), ttl.Options{Storage: unsynced, WatchBuffer: 1 << 40})
			check(b, err)
			defer s.Close()
			var wg sync.WaitGroup
			for range watchers {
				if w := s.Watch("session/"); kind == "reading" {
					wg.Go(func() {
						for range b.N {
							if _, err := w.Next(b.Context()); err != nil {
								b.Error(err)
								return
							}
						}
					})
				}
			}
			value := payloads(1, 64)[0]
			b.ResetTimer()
			for range b.N {
				check(b, s.Set("session/1", value, time.Hour))
			}
			wg.Wait()
			b.StopTimer()
		})
	}
}

func BenchmarkTTLWriters(b *testing.B) {
	eachMode(b, "writers", writerCounts, func(b *testing.B, storage segment.Options, writers int) {
		s, keys, value := filledTTL(b, b.TempDir(), storage, 0), ttlKeys(1000), payloads(1, 256)[0]
		together(b, writers, func(i int) error { return s.Set(keys[i%len(keys)], value, time.Hour) })
	})
}

// BenchmarkTTLExpiry makes a number of keys fall due at one moment, by a Grace, among others that
// stay. It reports how late a watcher hears of them, and the time for each.
func BenchmarkTTLExpiry(b *testing.B) {
	for _, c := range []struct{ due, others int }{{1000, 0}, {1000, 1_000_000}, {100_000, 0}, {1_000_000, 0}} {
		for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
			b.Run(fmt.Sprintf("due=%d/others=%d/%v", c.due, c.others, mode), func(b *testing.B) {
				var late []time.Duration
				for b.Loop() {
					late = expireTogether(b, c.due, c.others, mode)
				}
				b.ReportMetric(float64(late[len(late)-1])/float64(c.due), "ns/op")
				b.ReportMetric(late[0].Seconds()*1e3, "first-ms")
				b.ReportMetric(late[len(late)/2].Seconds()*1e3, "median-ms")
				b.ReportMetric(late[len(late)-1].Seconds()*1e3, "last-ms")
			})
		}
	}
}

func expireTogether(b *testing.B, due, others int, mode segment.SyncMode) []time.Duration {
	dir, keys, value := b.TempDir(), ttlKeys(due), payloads(1, 64)[0]
	s := filledTTL(b, dir, unsynced, others)
	for part := range slices.Chunk(keys, 1000) {
		var txn ttl.Txn
		for _, key := range part {
			txn.Then = append(txn.Then, ttl.Write{Key: key + "!", Value: value, TTL: time.Second + time.Duration(due)*3*time.Microsecond})
		}
		_, err := s.Apply(b.Context(), txn)
		check(b, err)
	}
	check(b, s.Close())

	grace := time.Second + time.Duration(due+others)*3*time.Microsecond
	s, err := ttl.Open(dir, ttl.Options{Storage: segment.Options{Sync: mode}, Grace: grace, WatchBuffer: 1 << 30})
	check(b, err)
	defer s.Close()
	check(b, s.Set("warm", nil, 0)) // The first write after Open syncs.
	w := s.Watch("")
	left, err := s.TimeLeft(keys[0] + "!")
	check(b, err)
	deadline, late := time.Now().Add(left), make([]time.Duration, due)
	for i := range late {
		_, err := w.Next(b.Context())
		check(b, err)
		late[i] = time.Since(deadline)
	}
	return late
}

// BenchmarkTTLOpen also reports the heap that a key of 16 bytes takes, touched once.
func BenchmarkTTLOpen(b *testing.B) {
	each(b, "keys", keyCounts()[1:], func(b *testing.B, n int) {
		dir := b.TempDir()
		s := filledTTL(b, dir, unsynced, n)
		for _, key := range ttlKeys(n) {
			check(b, s.Touch(key))
		}
		check(b, s.Close())
		heap := func() float64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return float64(m.HeapAlloc)
		}
		var grown float64
		for b.Loop() {
			b.StopTimer()
			before := heap()
			b.StartTimer()
			s, err := ttl.Open(dir, ttl.Options{})
			check(b, err)
			b.StopTimer()
			grown = heap() - before
			check(b, s.Close())
			b.StartTimer()
		}
		b.ReportMetric(grown/float64(n), "heap-B/key")
	})
}

func BenchmarkTTLOpenCold(b *testing.B) {
	dir := b.TempDir()
	check(b, filledTTL(b, dir, unsynced, 1_000_000**scale).Close())
	for b.Loop() {
		chill(b, dir)
		s, err := ttl.Open(dir, ttl.Options{})
		check(b, err)
		check(b, s.Close())
	}
}
