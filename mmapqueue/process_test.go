package mmapqueue

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

var errHandler = errors.New("the handler failed")

func holds(items []Item, seq uint64) bool {
	return items[0].Seq <= seq && seq <= items[len(items)-1].Seq
}

func failOn(seq uint64) Handler {
	return func(_ context.Context, items []Item) error {
		if holds(items, seq) {
			return errHandler
		}
		return nil
	}
}

func processFor(q *Queue, d time.Duration, handle Handler, opts ProcessOptions) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return q.Process(ctx, handle, opts)
}

func TestProcessRetriesForEverWithBackoff(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		fill(t, q, 6, 10)
		var failures []time.Time
		wantErr(t, processFor(q, time.Hour, failOn(4), ProcessOptions{
			Batch:   Limit{Items: 2},
			OnError: func([]Item, error) { failures = append(failures, time.Now()) },
		}), context.DeadlineExceeded)
		wantItems(t, &q.unnamed, 3, 6)
		if len(failures) < 120 {
			t.Fatalf("%d attempts in an hour", len(failures))
		}
		for i, want := 1, 100*time.Millisecond; i < len(failures); i, want = i+1, min(2*want, 30*time.Second) {
			if pause := failures[i].Sub(failures[i-1]); pause > want || pause < want*3/4 {
				t.Fatalf("pause %d was %v, want about %v", i, pause, want)
			}
		}
	})
}

func TestTheCursorNeverPassesAnItemThatIsNotDone(t *testing.T) {
	for name, stall := range map[string]func(context.Context) error{
		"fails":  func(context.Context) error { return errHandler },
		"panics": func(context.Context) error { panic("no") },
		"hangs":  func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"exits":  func(context.Context) error { time.Sleep(time.Second); runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, d *simdisk.Disk) {
				q := open(t, d.Path("q"), Options{Storage: durable})
				fill(t, q, 100, 10)
				var done atomic.Int32
				err := processFor(q, time.Minute, func(ctx context.Context, items []Item) error {
					if holds(items, 5) {
						return stall(ctx)
					}
					done.Add(1)
					return nil
				}, ProcessOptions{Batch: Limit{Items: 1}, Workers: 3})
				if wantItems(t, &q.unnamed, 5, 100); err == nil || done.Load() != 4+11 {
					t.Errorf("%d items were done, and then %v", done.Load(), err)
				}
			})
		})
	}
}

func TestWorkersHandleEachItemOnceAndAtTheSameTime(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: unsynced})
		fill(t, q, 400, 10)
		var times [401]atomic.Int32
		running := start(t, func() error {
			return q.Process(t.Context(), func(_ context.Context, items []Item) error {
				time.Sleep(time.Second)
				for _, item := range items {
					times[item.Seq].Add(1)
				}
				return nil
			}, ProcessOptions{Batch: Limit{Items: 10}, Workers: 8})
		})
		idle(5 * time.Second)
		wantItems(t, &q.unnamed, 401, 400)
		for seq := 1; seq <= 400; seq++ {
			if n := times[seq].Load(); n != 1 {
				t.Fatalf("item %d was handled %d times", seq, n)
			}
		}
		check(t, q.Close())
		wantErr(t, <-running, segment.ErrClosed)
	})
}

func TestOnlyTheFailingItemGoesToTheDeadLetterQueue(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q, dead := open(t, d.Path("q"), Options{Storage: durable}), open(t, d.Path("dead"), Options{Storage: unsynced, MaxItems: 1})
		fill(t, q, 6, 10)
		wantErr(t, processFor(q, time.Minute, failOn(3), ProcessOptions{MaxAttempts: 2}), errHandler)
		wantItems(t, &q.unnamed, 3, 6)

		opts := ProcessOptions{MaxAttempts: 2, DeadLetter: dead}
		fill(t, dead, 1, 10)
		wantErr(t, processFor(q, time.Minute, failOn(4), opts), context.DeadlineExceeded)
		wantItems(t, &q.unnamed, 4, 6)

		check(t, dead.Remove(1))
		wantErr(t, processFor(q, time.Minute, failOn(4), opts), context.DeadlineExceeded)
		wantItems(t, &q.unnamed, 7, 6)
		dead = open(t, mount(t, d.Snapshot().Synced()).Path("dead"), Options{Storage: durable})
		if item, err := dead.Peek(); err != nil || !slices.Equal(item.Data, payload(4, 10)) || dead.Len() != 1 {
			t.Errorf("after a power cut, the first of %d dead letters is %q, %v", dead.Len(), item.Data, err)
		}
	})
}

func TestAFailingItemIsNoLongerTriedOnceItIsDropped(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable, MaxAge: time.Hour})
		fill(t, q, 1, 10)
		idle(30 * time.Minute)
		fill(t, q, 2, 10)
		wantErr(t, processFor(q, 40*time.Minute, failOn(1), ProcessOptions{}), context.DeadlineExceeded)
		if s := stats(t, q); s.Dropped != 1 || s.Removed != 2 {
			t.Errorf("%+v", s)
		}
	})
}

func TestProcessStopsAtDamageUnlessTold(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		fill(t, open(t, d.Path("q"), Options{Storage: durable}), 5, 10)
		q := open(t, damaged(t, d, payload(3, 10)).Path("q"), Options{Storage: durable})
		slow := func(ctx context.Context, _ []Item) error { sleep(ctx, time.Second); return ctx.Err() }
		wantErr(t, processFor(q, time.Minute, slow, ProcessOptions{Workers: 2}), segment.ErrCorrupt)
		wantConsumers(t, q, "@3")

		var reported error
		err := processFor(q, time.Minute, slow, ProcessOptions{SkipDamaged: true, OnError: func(_ []Item, err error) { reported = err }})
		wantErr(t, err, context.DeadlineExceeded)
		wantErr(t, reported, segment.ErrCorrupt)
		wantConsumers(t, q, "@6")
	})
}

func TestSenselessProcessOptionsAreRefusedByName(t *testing.T) {
	q := open(t, t.TempDir(), Options{})
	for name, opts := range map[string]ProcessOptions{
		"Batch": {Batch: Limit{Items: -1}}, "Workers": {Workers: -1}, "Backoff": {Backoff: -1}, "MaxBackoff": {Backoff: 2, MaxBackoff: 1},
		"MaxAttempts": {MaxAttempts: -1}, "DeadLetter: it needs": {DeadLetter: q}, "DeadLetter: it is": {DeadLetter: q, MaxAttempts: 1},
	} {
		if err := q.Process(t.Context(), failOn(0), opts); err == nil || !strings.Contains(err.Error(), "option "+name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
