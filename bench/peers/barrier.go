package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/shale/shale/barrier"
)

func init() {
	const channel, bufioFile = "Go channel", "bufio file"
	var (
		buffered = entry{channel, "A buffer of 1,024, between two goroutines.", channelRate}
		pass     = func(channels int) job {
			return job{name: fmt.Sprintf("no alignment, %d channels", channels), target: 2, entries: []entry{
				{shale, "The gate always has an item, so this is the Aligner's own cost.", func(t trial) (float64, error) { return passRate(t, channels) }},
				buffered,
			}}
		}
		spill = func(s size, channels int) job {
			return job{name: fmt.Sprintf("spill and replay 256 MiB of %v, %d channels", s, channels), target: 1, entries: []entry{
				{shale, "", func(t trial) (float64, error) { return spillRate(t, newSpillGate(t, s, channels)) }},
				{bufioFile, "Flink's way, fed by the same gate: 9 bytes of framing, 1 MiB buffers, no checksums.", func(t trial) (float64, error) { return bufioRate(t, newSpillGate(t, s, channels)) }},
			}}
		}
	)
	register(60, "Barrier",
		pass(2), pass(1000),
		job{name: "no alignment, read from a Go channel", entries: []entry{{shale, "", mergeRate}, buffered}},
		spill(128, 2), spill(128, 1000), spill(4096, 2), spill(mixed, 2),
	)
}

// A readyGate is a gate that always has an item. If it has a length, all channels but the last begin
// with a barrier and share that many items, and the last channel's barrier ends it.
type readyGate struct {
	*pool
	channels, length int
	sent, turn       int
}

func (g *readyGate) Channels() int { return g.channels }

func (g *readyGate) Next(context.Context) (barrier.Item, error) {
	c, i := g.turn, g.sent
	if g.sent, g.turn = i+1, c+1; g.turn == g.channels-1 {
		g.turn = 0
	}
	switch {
	case g.length == 0:
	case i < g.channels-1:
		return barrier.Item{Channel: c, Kind: barrier.Barrier}, nil
	case i == g.channels-1+g.length:
		return barrier.Item{Channel: g.channels - 1, Kind: barrier.Barrier}, nil
	}
	return barrier.Item{Channel: c, Data: g.at(i)}, nil
}

func alignerRate(t trial, g barrier.Gate) (_ float64, err error) {
	a, err := barrier.NewAligner(g, barrier.Options{Dir: t.dir})
	if err != nil {
		return 0, err
	}
	defer closing(a, &err)
	var read sink
	return t.rate(1, func(int) error {
		it, err := a.Next(context.Background())
		if err == nil {
			read.take(it.Data)
		}
		return err
	})
}

func passRate(t trial, channels int) (float64, error) {
	return alignerRate(t, &readyGate{pool: newPool(128), channels: channels})
}

// sending returns a channel that a goroutine keeps filled until stop is called.
func sending() (_ <-chan barrier.Item, stop func()) {
	c, p := make(chan barrier.Item, 1024), newPool(128)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(c)
		for i := 0; ctx.Err() == nil; i++ {
			c <- barrier.Item{Data: p.at(i)}
		}
	}()
	return c, func() {
		cancel()
		for range c {
		}
	}
}

func channelRate(t trial) (float64, error) {
	c, stop := sending()
	defer stop()
	var read sink
	return t.rate(1, func(int) error {
		read.take((<-c).Data)
		return nil
	})
}

func mergeRate(t trial) (_ float64, err error) {
	c, stop := sending()
	defer stop()
	gate := barrier.Merge(barrier.FromChannel(c))
	defer closing(gate, &err)
	return alignerRate(t, gate)
}

// A spillGate gives length data items that must all be held.
type spillGate struct {
	barrier.Gate
	length int
}

func newSpillGate(t trial, s size, channels int) spillGate {
	g := &readyGate{pool: newPool(s), channels: channels, length: t.scaled(256 << 20 / s.mean())}
	return spillGate{g, g.length}
}

func spillRate(t trial, g spillGate) (_ float64, err error) {
	began := time.Now()
	a, err := barrier.NewAligner(g.Gate, barrier.Options{Dir: t.dir})
	if err != nil {
		return 0, err
	}
	defer closing(a, &err)
	for read := new(sink); read.records < g.length; {
		it, err := a.Next(context.Background())
		if err != nil {
			return 0, err
		}
		read.take(it.Data)
	}
	err = a.Close()
	return tally{g.length, time.Since(began)}.rate(), err
}

// bufioRate gives each replayed item bytes of its own, as the Aligner must, many to an allocation.
func bufioRate(t trial, g spillGate) (float64, error) {
	const buffer, chunk = 1 << 20, 32 << 10
	began := time.Now()
	f, err := os.CreateTemp(t.dir, "")
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var frame [9]byte // channel, length, kind
	w := bufio.NewWriterSize(f, buffer)
	for barriers := 0; barriers < g.Channels(); {
		it, err := g.Next(context.Background())
		if err != nil {
			return 0, err
		}
		if it.Kind == barrier.Barrier {
			barriers++
			continue
		}
		binary.LittleEndian.PutUint32(frame[:], uint32(it.Channel))
		binary.LittleEndian.PutUint32(frame[4:], uint32(len(it.Data)))
		_, _ = w.Write(frame[:]) // Flush reports any error.
		_, _ = w.Write(it.Data)
	}
	if err := w.Flush(); err != nil {
		return 0, err
	}
	r := bufio.NewReaderSize(io.NewSectionReader(f, 0, 1<<62), buffer)
	var room []byte
	for read := new(sink); read.records < g.length; {
		if _, err := io.ReadFull(r, frame[:]); err != nil {
			return 0, err
		}
		n := int(binary.LittleEndian.Uint32(frame[4:]))
		if n > len(room) {
			room = make([]byte, chunk)
		}
		if _, err := io.ReadFull(r, room[:n]); err != nil {
			return 0, err
		}
		read.take(room[:n])
		room = room[n:]
	}
	err = errors.Join(f.Close(), os.Remove(f.Name()))
	return tally{g.length, time.Since(began)}.rate(), err
}
