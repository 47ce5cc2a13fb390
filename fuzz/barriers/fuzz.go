// Package barriers fuzzes the Aligner and the Tracker of package barrier.
package barriers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/internal/simdisk"
)

// Fuzz reads data as a stream of items, and panics if Check finds fault with how it is handled.
func Fuzz(data []byte) int {
	if len(data) < 3 || len(data) > 1024 { // The model takes quadratic time.
		return -1
	}
	if err := Check(data); err != nil {
		panic(err)
	}
	return 1
}

// Check runs the stream that data stands for through a Tracker, and through Aligners that spill
// all, some and nothing. Each must keep the promises, and the Aligners must agree with the model.
// The first byte chooses the number of channels, the second MaxHeld, and each further one an item.
func Check(data []byte) (err error) {
	s := parse(data)
	if err := s.run(barrier.Options{}, false); err != nil {
		return fmt.Errorf("tracker: %w", err)
	}
	d := simdisk.New()
	defer func() { err = errors.Join(err, d.Close()) }()
	for _, limit := range []int64{1, 8 << 10, 1 << 30} {
		if err := s.run(barrier.Options{Dir: d.Path("spill"), MemoryLimit: limit, MaxHeld: s.maxHeld}, true); err != nil {
			return fmt.Errorf("aligner with a MemoryLimit of %d: %w", limit, err)
		}
	}
	return nil
}

// A stream is a valid input. Seq counts from 1 on each channel.
type stream struct {
	items     []barrier.Item
	byChannel [][]barrier.Item
	maxHeld   int64
}

func parse(data []byte) *stream {
	channels := 1 + int(data[0]%8)
	s := &stream{byChannel: make([][]barrier.Item, channels), maxHeld: max(0, int64(data[1])-160) * 64}
	next := make([]int64, channels)
	for i, b := range data[2:] {
		c := int(b%8) % channels
		before := s.byChannel[c]
		if len(before) > 0 && before[len(before)-1].Kind == barrier.End {
			continue
		}
		it := barrier.Item{Channel: c, Seq: uint64(len(before) + 1)}
		size := i % 7
		switch op := int(b / 8); {
		case op < 20:
			size = op * op * op / 4
		case op < 27:
			it.Kind, it.Checkpoint = barrier.Barrier, next[c]
			next[c]++
		case op == 27:
			next[c]++ // The channel skips a barrier.
			continue
		case op == 28:
			it.Kind, it.Checkpoint = barrier.Barrier, max(0, next[c]-1-int64(i%2))
		case op < 31:
			it.Kind, it.Checkpoint = barrier.Cancel, max(0, next[c]+int64(i%3)-1)
		default:
			it.Kind = barrier.End
		}
		it.Data = bytes.Repeat([]byte{byte(i)}, size)
		s.items, s.byChannel[c] = append(s.items, it), append(before, it)
	}
	return s
}

// A gate gives copies of a stream's items, and now and then an error that must lose nothing.
type gate struct {
	*stream
	next, calls int
}

var errHiccup = errors.New("hiccup")

func (g *gate) Channels() int { return len(g.byChannel) }

func (g *gate) Next(context.Context) (barrier.Item, error) {
	if g.calls++; g.calls%5 == 0 {
		return barrier.Item{}, errHiccup
	}
	if g.next == len(g.items) {
		return barrier.Item{}, io.EOF
	}
	it := g.items[g.next]
	it.Data = slices.Clone(it.Data)
	g.next++
	return it, nil
}

// An event is an item, a checkpoint or an abort.
type event struct {
	channel int
	seq     uint64
	id      int64
	why     barrier.Reason
}

func (s *stream) run(opts barrier.Options, exact bool) (err error) {
	var events []event
	var items []barrier.Item
	delivered := make([]uint64, len(s.byChannel)) // the last Seq of each channel
	opts.OnAbort = func(id int64, why barrier.Reason) { events = append(events, event{id: id, why: why}) }
	opts.OnCheckpoint = func(c barrier.Checkpoint) error {
		events = append(events, event{id: c.ID})
		return s.checkCut(c, delivered, exact)
	}
	var h barrier.Handler
	if exact {
		h, err = barrier.NewAligner(&gate{stream: s}, opts)
	} else {
		h, err = barrier.NewTracker(&gate{stream: s}, opts)
	}
	if err != nil {
		return err
	}
	defer h.Close()
	for {
		it, err := h.Next(context.Background())
		if errors.Is(err, io.EOF) {
			break
		} else if errors.Is(err, errHiccup) {
			continue
		} else if err != nil {
			return err
		}
		events, items = append(events, event{channel: it.Channel, seq: it.Seq}), append(items, it)
		delivered[it.Channel] = it.Seq
	}
	if stats := h.Stats(); !h.Empty() || stats.HeldBytes != 0 || stats.DiskBytes != 0 || stats.MemoryBytes < 0 {
		return fmt.Errorf("at the end it holds %+v", stats)
	}
	if want := s.model(); exact && !slices.Equal(events, want) {
		return fmt.Errorf("got %v, and the model gives %v", events, want)
	}
	return errors.Join(s.checkItems(items), checkOutcomes(events))
}

func isMarker(it barrier.Item) bool { return it.Kind == barrier.Barrier || it.Kind == barrier.Cancel }

// checkItems checks that each item came once and in its channel's order. It runs last, so it also
// shows that Data was not written to after it was handed over.
func (s *stream) checkItems(items []barrier.Item) error {
	for c, sent := range s.byChannel {
		want := slices.DeleteFunc(slices.Clone(sent), isMarker)
		got := slices.DeleteFunc(slices.Clone(items), func(it barrier.Item) bool { return it.Channel != c })
		if !slices.EqualFunc(got, want, func(a, b barrier.Item) bool { return a.Kind == b.Kind && a.Seq == b.Seq && bytes.Equal(a.Data, b.Data) }) {
			return fmt.Errorf("channel %d gave %v, want %v", c, got, want)
		}
	}
	return nil
}

// checkCut checks that all items before a checkpoint's barriers have come and, if exact, no others.
func (s *stream) checkCut(c barrier.Checkpoint, delivered []uint64, exact bool) error {
	for channel, sent := range s.byChannel {
		at := slices.IndexFunc(sent, func(it barrier.Item) bool {
			return it.Kind == barrier.Barrier && it.Checkpoint == c.ID || it.Kind == barrier.End
		})
		if at < 0 {
			return fmt.Errorf("channel %d has neither the barrier nor an End", channel)
		}
		resume := sent[at].Seq + 1
		if sent[at].Kind == barrier.End {
			resume--
		}
		if c.Resume[channel] != resume {
			return fmt.Errorf("channel %d would resume at %d, want %d", channel, c.Resume[channel], resume)
		}
		for i, it := range sent {
			if came := it.Seq <= delivered[channel]; it.Kind == barrier.Data && came != (i < at) && (exact || !came) {
				return fmt.Errorf("channel %d is cut at %d, and has come up to %d", channel, sent[at].Seq, delivered[channel])
			}
		}
	}
	return nil
}

// checkOutcomes checks that checkpoints are decided once each, in the order of their ids.
func checkOutcomes(events []event) error {
	last := int64(-1)
	for _, e := range events {
		if e.seq != 0 {
			continue
		}
		if e.id <= last {
			return fmt.Errorf("checkpoint %d was decided after %d", e.id, last)
		}
		last = e.id
	}
	return nil
}
