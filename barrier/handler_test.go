package barrier_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/segment"
)

func TestOptionsAreRefusedByName(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		for name, opts := range map[string]barrier.Options{
			"MemoryLimit":             {MemoryLimit: -1},
			"MaxHeld":                 {MaxHeld: -1},
			"Timeout":                 {Timeout: -1},
			"ResumeFrom: the ID":      {ResumeFrom: &barrier.Checkpoint{ID: -1}},
			"ResumeFrom: 3 positions": {ResumeFrom: &barrier.Checkpoint{Resume: make([]uint64, 3)}},
		} {
			if _, err := build(script(2, ""), opts); !strings.Contains(fmt.Sprint(err), name) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		for _, g := range []barrier.Gate{nil, script(0, "")} {
			if _, err := build(g, barrier.Options{}); !strings.Contains(fmt.Sprint(err), "gate") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestBadItemIsAnErrorForGood(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		for input, want := range map[string]string{
			"2:d":          "channel 2 is out of range",
			"-1:B1":        "channel -1 is out of range",
			"0:?":          "unknown Kind(4) on channel 0",
			"0:B-1":        "barrier on channel 0 has the negative id -1",
			"0:E 0:d":      "data on channel 0 after its End",
			"0:E 0:E":      "end on channel 0 after its End",
			"0:B1 0:E 0:d": "data on channel 0 after its End",
		} {
			tr := start(t, build, script(2, input+" 1:B1 1:d"), barrier.Options{})
			err := tr.run(t.Context())
			wantErr(t, err, barrier.ErrBadItem)
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v", input, err)
			}
			equal(t, tr.run(t.Context()), err)
			equal(t, len(tr.checkpoints), 0)
		}
	})
}

func TestCallbackErrorLosesNothing(t *testing.T) {
	errSave := errors.New("cannot save")
	opts := barrier.Options{OnCheckpoint: func(barrier.Checkpoint) error { return errSave }}

	tr := start(t, aligner, script(2, "0:B1 0:d 1:B1 1:d"), opts)
	wantErr(t, tr.run(t.Context()), errSave)
	tr.finish(t, "T1 1 3")

	tr = start(t, tracker, script(2, "0:B1 0:B2 1:E 0:d"), opts)
	wantErr(t, tr.run(t.Context()), errSave)
	wantErr(t, tr.run(t.Context()), errSave)
	tr.finish(t, "T1 T2 2 3")
}

// unhashable is a context that == panics on.
type unhashable struct {
	context.Context
	_ []int
}

func TestCanceledNextLosesNothing(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			tr := start(t, aligner, script(2, "0:B1 0:d 0:d ... 1:B1"), barrier.Options{Timeout: timeout})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			equal(t, tr.run(unhashable{Context: ctx}), context.DeadlineExceeded)
			equal(t, tr.run(ctx), context.DeadlineExceeded)
			tr.finish(t, "T1 1 2")
			equal(t, tr.checkpoints[0].Alignment, time.Second)
		})
	}
}

func TestTimeoutWhileInputIsSilent(t *testing.T) {
	opts := barrier.Options{Timeout: time.Minute}
	const input = "0:B1 0:d 0:B2 0:d ... 1:B1 1:d 1:B2"
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		start(t, aligner, script(2, input), opts).finish(t, "A1/time 1 5 T2 3")
		equal(t, time.Since(began), time.Minute)
		start(t, tracker, script(2, input), opts).finish(t, "1 3 A1/time A2/time 5")
	})
}

func TestTimeoutWhileInputIsBusy(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		synctest.Test(t, func(t *testing.T) {
			items := script(2, "0:B1 1:d 1:d 1:d 1:B1 0:B2 1:B2 1:d 1:d 1:d")
			deaf := funcGate{2, func(ctx context.Context) (barrier.Item, error) {
				time.Sleep(time.Second)
				return items.Next(ctx)
			}}
			start(t, build, deaf, barrier.Options{Timeout: 1500 * time.Millisecond}).finish(t, "1 2 A1/time 3 T2 7 8 9")
		})
	})
}

func TestResumeFrom(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		// The barriers of channel 1 have a lower Seq than its position, as made-up ones have.
		from := &barrier.Checkpoint{ID: 7, Resume: []uint64{1, 90, 1}}
		tr := start(t, build, script(3, "0:B7 0:d 1:C7 1:B6 2:E 0:B8 1:B8"), barrier.Options{ResumeFrom: from})
		equal(t, tr.CheckpointID(), 7)
		tr.finish(t, "1 4 T8")
		equal(t, fmt.Sprint(tr.checkpoints[0].Resume, from.Resume), "[6 90 4] [1 90 1]")
	})
}

func TestCheckpointCarriesThePayload(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		items := script(2, "0:B1 0:B2 1:B1 1:B2")
		tr := start(t, build, funcGate{2, func(ctx context.Context) (barrier.Item, error) {
			it, err := items.Next(ctx)
			it.Data = fmt.Append(nil, "item ", it.Seq)
			return it, err
		}}, barrier.Options{})
		tr.finish(t, "T1 T2")
		equal(t, string(tr.checkpoints[0].Data), "item 2")
		equal(t, string(tr.checkpoints[1].Data), "item 3")
	})
}

func TestStateCanBeSeen(t *testing.T) {
	tr := start(t, aligner, script(2, "0:B4 0:d10 0:d20 1:d 1:B4 1:C5"), barrier.Options{MemoryLimit: 1})
	equal(t, tr.CheckpointID(), -1)
	equal(t, tr.Empty(), true)
	_, err := tr.Next(t.Context())
	check(t, err)
	equal(t, tr.CheckpointID(), 4)
	equal(t, tr.Empty(), false)
	equal(t, tr.String(), "aligner at checkpoint 4: 1 of 2 open channels blocked, 2 items of 30 bytes held")
	equal(t, tr.Stats(), barrier.Stats{HeldItems: 2, HeldBytes: 30, DiskBytes: 64 << 10, SpilledBytes: 104})
	tr.finish(t, "T4 1 2 A5/cancel")
	equal(t, tr.checkpoints[0].HeldBytes, 30)
	equal(t, tr.Empty(), true)
	equal(t, tr.Stats(), barrier.Stats{Completed: 1, Aborted: 1, LastAlignment: tr.checkpoints[0].Alignment, SpilledBytes: 104})
}

func TestCallbackMayCallAnyMethod(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		var h barrier.Handler
		h, err := build(script(2, "0:B1 1:B2 1:d 0:d 0:B2 0:B3 1:B3 0:d"), barrier.Options{
			MemoryLimit: 1,
			OnAbort: func(int64, barrier.Reason) {
				_, err := h.Next(t.Context())
				if !errors.Is(err, segment.ErrClosed) {
					check(t, err)
				}
			},
			OnCheckpoint: func(barrier.Checkpoint) error { return h.Close() },
		})
		check(t, err)
		for err == nil {
			_, err = h.Next(t.Context())
		}
		wantErr(t, err, segment.ErrClosed)
		equal(t, h.Stats().Completed, 1)
		check(t, h.Close())
	})
}

func TestPassingItemsAllocateNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, build constructor) {
		c := make(chan barrier.Item, 200)
		for range cap(c) {
			c <- barrier.Item{}
		}
		gate := barrier.Merge(barrier.FromChannel(c))
		defer gate.Close()
		tr := start(t, build, gate, barrier.Options{})
		equal(t, testing.AllocsPerRun(100, func() { _, _ = tr.Next(t.Context()) }), 0)
		close(c)
		equal(t, tr.run(t.Context()), io.EOF)
	})
}
