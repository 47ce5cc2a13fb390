package barrier_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/shale/shale/barrier"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// A funcGate is a gate made of a function.
type funcGate struct {
	channels int
	next     func(context.Context) (barrier.Item, error)
}

func (g funcGate) Channels() int                                  { return g.channels }
func (g funcGate) Next(ctx context.Context) (barrier.Item, error) { return g.next(ctx) }

// script returns a gate that gives the items of a text such as "0:d 1:B1 1:d60 0:C2 0:E": data,
// a barrier, 60 bytes of data, a cancel and an end. Seq is an item's index. At "..." the input is
// silent until the context ends, once.
func script(channels int, text string) barrier.Gate {
	words, seq := strings.Fields(text), uint64(0)
	return funcGate{channels, func(ctx context.Context) (barrier.Item, error) {
		if len(words) == 0 {
			return barrier.Item{}, io.EOF
		}
		word := words[0]
		words = words[1:]
		if word == "..." {
			<-ctx.Done()
			return barrier.Item{}, ctx.Err()
		}
		channel, what, _ := strings.Cut(word, ":")
		it := barrier.Item{Kind: barrier.Kind(strings.IndexByte("dBCE?", what[0])), Seq: seq}
		it.Channel, _ = strconv.Atoi(channel)
		n, _ := strconv.ParseInt(what[1:], 10, 64) // No number is 0.
		if it.Kind == barrier.Data {
			it.Data = make([]byte, n)
		} else {
			it.Checkpoint = n
		}
		seq++
		return it, nil
	}}
}

// A trace is a handler that notes what comes out of it: an item's Seq, "T1" for a checkpoint,
// and "A1/sub" for an abort.
type trace struct {
	barrier.Handler
	events      []string
	checkpoints []barrier.Checkpoint
}

type constructor func(barrier.Gate, barrier.Options) (barrier.Handler, error)

func aligner(g barrier.Gate, o barrier.Options) (barrier.Handler, error) {
	return barrier.NewAligner(g, o)
}
func tracker(g barrier.Gate, o barrier.Options) (barrier.Handler, error) {
	return barrier.NewTracker(g, o)
}

func onBoth(t *testing.T, test func(*testing.T, constructor)) {
	t.Run("aligner", func(t *testing.T) { test(t, aligner) })
	t.Run("tracker", func(t *testing.T) { test(t, tracker) })
}

func start(t *testing.T, build constructor, g barrier.Gate, opts barrier.Options) *trace {
	t.Helper()
	tr, then := &trace{}, opts.OnCheckpoint
	opts.OnCheckpoint = func(c barrier.Checkpoint) error {
		tr.events, tr.checkpoints = append(tr.events, fmt.Sprint("T", c.ID)), append(tr.checkpoints, c)
		if then != nil {
			return then(c)
		}
		return nil
	}
	opts.OnAbort = func(id int64, why barrier.Reason) {
		tr.events = append(tr.events, fmt.Sprintf("A%d/%s", id, []string{"sub", "cancel", "eos", "limit", "time"}[why-1]))
	}
	var err error
	tr.Handler, err = build(g, opts)
	check(t, err)
	t.Cleanup(func() { check(t, tr.Close()) })
	return tr
}

// run reads up to the first error.
func (tr *trace) run(ctx context.Context) error {
	for {
		it, err := tr.Next(ctx)
		if err != nil {
			return err
		}
		tr.events = append(tr.events, fmt.Sprint(it.Seq))
	}
}

// finish reads to the end, and compares all that came.
func (tr *trace) finish(t *testing.T, want string) {
	t.Helper()
	equal(t, tr.run(t.Context()), io.EOF)
	equal(t, tr.run(t.Context()), io.EOF)
	equal(t, strings.Join(tr.events, " "), want)
}
