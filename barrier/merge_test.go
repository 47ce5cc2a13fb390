package barrier_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// A pipe is a source and the other end of it.
type pipe struct {
	from func(seq uint64) barrier.Source
	add  func([]byte) (uint64, error) // nil for a Go channel
	drop func(before uint64) error
	send func(barrier.Item)
}

func newPipe(t *testing.T, kind int) (p pipe) {
	storage := segment.Options{Sync: segment.SyncNever}
	p.send = func(it barrier.Item) {
		if _, err := p.add(barrier.Encode(nil, it)); err != nil {
			t.Error(err)
		}
	}
	switch kind % 3 {
	case 0:
		log, err := segment.Open(t.TempDir(), storage)
		check(t, err)
		t.Cleanup(func() { check(t, log.Close()) })
		p.add, p.drop = log.Append, log.TruncateFront
		p.from = func(seq uint64) barrier.Source { return barrier.FromLog(log, seq) }
	case 1:
		q, err := mmapqueue.Open(t.TempDir(), mmapqueue.Options{Storage: storage})
		check(t, err)
		t.Cleanup(func() { check(t, q.Close()) })
		p.add, p.drop = q.Add, func(before uint64) error { return q.Remove(before - 1) }
		p.from = func(seq uint64) barrier.Source { return barrier.FromQueue(q, seq) }
	default:
		c := make(chan barrier.Item, 2000)
		p.send = func(it barrier.Item) { c <- it }
		p.from = func(uint64) barrier.Source { return barrier.FromChannel(c) }
	}
	return p
}

func onStores(t *testing.T, test func(*testing.T, pipe)) {
	t.Run("log", func(t *testing.T) { test(t, newPipe(t, 0)) })
	t.Run("queue", func(t *testing.T) { test(t, newPipe(t, 1)) })
}

func merge(t *testing.T, sources ...barrier.Source) *barrier.Merger {
	m := barrier.Merge(sources...)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

func TestSourcesTakeTurns(t *testing.T) {
	const items = 1500
	var sources []barrier.Source
	for kind := range 3 {
		p := newPipe(t, kind)
		for i := range items {
			p.send(barrier.Item{Channel: 99, Data: fmt.Append(nil, i)})
		}
		sources = append(sources, p.from(0))
	}
	m := merge(t, append(sources, barrier.FromChannel(nil))...)
	for i := range 3 * items {
		it, err := m.Next(t.Context())
		check(t, err)
		equal(t, fmt.Sprint(it.Channel, " ", string(it.Data)), fmt.Sprint(i%3, " ", i/3))
	}
}

func TestLiveSendersGetExactCheckpoints(t *testing.T) {
	const channels, checkpoints, between = 6, 30, 100
	crashtest.TempDir(t)
	var sources []barrier.Source
	var senders sync.WaitGroup
	defer senders.Wait()
	for kind := range channels {
		p := newPipe(t, kind)
		sources = append(sources, p.from(0))
		senders.Go(func() {
			for i := range checkpoints * between {
				if p.send(barrier.Item{Data: fmt.Append(nil, i)}); (i+1)%between == 0 {
					p.send(barrier.Item{Kind: barrier.Barrier, Checkpoint: int64(i+1) / between})
				}
			}
			p.send(barrier.Item{Kind: barrier.End})
		})
	}
	var got [channels]int
	tr := start(t, aligner, merge(t, sources...), barrier.Options{MemoryLimit: 16 << 10, OnCheckpoint: func(c barrier.Checkpoint) error {
		for _, n := range got {
			equal(t, n, int(c.ID)*between)
		}
		return nil
	}})
	for ends := 0; ends < channels; {
		if it := next(t, tr); it.Kind == barrier.End {
			ends++
		} else {
			equal(t, string(it.Data), strconv.Itoa(got[it.Channel]))
			got[it.Channel]++
		}
	}
	equal(t, tr.run(t.Context()), io.EOF)
	equal(t, len(tr.checkpoints), checkpoints)
}

func TestClosedChannelEndsOnce(t *testing.T) {
	plain, explicit := make(chan barrier.Item), make(chan barrier.Item, 1)
	explicit <- barrier.Item{Kind: barrier.End, Seq: 5}
	close(plain)
	close(explicit)
	start(t, aligner, merge(t, barrier.FromChannel(plain), barrier.FromChannel(explicit)), barrier.Options{}).finish(t, "0 5")
}

func TestWaitingNextCanBeCanceledOrClosed(t *testing.T) {
	for kind := range 3 {
		synctest.Test(t, func(t *testing.T) {
			p := newPipe(t, kind)
			m := merge(t, p.from(0))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := m.Next(ctx)
			wantErr(t, err, context.DeadlineExceeded)

			p.send(barrier.Item{Data: []byte("late")})
			it, err := m.Next(t.Context())
			check(t, err)
			equal(t, string(it.Data), "late")

			time.AfterFunc(time.Second, func() { _ = m.Close() })
			_, err = m.Next(t.Context())
			wantErr(t, err, segment.ErrClosed)
		})
	}
}

func TestRecordsKeepTheirMeaning(t *testing.T) {
	marker := barrier.Item{Kind: barrier.Barrier, Checkpoint: 1 << 40, Data: []byte("payload")}
	items := []barrier.Item{
		{}, marker, {Data: barrier.Encode(nil, marker)}, {Data: bytes.Repeat([]byte("large"), 1<<20)},
		{Kind: barrier.Cancel, Checkpoint: 3}, {Kind: barrier.End, Data: []byte("bye")},
	}
	onStores(t, func(t *testing.T, p pipe) {
		for _, it := range items {
			p.send(it)
		}
		m := merge(t, p.from(0))
		for i, want := range items {
			got, err := m.Next(t.Context())
			check(t, err)
			if got.Kind != want.Kind || got.Checkpoint != want.Checkpoint || got.Seq != uint64(i+1) || !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("item %d came back as a %v of %d bytes", i, got.Kind, len(got.Data))
			}
		}
	})
}

func TestStoreNeverSkipsAnItem(t *testing.T) {
	for name, harm := range map[string]struct {
		do   func(pipe) error
		want error
	}{
		"removed unread": {func(p pipe) error { p.send(barrier.Item{}); p.send(barrier.Item{}); return p.drop(3) }, segment.ErrNotFound},
		"after the end":  {func(p pipe) error { p.send(barrier.Item{Kind: barrier.End}); p.send(barrier.Item{}); return nil }, barrier.ErrBadItem},
		"not encoded":    {func(p pipe) error { _, err := p.add([]byte("text")); return err }, barrier.ErrBadItem},
		"empty":          {func(p pipe) error { _, err := p.add(nil); return err }, barrier.ErrBadItem},
		"a short barrier": {func(p pipe) error {
			_, err := p.add(barrier.Encode(nil, barrier.Item{Kind: barrier.Barrier})[:9])
			return err
		}, barrier.ErrBadItem},
	} {
		t.Run(name, func(t *testing.T) {
			onStores(t, func(t *testing.T, p pipe) {
				p.send(barrier.Item{})
				tr := start(t, aligner, merge(t, p.from(0)), barrier.Options{})
				next(t, tr)
				check(t, harm.do(p))
				wantErr(t, tr.run(t.Context()), harm.want)
				wantErr(t, tr.run(t.Context()), harm.want)
			})
		})
	}
}

func TestRestartFromACheckpoint(t *testing.T) {
	onStores(t, func(t *testing.T, p pipe) {
		short, errCrash := newPipe(t, 1), errors.New("crash")
		short.send(barrier.Item{Kind: barrier.End})
		for _, it := range []barrier.Item{{}, {}, {Kind: barrier.Barrier}, {}, {Kind: barrier.Barrier, Checkpoint: 1}, {Kind: barrier.End}} {
			p.send(it)
		}
		tr := start(t, aligner, merge(t, p.from(0), short.from(0)), barrier.Options{OnCheckpoint: func(barrier.Checkpoint) error { return errCrash }})
		wantErr(t, tr.run(t.Context()), errCrash)
		c := tr.checkpoints[0]
		check(t, p.drop(c.Resume[0]), short.drop(c.Resume[1]))
		start(t, aligner, merge(t, p.from(c.Resume[0]), short.from(c.Resume[1])), barrier.Options{ResumeFrom: &c}).finish(t, "4 1 T1 6")
	})
}

func TestStoreMayBeClosedOnlyAfterItsEnd(t *testing.T) {
	for last, want := range map[barrier.Kind]error{barrier.End: io.EOF, barrier.Data: segment.ErrClosed} {
		q, err := mmapqueue.Open(t.TempDir(), mmapqueue.Options{})
		check(t, err)
		_, err = q.Add(barrier.Encode(nil, barrier.Item{Kind: last}))
		check(t, err)
		tr := start(t, aligner, merge(t, barrier.FromQueue(q, 0)), barrier.Options{})
		next(t, tr)
		check(t, q.Close())
		wantErr(t, tr.run(t.Context()), want)
	}
}

var _ barrier.Queue = (*mmapqueue.Consumer)(nil)
