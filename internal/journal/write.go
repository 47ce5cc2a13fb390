package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A batch is entries that go into the log together. They are encoded before any lock is taken.
type batch struct {
	buf      []byte
	entries  []staged
	payloads [][]byte
	scratch  entry
	peak     int  // the most that buf has held for this user
	grows    bool // it holds more than deletes and decisions, so it may not use the reserve
	async    bool // someone relies on it before its flush, so it must go into the file at once
	missed   bool // its one operation found no record
}

type staged struct {
	head
	data, end int  // where in buf its data begins, and where it ends
	plain     bool // it has no fields but those of its head
}

// maxBatch is the size from which a batch is written before more is added to it.
const maxBatch = 256 << 10

var batches = sync.Pool{New: func() any { return new(batch) }}

func newBatch() *batch { return batches.Get().(*batch) }

func (b *batch) free() {
	if b.reset(); cap(b.buf) <= max(16*maxBatch, 4*b.peak) { // Small writes must not keep a huge buffer alive.
		b.peak = 0
		batches.Put(b)
	}
}

func (b *batch) reset() {
	b.peak = max(b.peak, len(b.buf))
	b.buf, b.entries, b.grows, b.async, b.missed = b.buf[:0], b.entries[:0], false, false, false
}

func (b *batch) add(e *entry) {
	b.buf = e.appendTo(b.buf)
	b.entries = append(b.entries, staged{e.head, len(b.buf) - len(e.data), len(b.buf), e.since == 0 && len(e.earlier) == 0 && (e.kind != Commit || !e.copy)})
	b.grows = b.grows || e.kind == Put || e.kind == Update || e.kind == Prepare
}

// size returns about how much room the batch takes in a file.
func (b *batch) size() int { return len(b.buf) + len(b.entries)*format.RecordHeaderSize }

// full reports whether a batch should be written before more is added to it.
func (j *Journal) full(b *batch) bool {
	return b.size() >= min(maxBatch, int(j.cfg.Storage.SegmentSize/8))
}

// A Ticket stands for a write that may not be durable yet. Tickets ascend in log order.
type Ticket uint64

// Do makes one operation, and returns when the sync mode allows.
func (j *Journal) Do(o Op) error {
	if err := checkSize(o.Data); err != nil {
		return err
	}
	if o.Kind != Put && j.surelyAbsent(o.ID) {
		if err := j.log.Refusal(); err != nil {
			return err
		}
		return errNoRecord(o.ID)
	}
	b := newBatch()
	defer b.free()
	ticket, err := j.submitAlone(b, o, false, &b.missed)
	if err == nil {
		err = j.Await(ticket)
	}
	if err == nil && b.missed {
		return errNoRecord(o.ID)
	}
	return err
}

func (j *Journal) surelyAbsent(id uint64) bool {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return len(j.pending) == 0 && !j.index.root.has(id)
}

func errNoRecord(id uint64) error { return fmt.Errorf("record %d: %w", id, engine.ErrNotFound) }

func checkSize(data []byte) error {
	if len(data) > engine.MaxBytes {
		return fmt.Errorf("%w: %d bytes, and one call takes at most 1 GiB", engine.ErrTooLarge, len(data))
	}
	return nil
}

// Submit writes operations as one transaction, and leaves the wait to Await. An Update or Delete
// that finds no record does nothing. An urgent write may use the reserve, whatever it holds.
func (j *Journal) Submit(ops []Op, urgent bool) (Ticket, error) {
	if len(ops) == 1 {
		if err := checkSize(ops[0].Data); err != nil {
			return 0, err
		}
		b := newBatch()
		defer b.free()
		return j.submitAlone(b, ops[0], urgent, nil)
	}
	tx := Tx{j: j, urgent: urgent}
	for _, o := range ops {
		if tx.Do(o) != nil {
			break // Submit reports it.
		}
	}
	return tx.Submit()
}

func (j *Journal) submitAlone(b *batch, o Op, urgent bool, missed *bool) (Ticket, error) {
	b.add(&entry{head: head{kind: o.Kind, id: o.ID}, data: o.Data})
	b.grows = b.grows && !urgent
	return j.submit(func() (Ticket, error) { return j.append(b, missed, false) })
}

// submit runs a caller's write under writeMu, at the pace that compaction allows, and again when
// compaction has made room for it.
func (j *Journal) submit(write func() (Ticket, error)) (Ticket, error) {
	for {
		j.compactor.Admit()
		j.writeMu.Lock()
		ticket, err := write()
		j.writeMu.Unlock()
		if err == nil || !errors.Is(err, engine.ErrNoSpace) || !j.compactor.MakeRoom() {
			return ticket, err
		}
	}
}

// append writes a batch, which is compaction's if copying, and absorbs it. It needs writeMu.
func (j *Journal) append(b *batch, missed *bool, copying bool) (Ticket, error) {
	b.payloads = b.payloads[:0]
	start := 0
	for i := range b.entries {
		end := b.entries[i].end
		b.payloads, start = append(b.payloads, b.buf[start:end]), end
	}
	if !copying && !b.grows && j.onReserve.Load() {
		if err := j.spareStep(b); err != nil {
			return 0, cmp.Or(j.log.Refusal(), err)
		}
	}
	urgent := copying || !b.grows
	seq, at, err := j.log.Write(b.payloads, engine.WriteOptions{Async: true, Awaited: !b.async, Urgent: urgent, Framed: true})
	if err != nil {
		return 0, err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	e, from := &b.scratch, at.Offset
	for i, payload := range b.payloads {
		if s := &b.entries[i]; s.plain {
			e.head, e.since, e.earlier, e.data = s.head, 0, e.earlier[:0], b.buf[s.data:s.end]
		} else {
			e.parse(payload)
		}
		size := format.RecordSize(len(payload))
		j.absorb(e, seq, placeOf(at), size, missed)
		at.Offset += size
		seq++
	}
	if j.next = seq; j.cfg.Storage.Sync != engine.SyncAlways {
		j.showBefore(seq)
	}
	size := int64(at.Offset - from)
	if at.File != j.tail {
		j.tail = at.File
		j.sizeReserve()
		j.onReserve.Store(j.log.OnReserve())
	}
	if copying {
		j.copied += size
		return Ticket(seq), nil
	}
	j.written += size
	if from == format.Start {
		j.compactor.SetFull(j.onReserve.Load())
	}
	j.compactor.Wrote(size)
	return Ticket(seq), nil
}

// Await returns once a write is as durable as the sync mode asks, and visible.
func (j *Journal) Await(t Ticket) error {
	if uint64(t) <= j.visible.Load() {
		return nil
	}
	if err := j.log.Await(uint64(t)); err != nil {
		return err
	}
	j.show(t)
	return nil
}

// show applies all up to a durable write. The first writer to wake from a flush does it for all
// that the flush has served, so the others need no lock.
func (j *Journal) show(t Ticket) {
	if uint64(t) <= j.visible.Load() {
		return
	}
	_, durable := j.log.Bounds()
	j.mu.Lock()
	defer j.mu.Unlock()
	if next := min(durable, j.next); next > j.visible.Load() {
		j.showBefore(next)
		j.compactor.Wrote(0)
	}
}

// WaitDurable returns once a write is durable and visible, in any sync mode.
func (j *Journal) WaitDurable(ctx context.Context, t Ticket) error {
	if t == 0 {
		return nil
	}
	if err := j.log.WaitDurable(ctx, uint64(t)-1); err != nil {
		return err
	}
	j.show(t)
	return nil
}

// settle is Await for all that was written.
func (j *Journal) settle() error { return j.Await(j.end()) }

// end returns the ticket of the last write.
func (j *Journal) end() Ticket {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return Ticket(j.next)
}

// overdue returns the write that even CommitAsync waits for. What is not applied
// takes memory and hides garbage from compaction, so writers may run only so far ahead of the device.
func (j *Journal) overdue() Ticket {
	const maxLead = 8 << 20
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.written-j.lead.written >= min(maxLead, j.cfg.Storage.SegmentSize/2) {
		j.lead = lead{overdue: j.lead.next, next: Ticket(j.next), written: j.written}
	}
	return j.lead.overdue
}

type lead struct {
	overdue, next Ticket
	written       int64 // Journal.written when next was the end of the log
}

// settleSoon is settle in the background, for writes that nobody waits for.
func (j *Journal) settleSoon() {
	if j.cfg.Storage.Sync != engine.SyncAlways {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.settling || j.closed.Load() {
		return
	}
	j.settling = true
	j.tasks.Go(func() {
		for more := true; more; {
			err := j.settle() // A failure is logged, and each later write reports it.
			j.mu.Lock()
			more = err == nil && j.visible.Load() < j.next
			j.settling = more
			j.mu.Unlock()
		}
	})
}
