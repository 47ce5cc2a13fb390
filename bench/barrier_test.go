package bench

import (
	"context"
	"testing"
	"time"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/segment"
)

var channelCounts = []int{2, 1000}

// A rotation is a gate that always has an item, on each channel in turn. All but the last channel
// send a barrier after every period of their items, and run ahead of the last by lead(channel)
// barriers. So an item is held for about lead × period rounds.
type rotation struct {
	data          [][]byte // a power of two of them
	sent          int
	owed, ids     []int64 // for each channel, the barriers due and the last one sent
	channel, left int
	period        int
}

func newRotation(channels, size, period int, lead func(channel int) int) *rotation {
	r := &rotation{data: payloads(1, size), owed: make([]int64, channels), ids: make([]int64, channels), period: period, left: period}
	for c := range channels - 1 {
		r.owed[c] = int64(lead(c))
	}
	return r
}

func (r *rotation) Channels() int { return len(r.ids) }

func (r *rotation) Next(context.Context) (barrier.Item, error) {
	c := r.channel
	if r.ids[c] < r.owed[c] {
		r.ids[c]++
		return barrier.Item{Channel: c, Kind: barrier.Barrier, Checkpoint: r.ids[c]}, nil
	}
	if r.channel++; r.channel == len(r.ids) {
		r.channel = 0
		if r.left--; r.left == 0 {
			r.left = r.period
			for c := range r.owed {
				r.owed[c]++
			}
		}
	}
	r.sent++
	return barrier.Item{Channel: c, Data: r.data[r.sent&(len(r.data)-1)]}, nil
}

func aheadBy(lead int) func(int) int { return func(int) int { return lead } }

// readItems times b.N items, once the first checkpoints have brought the hold to its full size.
func readItems(b *testing.B, h barrier.Handler, checkpoints int64) {
	defer h.Close()
	ctx := b.Context()
	for h.Stats().Completed < checkpoints {
		_, err := h.Next(ctx)
		check(b, err)
	}
	for b.Loop() {
		_, err := h.Next(ctx)
		check(b, err)
	}
	b.ReportMetric(float64(h.Stats().SpilledBytes)/float64(b.N), "spilled-B/op")
}

func align(b *testing.B, g barrier.Gate, opts barrier.Options, checkpoints int64) {
	opts.Dir = b.TempDir()
	a, err := barrier.NewAligner(g, opts)
	check(b, err)
	readItems(b, a, checkpoints)
}

// BenchmarkBarrierPass has no alignment under way.
func BenchmarkBarrierPass(b *testing.B) {
	each(b, "channels", channelCounts, func(b *testing.B, n int) {
		align(b, newRotation(n, 128, -1, aheadBy(0)), barrier.Options{}, 0)
	})
}

func BenchmarkBarrierTracker(b *testing.B) {
	each(b, "channels", channelCounts, func(b *testing.B, n int) {
		t, err := barrier.NewTracker(newRotation(n, 128, 100, aheadBy(1)), barrier.Options{})
		check(b, err)
		readItems(b, t, 0)
	})
}

// BenchmarkBarrierHold holds the items of all channels but one for a whole period, in memory.
func BenchmarkBarrierHold(b *testing.B) {
	each(b, "channels", []int{2, 10, 1000}, func(b *testing.B, n int) {
		align(b, newRotation(n, 128, 30_000/n, aheadBy(1)), barrier.Options{Timeout: time.Hour}, 1)
	})
}

// BenchmarkBarrierShortAlignments holds a few items for each checkpoint.
func BenchmarkBarrierShortAlignments(b *testing.B) {
	each(b, "period", []int{1, 10}, func(b *testing.B, period int) {
		align(b, newRotation(2, 128, period, aheadBy(1)), barrier.Options{}, 1)
	})
}

// BenchmarkBarrierSpill holds about 64 MiB for each checkpoint.
func BenchmarkBarrierSpill(b *testing.B) {
	each(b, "channels", []int{2, 10, 1000}, func(b *testing.B, n int) {
		align(b, newRotation(n, 128, 400_000/(n-1), aheadBy(1)), barrier.Options{}, 1)
	})
	eachSize(b, func(b *testing.B, records [][]byte) {
		gate := newRotation(10, 0, max(*scale*64<<20/9/(meanSize(records)+16), 1), aheadBy(1))
		gate.data = records
		align(b, gate, barrier.Options{}, 1)
	})
}

// BenchmarkBarrierNesting holds about 64 MiB all the time, over more and more checkpoints.
func BenchmarkBarrierNesting(b *testing.B) {
	each(b, "depth", []int{1, 10, 1000}, func(b *testing.B, depth int) {
		align(b, newRotation(10, 128, 44_000/depth, aheadBy(depth)), barrier.Options{}, int64(depth))
	})
	b.Run("each of 100 channels at its own depth", func(b *testing.B) {
		align(b, newRotation(100, 128, 80, func(c int) int { return c + 1 }), barrier.Options{}, 100)
	})
}

// BenchmarkBarrierGoChannels has a thousand channels, of which all but the senders' are silent.
func BenchmarkBarrierGoChannels(b *testing.B) {
	each(b, "senders", []int{1, 2, 512}, func(b *testing.B, senders int) {
		sources := make([]barrier.Source, 1000)
		for i := range sources {
			c := make(chan barrier.Item, 1024)
			sources[i] = barrier.FromChannel(c)
			if i < senders {
				ctx := b.Context()
				go func() {
					for ctx.Err() == nil {
						c <- barrier.Item{}
					}
					close(c)
				}()
				b.Cleanup(func() {
					for range c {
					}
				})
			}
		}
		gate := barrier.Merge(sources...)
		defer gate.Close()
		align(b, gate, barrier.Options{}, 0)
	})
}

// BenchmarkBarrierQueues reads backlogs.
func BenchmarkBarrierQueues(b *testing.B) {
	each(b, "queues", []int{2, 100}, func(b *testing.B, n int) {
		record := barrier.Encode(nil, barrier.Item{Data: payloads(1, 128)[0]})
		sources := make([]barrier.Source, n)
		for i := range sources {
			q := newQueue(b, unsynced)
			for range b.N/n + 1 {
				_, err := q.Add(record)
				check(b, err)
			}
			c, err := q.Consumer("") // Taking it syncs.
			check(b, err)
			sources[i] = barrier.FromQueue(c, 0)
		}
		gate := barrier.Merge(sources...)
		defer gate.Close()
		a, err := barrier.NewAligner(gate, barrier.Options{})
		check(b, err)
		defer a.Close()
		ctx := b.Context()
		together(b, 1, func(int) error {
			_, err := a.Next(ctx)
			return err
		})
	})
}

// BenchmarkBarrierLog reads a log.
func BenchmarkBarrierLog(b *testing.B) {
	eachSize(b, func(b *testing.B, records [][]byte) {
		l, err := segment.Open(b.TempDir(), unsynced)
		check(b, err)
		defer l.Close()
		for i := range b.N {
			_, err := l.Append(barrier.Encode(nil, barrier.Item{Data: records[i%len(records)]}))
			check(b, err)
		}
		gate := barrier.Merge(barrier.FromLog(l, 0))
		defer gate.Close()
		t, err := barrier.NewTracker(gate, barrier.Options{})
		check(b, err)
		together(b, 1, func(int) error {
			_, err := t.Next(b.Context())
			return err
		})
		check(b, l.Reset(1)) // Or Close would sync it all.
	})
}
