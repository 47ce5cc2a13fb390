package promises

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// The state of a log or a queue is each record under its number, and the first number under front
// unless that is 1.
const front = "front"

var modes = []segment.SyncMode{segment.SyncAlways, segment.SyncInterval, segment.SyncNever}

func inEachMode(t *testing.T, test func(*testing.T, segment.SyncMode)) {
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) { test(t, mode) })
	}
}

func options(mode segment.SyncMode) segment.Options {
	return segment.Options{Sync: mode, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
}

var readOnly = segment.Options{ReadOnly: true, Logger: slog.New(slog.DiscardHandler)}

func level(mode segment.SyncMode) crashtest.Level {
	if mode == segment.SyncAlways {
		return crashtest.Durable
	}
	return crashtest.Cached
}

func key(seq uint64) string { return strconv.FormatUint(seq, 10) }

func frontAt(seq uint64) crashtest.State {
	if seq == 1 {
		return crashtest.State{front: ""}
	}
	return crashtest.State{front: key(seq)}
}

func frontLane(k string) string { return strconv.FormatBool(k == front) }

func beforeFront(found crashtest.State, k string) bool {
	first, _ := strconv.ParseUint(found[front], 10, 64)
	seq, err := strconv.ParseUint(k, 10, 64)
	return err == nil && seq < first
}

func newState(first uint64) crashtest.State {
	if first == 1 {
		return crashtest.State{}
	}
	return frontAt(first)
}

// payloads draws n records, and the change that adds them from next on. Some are empty, some all
// zeros, and a few larger than a file.
func payloads(r *crashtest.Run, n int, next uint64) (records [][]byte, change crashtest.State) {
	change = crashtest.State{}
	for i := range uint64(n) {
		data := r.Bytes(r.IntN([]int{1, 40, 40, 600, 600, 5000, 20000, 30000}[r.IntN(8)]))
		switch r.IntN(40) {
		case 0:
			data = r.Bytes(64<<10 + r.IntN(20000))
		case 1, 2:
			clear(data)
		}
		records, change[key(next+i)] = append(records, data), crashtest.Digest(data)
	}
	return records, change
}

// dropFrom adds to change that the records from seq to before next are gone.
func dropFrom(r *crashtest.Run, change crashtest.State, seq, next uint64) crashtest.State {
	for ; seq < next; seq++ {
		if r.Get(key(seq)) != "" {
			change[key(seq)] = ""
		}
	}
	return change
}

func readLog(l *segment.Log) (crashtest.State, error) {
	first, next := l.Bounds()
	state, want := newState(first), first
	for record, err := range l.Records(first) {
		if err != nil {
			return nil, err
		}
		if record.Seq != want {
			return nil, fmt.Errorf("record %d came in place of %d", record.Seq, want)
		}
		state[key(want)] = crashtest.Digest(record.Data)
		want++
	}
	if want != next {
		return nil, fmt.Errorf("the records end at %d, and the bounds at %d", want, next)
	}
	return state, nil
}

func appendSome(l *segment.Log, r *crashtest.Run, mode segment.SyncMode) error {
	_, next := l.Bounds()
	records, change := payloads(r, 1+r.IntN(2)*r.IntN(6), next)
	if r.IntN(4) == 0 {
		var last uint64
		err := r.Do(change, crashtest.Cached, func() (err error) { last, err = l.AppendAsync(records...); return err })
		if err == nil {
			if err = l.WaitDurable(context.Background(), last); err == nil {
				r.Saw(key(last))
			}
		}
		return err
	}
	return r.Do(change, level(mode), func() (err error) {
		if len(records) == 1 {
			_, err = l.Append(records[0])
		} else {
			_, err = l.AppendBatch(records)
		}
		return err
	})
}

// logSubject appends, truncates at both ends, resets and syncs.
func logSubject(mode segment.SyncMode) crashtest.Subject[*segment.Log] {
	return crashtest.Subject[*segment.Log]{
		Steps:  80,
		Open:   func(dir string) (*segment.Log, error) { return segment.Open(dir, options(mode)) },
		Read:   readLog,
		Lane:   frontLane,
		Hidden: beforeFront,
		Step: func(l *segment.Log, r *crashtest.Run) error {
			if r.IntN(40) == 0 {
				return reset(l, r)
			}
			return appendOrTruncate(l, r, mode)
		},
	}
}

func appendOrTruncate(l *segment.Log, r *crashtest.Run, mode segment.SyncMode) error {
	first, next := l.Bounds()
	seq := first + r.Uint64N(next-first+1)
	switch op := r.IntN(40); {
	case op < 6:
		seq = max(seq, next-r.Uint64N(next-first+1))
		return r.Do(frontAt(seq), crashtest.Cached, func() error { return l.TruncateFront(seq) })
	case op < 9:
		return truncateBack(l, r, seq)
	case op < 11:
		return r.Sync(l.Sync)
	}
	return appendSome(l, r, mode)
}

func truncateBack(l *segment.Log, r *crashtest.Run, seq uint64) error {
	_, next := l.Bounds()
	return r.Do(dropFrom(r, crashtest.State{}, seq, next), crashtest.Durable, func() error { return l.TruncateBack(seq) })
}

func reset(l *segment.Log, r *crashtest.Run) error {
	_, next := l.Bounds()
	to := 1 + r.Uint64N(next+20)
	return r.Do(dropFrom(r, frontAt(to), 1, next), crashtest.Durable, func() error { return l.Reset(to) })
}

// resetSubject has one lane, so a Reset must move the front and drop the records at once.
func resetSubject(mode segment.SyncMode) crashtest.Subject[*segment.Log] {
	s := logSubject(mode)
	s.Lane, s.Hidden, s.Steps = nil, nil, 20
	s.Step = func(l *segment.Log, r *crashtest.Run) error {
		if r.IntN(4) == 0 {
			return reset(l, r)
		}
		return appendSome(l, r, mode)
	}
	return s
}

// queueBounds finds what Bounds is to a log. Remove tells the end of an empty queue, since it
// refuses only numbers that were never added.
func queueBounds(q *mmapqueue.Queue) (head, next uint64, err error) {
	item, err := q.Peek()
	if damage, ok := errors.AsType[*segment.CorruptError](err); ok {
		item.Seq = damage.First
	}
	if !errors.Is(err, mmapqueue.ErrEmpty) {
		return item.Seq, item.Seq + uint64(q.Len()), err
	}
	for step := uint64(1 << 40); step > 0; step /= 2 {
		if err := q.Remove(head + step); err == nil {
			head += step
		} else if !errors.Is(err, segment.ErrNotFound) {
			return 0, 0, err
		}
	}
	return head + 1, head + 1, nil
}

func readQueue(q *mmapqueue.Queue) (crashtest.State, error) {
	head, next, err := queueBounds(q)
	state := newState(head)
	for seq := head; seq < next && err == nil; {
		var items []mmapqueue.Item
		items, err = q.Read(context.Background(), seq, mmapqueue.Limit{Items: 50})
		for _, item := range items {
			if item.Seq != seq {
				return nil, fmt.Errorf("item %d came in place of %d", item.Seq, seq)
			}
			state[key(seq)] = crashtest.Digest(item.Data)
			seq++
		}
	}
	return state, err
}

func addSome(q *mmapqueue.Queue, r *crashtest.Run, mode segment.SyncMode) error {
	_, next, err := queueBounds(q)
	if err != nil {
		return err
	}
	items, change := payloads(r, 1+r.IntN(2)*r.IntN(6), next)
	return r.Do(change, level(mode), func() (err error) {
		if len(items) == 1 {
			_, err = q.Add(items[0])
		} else {
			_, err = q.AddBatch(items)
		}
		return err
	})
}

func removeSome(q *mmapqueue.Queue, r *crashtest.Run, most int) error {
	if q.Len() == 0 {
		return nil
	}
	items, err := q.Read(context.Background(), 0, mmapqueue.Limit{Items: most})
	if err != nil {
		return err
	}
	last := items[len(items)-1].Seq
	return r.Do(frontAt(last+1), crashtest.Cached, func() error { return q.Remove(last) })
}

// queueSubject adds and removes at about the same pace, so that files are reused.
func queueSubject(mode segment.SyncMode) crashtest.Subject[*mmapqueue.Queue] {
	return crashtest.Subject[*mmapqueue.Queue]{
		Steps: 80,
		Open: func(dir string) (*mmapqueue.Queue, error) {
			return mmapqueue.Open(dir, mmapqueue.Options{Storage: options(mode)})
		},
		Read:   readQueue,
		Lane:   frontLane,
		Hidden: beforeFront,
		Step: func(q *mmapqueue.Queue, r *crashtest.Run) error {
			switch op := r.IntN(20); {
			case op < 5:
				return removeSome(q, r, 1+r.IntN(12))
			case op < 6:
				return r.Sync(q.Sync)
			}
			return addSome(q, r, mode)
		},
	}
}
