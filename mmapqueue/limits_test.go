package mmapqueue

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

func TestMaxItemsIsExactAmongManyWriters(t *testing.T) {
	for _, drop := range []bool{false, true} {
		q := open(t, t.TempDir(), Options{Storage: unsynced, MaxItems: 5, DropOldest: drop})
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				for range 100 {
					if _, err := q.Add(nil); err != nil && (drop || !errors.Is(err, ErrFull)) || q.Len() > 5 {
						t.Errorf("%v, with %d items", err, q.Len())
					}
				}
			})
		}
		writers.Wait()
		if s := stats(t, q); s.Items != 5 || s.Refused+s.Dropped != 795 || s.Removed != 0 {
			t.Errorf("DropOldest %t: %+v", drop, s)
		}
	}
}

func TestABatchFitsWholeOrNotAtAll(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{MaxItems: 3})
		fill(t, q, 2, 10)
		wantErr(t, errOf(q.AddBatch(make([][]byte, 2))), ErrFull)
		wantErr(t, errOf(q.AddWait(t.Context(), make([][]byte, 4)...)), segment.ErrTooLarge)
		check(t, q.Remove(1), errOf(q.AddBatch(make([][]byte, 2))), q.Close())

		q = open(t, d.Path("q"), Options{MaxItems: 1}) // A lower limit drops nothing.
		wantErr(t, errOf(q.AddAsync(nil)), ErrFull)
		if s := stats(t, q); s.Items != 3 || s.Refused != 3 {
			t.Errorf("%+v", s)
		}
	})
}

func TestTheFilesNeverExceedMaxDiskBytes(t *testing.T) {
	for _, limit := range []int64{minDiskBytes, 300_000, 2 << 20} {
		for _, drop := range []bool{false, true} {
			simulate(t, func(t *testing.T, d *simdisk.Disk) {
				q, rng := open(t, d.Path("q"), Options{Storage: unsynced, MaxDiskBytes: limit, DropOldest: drop}), rand.New(rand.NewPCG(1, 2))
				var peak atomic.Int64
				d.SetHook(func(c simdisk.Call) error {
					if c.Op == "SyncDir" { // It follows each new file.
						size, _ := q.log.StoreBytes()
						peak.Store(max(peak.Load(), size))
					}
					return nil
				})
				wantErr(t, errOf(q.Add(make([]byte, limit))), segment.ErrTooLarge)
				for range limit / 2000 {
					if _, err := q.Add(payload(q.end(), rng.IntN(8000))); errors.Is(err, ErrFull) && !drop {
						s := stats(t, q)
						if s.Bytes < uint64(limit-100<<10)*3/4 {
							t.Fatalf("full at %d of %d bytes", s.Bytes, limit)
						}
						check(t, q.Remove(s.First+s.Items/2))
					} else {
						check(t, err)
					}
				}
				s := stats(t, q)
				wantItems(t, &q.unnamed, s.First, s.Added)
				if peak.Load() > limit || s.DiskBytes > limit || (s.Dropped > 0) != drop || (s.Removed > 0) == drop {
					t.Errorf("limit %d: a peak of %d, and %+v", limit, peak.Load(), s)
				}
			})
		}
	}
}

func TestAnItemEitherFitsAnEmptyQueueOrIsTooLarge(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{MaxDiskBytes: 200_000})
		for size := 150_000; ; size += 1000 {
			seq, err := q.Add(make([]byte, size))
			if errors.Is(err, segment.ErrTooLarge) && size > 150_000 {
				return
			}
			check(t, err, q.Remove(seq))
		}
	})
}

func TestAddWaitWaitsForRoom(t *testing.T) {
	for _, opts := range []Options{{MaxItems: 2}, {MaxDiskBytes: 150 << 10}} {
		for _, elsewhere := range []bool{false, true} {
			simulate(t, func(t *testing.T, d *simdisk.Disk) {
				q := open(t, d.Path("q"), opts)
				remover := q
				if elsewhere {
					remover = open(t, d.Path("q"), consumeOnly)
				}
				add := func(ctx context.Context) <-chan error {
					return start(t, func() error { return errOf(q.AddWait(ctx, payload(q.end(), 40<<10))) })
				}
				fill(t, q, 2, 40<<10)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				wantErr(t, <-add(ctx), context.DeadlineExceeded)

				waiting := add(t.Context())
				check(t, remover.Remove(2), <-waiting)
				fill(t, q, 1, 40<<10)
				wantItems(t, &remover.unnamed, 3, 4)

				waiting = add(t.Context())
				check(t, q.Close())
				wantErr(t, <-waiting, segment.ErrClosed)
			})
		}
	}
}

func TestDropOldestMovesEachConsumerOn(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{MaxItems: 4, DropOldest: true})
		near, far := consumer(t, q, "near"), consumer(t, open(t, d.Path("q"), consumeOnly), "far")
		fill(t, q, 4, 10)
		check(t, near.Remove(4), far.Remove(1))
		fill(t, q, 3, 10)
		if item, err := far.Peek(); item.Seq != 4 || err != nil {
			t.Errorf("peeked item %d, %v", item.Seq, err)
		}
		wantItems(t, near, 5, 7)
		if s := stats(t, q); s.Removed != 1 || s.Dropped != 2 {
			t.Errorf("%+v", s)
		}
	})
}

func TestMaxAgeDropsNoItemEarlyAndNoneMuchLater(t *testing.T) {
	for _, maxAge := range []time.Duration{time.Second, time.Hour} {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			q, step := open(t, d.Path("q"), Options{Storage: unsynced, MaxAge: maxAge}), maxAge/200
			for added := 1; added <= 600; added++ {
				fill(t, q, 1, 10)
				if idle(step); q.Len() < min(added, 199) || q.Len() > 220 {
					t.Fatalf("MaxAge %v: %d items are left after %d", maxAge, q.Len(), added)
				}
			}
			if idle(maxAge + 20*step); q.Len() > 0 || stats(t, q).Dropped != 600 {
				t.Errorf("MaxAge %v: an idle queue ends with %+v", maxAge, stats(t, q))
			}
			fill(t, q, 1, 10)
			check(t, q.Close())
			idle(maxAge)
			wantErr(t, errOf(open(t, d.Path("q"), Options{MaxAge: maxAge}).Peek()), ErrEmpty)
		})
	}
}

func TestStatsAreTheSameEverywhereAndAfterACrash(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		opts := Options{Storage: durable, MaxItems: 20, DropOldest: true}
		q := open(t, d.Path("q"), opts)
		a, b := consumer(t, q, "a"), consumer(t, q, "b")
		fill(t, q, 15, 9001)
		idle(time.Hour)
		fill(t, q, 10, 7)
		check(t, a.Remove(8), b.Remove(17))
		lag := Backlog{First: 9, Items: 17, Bytes: 7*9001 + 70, Age: time.Hour}
		want := Stats{Backlog: lag, Added: 25, Removed: 3, Dropped: 5, Consumers: []ConsumerStats{{"a", lag}, {"b", Backlog{18, 8, 56, 0}}}}
		if s := stats(t, q); s.Syncs < 25 || s.DiskBytes != d.Used() {
			t.Errorf("%d syncs, and %d of %d bytes on disk", s.Syncs, s.DiskBytes, d.Used())
		}
		killed := d.Snapshot()
		compare := func(name string, q *Queue) {
			got := stats(t, q)
			if got.Syncs, got.SyncTime, got.DiskBytes = 0, 0, 0; !reflect.DeepEqual(got, want) {
				t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
			}
		}
		compare("the producer", q)
		compare("a reader", open(t, d.Path("q"), readOnly))

		idle(time.Minute)
		want.Age, want.Consumers[0].Age, want.Consumers[1].Age = time.Hour+time.Minute, time.Hour+time.Minute, time.Minute
		compare("a reader after a kill", open(t, mount(t, killed).Path("q"), readOnly))
		compare("the producer after a kill", open(t, mount(t, killed).Path("q"), opts))
		compare("the producer after a power cut", open(t, mount(t, d.Snapshot().Synced()).Path("q"), opts))
	})
}

func TestAgesStayCloseOverALongBacklog(t *testing.T) {
	const spans = 100 * format.MaxSpans
	var l ledger
	at := func(seq uint64) time.Time { return time.Unix(int64(seq), 0) }
	for seq := uint64(1); seq <= spans; seq++ {
		l.beginSpan(at(seq))
		l.endSpan(seq+1, at(seq+1))
	}
	for seq := uint64(1); seq <= spans; seq++ {
		if excess := l.age(seq, at(spans)) - at(spans).Sub(at(seq)); excess < 0 || excess > spans*time.Second/20 {
			t.Fatalf("the age of item %d is off by %v", seq, excess)
		}
	}
	if size := format.TagSize + len(l.Append(nil)); size > format.MaxValue {
		t.Errorf("the ledger takes %d bytes", size)
	}
}
