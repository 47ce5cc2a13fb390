package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// maxUnsynced bounds, in every mode, what recovery has to read and write again.
const maxUnsynced = 2 << 30

// A group is the writers that share flushes. One of them leads each flush, and the others wait.
// It is under Log.mu.
type group struct {
	leading bool
	flushed signal
	joined  atomic.Int32 // the writers that the next flush will serve
	// begun and ended count flushes. A writer that sees the end of one that began after it had
	// joined need not take mu again.
	begun uint64
	ended atomic.Uint64
	party int32 // the writers that were seen around the last one

	typicalSize uint64
	lastTime    time.Duration
	syncs       int64
	syncTime    time.Duration
}

// Sync makes all that was appended durable, and the front too.
func (l *Log) Sync() error {
	l.mu.Lock()
	err := l.refusal
	if err == nil {
		err = l.leadUntilDurable(l.tail.Next)
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return l.commitIf(func() bool { return l.savedFront != l.state.Front })
}

// Await finishes a Write that was Async: it returns when the sync mode allows, for the records
// before next.
func (l *Log) Await(next uint64) error {
	if l.opts.Sync != SyncAlways {
		return nil
	}
	l.mu.Lock()
	return l.joinAndUnlock(min(next, l.tail.Next))
}

// StartSync finishes a Write that was Async without waiting: it starts the flush that SyncAlways owes.
func (l *Log) StartSync() {
	if l.opts.Sync == SyncAlways {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.startFlushing()
	}
}

// WaitDurable returns once seq is durable, and starts a flush if none is under way.
func (l *Log) WaitDurable(ctx context.Context, seq uint64) error {
	if l.opts.ReadOnly {
		return l.poll(ctx, func() (bool, error) {
			if seq < min(l.durable(), l.state.Front) {
				// The mark may have stepped over it, in a manifest that its writer has yet to flush.
				return true, l.manifest.Flush()
			}
			return seq < l.durable(), nil
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return ErrClosed
	case seq >= l.tail.Next:
		return fmt.Errorf("record %d: %w: it lies behind the log's end", seq, ErrNotFound)
	}
	for since := l.cut; ; {
		switch {
		case since.truncated(seq):
			return errTruncated
		case seq < l.durable():
			return nil
		case l.failure != nil:
			return l.failure
		}
		l.startFlushing() // After Close has begun, its own flush comes.
		if err := l.group.flushed.wait(ctx, &l.mu, nil); err != nil {
			return err
		}
	}
}

// startFlushing flushes, in the background, all that was appended so far. It needs mu.
func (l *Log) startFlushing() {
	if l.flusher.running {
		l.flusher.again = true
		return
	}
	l.start(&l.flusher, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		_ = l.leadUntilDurable(l.tail.Next) // A failure is logged, and each later write reports it.
	})
}

// leadUntilDurable returns once the records before next are durable, or were truncated after they
// had been. It needs mu, and lets go of it while it waits or leads a flush.
func (l *Log) leadUntilDurable(next uint64) error {
	defer l.mu.Lock()
	return l.joinAndUnlock(next)
}

// joinAndUnlock is leadUntilDurable, except that it returns without mu.
func (l *Log) joinAndUnlock(next uint64) error {
	g := &l.group
	if next > l.durable() {
		g.joined.Add(1)
	}
	for since, begun := l.cut, g.begun; next > l.durable() && !since.truncated(next-1); {
		switch err := l.failure; {
		case err != nil:
			l.mu.Unlock()
			return err
		case g.leading:
			flushed := g.flushed.channel()
			l.mu.Unlock()
			if <-flushed; g.ended.Load() > begun {
				return nil
			}
			l.mu.Lock()
		default:
			l.lead()
		}
	}
	l.mu.Unlock()
	return nil
}

// scoutEvery is how often a leader yields although it expects nobody. A goroutine keeps its processor
// through a quick flush, so without an idle one the other writers would never get to join it.
const scoutEvery = 32

// lead gathers a group and flushes for it. It needs mu, and lets go of it meanwhile.
func (l *Log) lead() {
	g := &l.group
	g.leading = true
	party, limit, scout := g.party, g.lastTime, g.begun%scoutEvery == 0
	l.mu.Unlock()
	g.gather(party, limit, scout)
	l.syncMu.Lock()
	l.mu.Lock()
	l.flush()
	l.syncMu.Unlock()
	g.leading = false
	g.flushed.broadcast()
}

// gather yields while the writers of the last flush come back. A leader that flushed at once would
// split them into two groups that take turns, at half the rate. A scout also yields while others come.
func (g *group) gather(party int32, limit time.Duration, scout bool) {
	const maxIdleYields = 100 // of about 0.1 µs each
	joined := g.joined.Load()
	if joined >= party && !scout {
		return
	}
	start := time.Now()
	for idle := 0; joined < party && idle < maxIdleYields || scout && idle == 0; {
		runtime.Gosched()
		if now := g.joined.Load(); now != joined {
			joined, idle = now, 0
		} else {
			idle++
		}
		if time.Since(start) > limit {
			return
		}
	}
}

// flush moves the mark to the tail, or fails the log. It needs syncMu and mu, and lets go of mu
// while the device works.
func (l *Log) flush() {
	g := &l.group
	from, sealed, to, size := l.state.Mark, l.state.Sealed, l.tail, l.unsynced()
	served := g.joined.Swap(0)
	if from == to || l.unstage() != nil || l.failure != nil {
		return
	}
	g.begun++
	start := time.Now()
	for id, off := from.ID, from.End; id <= to.ID; id, off = id+1, 0 {
		if id == from.ID && sealed {
			continue
		}
		if err := l.flushFile(id, off); err != nil {
			_ = l.fail(err)
			return
		}
	}
	g.lastTime = time.Since(start)
	g.syncs++
	g.syncTime += g.lastTime
	g.typicalSize = (3*g.typicalSize + size) / 4
	g.party = served + g.joined.Load()
	l.noteFlush(size)

	if l.failure == nil {
		l.state.Mark, l.state.Sealed = to, false
		_ = l.save() // The records are durable even if the mark cannot say so.
		g.ended.Store(g.begun)
		l.grown.broadcast()
	}
}

func (l *Log) flushFile(id uint64, from int) error {
	f, err := l.pinToFlush(id)
	if err != nil {
		return err
	}
	to := l.extentOf(f).End
	l.mu.Unlock()
	defer l.mu.Lock()
	defer l.unpin(f)
	if from >= to {
		return nil
	}
	return f.Flush(from, to)
}

// pinToFlush needs mu, and may let go of it meanwhile.
func (l *Log) pinToFlush(id uint64) (*file, error) {
	for wait := descriptorPatience; ; {
		switch f, err := l.pinFile(id); {
		case err == errMoved: //nolint:errorlint // It is never wrapped.
		case wait.outlasts(err):
			l.mu.Unlock()
			wait.pause()
			l.mu.Lock()
		default:
			return f, err
		}
	}
}

// A patience is how long a call may still wait for a descriptor, where an error would fail the log.
type patience time.Duration

const descriptorPatience = patience(10 * time.Second)

func (p patience) outlasts(err error) bool { return err != nil && p > 0 && disk.LacksDescriptor(err) }

func (p *patience) pause() {
	time.Sleep(maxPoll)
	*p -= patience(maxPoll)
}

// unsynced returns about how many bytes lie behind the mark.
func (l *Log) unsynced() uint64 {
	mark := &l.state.Mark
	return l.tail.Bytes - mark.Bytes + (l.tail.Next-mark.Next)*format.RecordHeaderSize
}
