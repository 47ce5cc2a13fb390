package bench

import (
	"testing"

	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// newQueue opens a queue that is emptied before it is closed, so that Close has nothing to write.
func newQueue(b *testing.B, opts segment.Options) *mmapqueue.Queue {
	q, err := mmapqueue.Open(b.TempDir(), mmapqueue.Options{Storage: opts})
	check(b, err)
	b.Cleanup(func() {
		last, err := q.Add(nil)
		check(b, err)
		check(b, q.Remove(last))
		check(b, q.Close())
	})
	return q
}

func BenchmarkQueueAdd(b *testing.B) {
	eachMode(b, "size", recordSizes, func(b *testing.B, opts segment.Options, size int) {
		q, items := newQueue(b, opts), payloads(16, size)
		b.SetBytes(int64(size))
		for i := 0; b.Loop(); i++ {
			_, err := q.Add(items[i%16])
			check(b, err)
		}
	})
}

func BenchmarkQueueAddWriters(b *testing.B) {
	eachMode(b, "writers", writerCounts, func(b *testing.B, opts segment.Options, writers int) {
		q, items := newQueue(b, opts), payloads(16, 128)
		b.SetBytes(128)
		together(b, writers, func(i int) error {
			_, err := q.Add(items[i%16])
			return err
		})
	})
}

// BenchmarkQueueAddPeekRemove passes one item at a time through an empty queue.
func BenchmarkQueueAddPeekRemove(b *testing.B) {
	eachMode(b, "size", recordSizes, func(b *testing.B, opts segment.Options, size int) {
		q, items := newQueue(b, opts), payloads(16, size)
		b.SetBytes(int64(size))
		for i := 0; b.Loop(); i++ {
			_, err := q.Add(items[i%16])
			check(b, err)
			item, err := q.Peek()
			check(b, err)
			check(b, q.Remove(item.Seq))
		}
	})
}

// BenchmarkQueueBatches passes one batch at a time through an empty queue.
func BenchmarkQueueBatches(b *testing.B) {
	eachMode(b, "items", []int{10, 100, 1000}, func(b *testing.B, opts segment.Options, n int) {
		q, batch := newQueue(b, opts), payloads(n, 128)
		b.SetBytes(int64(n * 128))
		for b.Loop() {
			first, err := q.AddBatch(batch)
			check(b, err)
			items, err := q.Read(b.Context(), first, mmapqueue.Limit{Items: n})
			check(b, err)
			check(b, q.Remove(items[len(items)-1].Seq))
		}
	})
}

// BenchmarkQueuePipeline has a consumer that works beside the writers, until it has every item.
func BenchmarkQueuePipeline(b *testing.B) {
	eachMode(b, "writers", []int{1, 64}, func(b *testing.B, opts segment.Options, writers int) {
		q, items := newQueue(b, opts), payloads(16, 128)
		consumed := make(chan error, 1)
		go func() { consumed <- consume(b, q) }()
		b.SetBytes(128)
		together(b, writers, func(i int) error {
			_, err := q.Add(items[i%16])
			return err
		})
		if !b.Failed() {
			b.StartTimer()
			check(b, <-consumed)
		}
	})
}

func consume(b *testing.B, q *mmapqueue.Queue) error {
	for left := b.N; left > 0; {
		items, err := q.Read(b.Context(), 0, mmapqueue.Limit{Items: 1000})
		if err != nil {
			return err
		}
		if err := q.Remove(items[len(items)-1].Seq); err != nil {
			return err
		}
		left -= len(items)
	}
	return nil
}
