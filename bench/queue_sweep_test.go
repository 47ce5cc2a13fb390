package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

func errOfQueue[T any](_ T, err error) error { return err }

// addBacklog adds the records, over and over, up to about so many bytes, and returns their number.
func addBacklog(b *testing.B, q *mmapqueue.Queue, records [][]byte, bytes int) (count int) {
	for ; count*(meanSize(records)+16) < bytes; count += len(records) {
		check(b, errOfQueue(q.AddBatch(records)))
	}
	return count
}

// takers are the ways to get through a backlog. Each takes at least one item, and says how many.
var takers = []struct {
	name string
	take func(ctx context.Context, q *mmapqueue.Queue) (int, error)
}{
	{"Peek", func(_ context.Context, q *mmapqueue.Queue) (int, error) {
		item, err := q.Peek()
		if err != nil {
			return 0, err
		}
		return 1, q.Remove(item.Seq)
	}},
	{"Read", func(ctx context.Context, q *mmapqueue.Queue) (int, error) {
		items, err := q.Read(ctx, 0, mmapqueue.Limit{Items: 256, Bytes: 1 << 20})
		if err != nil {
			return 0, err
		}
		return len(items), q.Remove(items[len(items)-1].Seq)
	}},
	{"Items", func(_ context.Context, q *mmapqueue.Queue) (n int, err error) {
		var last mmapqueue.Item
		for last, err = range q.Items(0) {
			if n++; n == 256 || err != nil {
				break
			}
		}
		return n, errors.Join(err, q.Remove(last.Seq))
	}},
	{"View", func(_ context.Context, q *mmapqueue.Queue) (n int, err error) {
		var last uint64
		err = q.View(0, func(item mmapqueue.Item) bool { n, last = n+1, item.Seq; return n < 256 })
		return n, errors.Join(err, q.Remove(last))
	}},
}

// BenchmarkQueueTake takes a backlog in the producer, and as another process would.
func BenchmarkQueueTake(b *testing.B) {
	for _, taker := range takers {
		for _, where := range []string{"near", "far"} {
			b.Run(taker.name+"/"+where, func(b *testing.B) {
				eachSize(b, func(b *testing.B, records [][]byte) {
					producer := openQueue(b, mmapqueue.Options{Storage: unsynced})
					q := producer
					if where == "far" {
						var err error
						q, err = mmapqueue.Open(producer.Path(), mmapqueue.Options{ConsumeOnly: true})
						check(b, err)
						defer q.Close()
					}
					taken := 0
					b.ResetTimer()
					for left := 0; taken < b.N; {
						if left == 0 {
							b.StopTimer()
							left = addBacklog(b, producer, records, min(b.N*(meanSize(records)+16), *scale*32<<20))
							b.StartTimer()
						}
						n, err := taker.take(b.Context(), q)
						check(b, err)
						taken, left = taken+n, left-n
					}
					b.StopTimer()
					b.SetBytes(0)
					b.ReportMetric(float64(b.Elapsed())/float64(taken), "ns/op")
				})
			})
		}
	}
}

// BenchmarkQueueCold opens a backlog that is not in the page cache.
func BenchmarkQueueCold(b *testing.B) {
	dir, opts := b.TempDir(), mmapqueue.Options{Storage: unsynced}
	q, err := mmapqueue.Open(dir, opts)
	check(b, err)
	count := addBacklog(b, q, payloads(4096, 128), *scale*120<<20)
	check(b, errors.Join(errOfQueue(q.Consumer("keeps")), q.Close()))
	for name, use := range map[string]func(*mmapqueue.Queue) error{
		"Peek":  func(q *mmapqueue.Queue) error { return errOfQueue(q.Peek()) },
		"Stats": func(q *mmapqueue.Queue) error { return errOfQueue(q.Stats()) },
		"drain": func(q *mmapqueue.Queue) (err error) {
			for range count {
				if _, err = takers[0].take(b.Context(), q); err != nil {
					return err
				}
			}
			return q.DeleteConsumer("")
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				chill(b, dir)
				q, err := mmapqueue.Open(dir, opts)
				check(b, err)
				check(b, errors.Join(use(q), q.Close()))
			}
		})
	}
}

// BenchmarkQueueConsumers times each call in a queue whose consumers stand all over a backlog.
func BenchmarkQueueConsumers(b *testing.B) {
	each(b, "consumers", []int{1, 16, 512}, func(b *testing.B, n int) {
		q, item := newQueue(b, unsynced), payloads(1, 128)[0]
		count := addBacklog(b, q, payloads(4096, 128), *scale*120<<20)
		consumers := make([]*mmapqueue.Consumer, n)
		for i := range consumers {
			var err error
			consumers[i], err = q.Consumer(strconv.Itoa(i))
			check(b, err)
		}
		for _, c := range consumers {
			check(b, c.Remove(rand.Uint64N(uint64(count/2))))
		}
		observer, err := mmapqueue.Open(q.Path(), mmapqueue.Options{Storage: segment.Options{ReadOnly: true}})
		check(b, err)
		defer observer.Close()
		step := func(c *mmapqueue.Consumer) error {
			item, err := c.Peek()
			if errors.Is(err, mmapqueue.ErrEmpty) {
				return nil
			}
			return errors.Join(err, c.Remove(item.Seq))
		}
		for _, call := range []struct {
			name       string
			goroutines int
			do         func(i int) error
		}{
			{"Stats", 1, func(int) error { return errOfQueue(q.Stats()) }},
			{"Stats in an observer", 1, func(int) error { return errOfQueue(observer.Stats()) }},
			{"Len", 1, func(int) error { consumers[0].Len(); return nil }},
			{"Len of the queue", 1, func(int) error { q.Len(); return nil }},
			{"Peek in an observer", 1, func(int) error { return errOfQueue(observer.Peek()) }},
			{"Consumer and DeleteConsumer", 1, func(int) error { return errors.Join(errOfQueue(q.Consumer("new")), q.DeleteConsumer("new")) }},
			{"Seek", 1, func(i int) error { return consumers[0].Seek(uint64(count/2 + i%min(n, 2))) }},
			{"Sync", 1, func(i int) error { return errors.Join(step(consumers[i%n]), q.Sync()) }},
			{"Add, Peek and Remove", n, func(i int) error { return errors.Join(errOfQueue(q.Add(item)), step(consumers[i%n])) }},
		} {
			b.Run(call.name, func(b *testing.B) { together(b, call.goroutines, call.do) })
		}
	})
}

// BenchmarkQueueFull has writers that wait for room, and workers that make it.
func BenchmarkQueueFull(b *testing.B) {
	for name, limits := range map[string]mmapqueue.Options{"items": {MaxItems: 1000}, "bytes": {MaxDiskBytes: 8 << 20}} {
		b.Run(name, func(b *testing.B) {
			limits.Storage = unsynced
			each(b, "goroutines", []int{1, 8, 512}, func(b *testing.B, n int) {
				q, item := openQueue(b, limits), payloads(1, 128)[0]
				go func() { // Close ends it.
					_ = q.Process(b.Context(), func(context.Context, []mmapqueue.Item) error { return nil }, mmapqueue.ProcessOptions{Workers: n})
				}()
				together(b, n, func(int) error { return errOfQueue(q.AddWait(b.Context(), item)) })
			})
			b.Run("refused", func(b *testing.B) {
				q, item := openQueue(b, limits), payloads(1, 128)[0]
				for errOfQueue(q.Add(item)) == nil {
				}
				for b.Loop() {
					if _, err := q.Add(item); !errors.Is(err, mmapqueue.ErrFull) {
						b.Fatal(err)
					}
				}
			})
		})
	}
}

func BenchmarkQueueSetAside(b *testing.B) {
	each(b, "MiB", []int{1, *scale * 128}, func(b *testing.B, mib int) {
		q, records := newQueue(b, unsynced), payloads(256, 4000)
		for range b.N {
			b.StopTimer()
			addBacklog(b, q, records, mib<<20)
			check(b, q.Sync())
			b.StartTimer()
			check(b, errOfQueue(q.SetAside("old")))
		}
	})
}

// BenchmarkQueueGroup has two queues for each node, whose handler does nothing.
func BenchmarkQueueGroup(b *testing.B) {
	eachMode(b, "nodes", []int{1, 64}, func(b *testing.B, storage segment.Options, n int) {
		dir, item, names := b.TempDir(), payloads(1, 128)[0], make([]string, n)
		open := func() *mmapqueue.Group {
			g, err := mmapqueue.OpenGroup(dir, func(context.Context, mmapqueue.ID, []mmapqueue.Item) error { return nil },
				mmapqueue.GroupOptions{Queues: 2, Queue: mmapqueue.Options{Storage: storage}})
			check(b, err)
			return g
		}
		g := open()
		defer func() { check(b, g.Close()) }()
		for i := range names {
			names[i] = strconv.Itoa(i)
			check(b, g.Join(names[i]))
		}
		keys := []string{"a", "d"}
		b.Run("Add", func(b *testing.B) {
			together(b, 8, func(i int) error { return errOfQueue(g.Add(names[i/8%n], keys[i%2], item)) })
		})
		b.Run("Broadcast", func(b *testing.B) { together(b, 1, func(i int) error { return g.Broadcast(keys[i%2], item) }) })
		b.Run("Join and Drop", func(b *testing.B) {
			together(b, 1, func(int) error { return errors.Join(g.Join("new"), g.Drop("new")) })
		})
		b.Run("Close and OpenGroup", func(b *testing.B) {
			for b.Loop() {
				check(b, g.Close())
				g = open()
			}
		})
	})
}
