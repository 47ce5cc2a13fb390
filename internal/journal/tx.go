package journal

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/shale/shale/internal/engine"
)

// ErrTxDone answers a call on a transaction that has ended, and a second decision.
var ErrTxDone = errors.New("the transaction has ended")

// A Tx gathers operations in a batch, and writes it whenever it is full. A small transaction thus
// reaches the log in one piece with its commit, and a large one takes little memory.
type Tx struct {
	j        *Journal
	b        *batch // nil while it is empty
	id       uint64 // 0 until it is needed
	ops      uint32
	streamed bool // some of it is in the log
	urgent   bool
	async    bool
	done     bool
	err      error // of the first call that failed
}

// Begin starts a transaction.
func (j *Journal) Begin() *Tx { return &Tx{j: j} }

// BeginAs is Begin with an id that the journal has not given out, to load a prepared transaction
// from a dump. Ids must ascend.
func (j *Journal) BeginAs(id uint64) (*Tx, error) {
	if last := j.nextTx.Load(); id <= last || id > math.MaxInt64/2 || !j.nextTx.CompareAndSwap(last, id) {
		return nil, fmt.Errorf("transaction id %d is taken or out of range", id)
	}
	return &Tx{j: j, id: id}, nil
}

func (tx *Tx) batch() *batch {
	if tx.b == nil {
		tx.b = newBatch()
	}
	if tx.id == 0 {
		tx.id = tx.j.nextTx.Add(1)
	}
	return tx.b
}

// Do adds an operation.
func (tx *Tx) Do(o Op) error {
	if tx.done {
		return ErrTxDone
	}
	if tx.err == nil {
		tx.err = tx.add(o)
	}
	return tx.err
}

func (tx *Tx) add(o Op) error {
	if err := checkSize(o.Data); err != nil {
		return err
	}
	if tx.ops == math.MaxUint32 {
		return fmt.Errorf("%w: a transaction takes at most %d operations", engine.ErrTooLarge, tx.ops)
	}
	b := tx.batch()
	b.add(&entry{head: head{kind: o.Kind, n: tx.ops, tx: tx.id, id: o.ID}, data: o.Data})
	tx.ops++
	if tx.j.full(b) {
		return tx.stream()
	}
	return nil
}

// stream writes the operations that were gathered. Nobody waits for them to be durable.
func (tx *Tx) stream() error {
	b := tx.b
	b.grows = b.grows && !tx.urgent
	_, err := tx.j.submit(func() (Ticket, error) { return tx.j.append(b, nil, false) })
	tx.streamed = tx.streamed || err == nil
	b.reset()
	return err
}

// end writes what was gathered and a Prepare or Commit, or else rolls back.
func (tx *Tx) end(kind Kind, data []byte) (ticket Ticket, t *txn, err error) {
	if tx.done {
		return 0, nil, ErrTxDone
	}
	defer tx.Rollback()
	if err := cmp.Or(tx.err, checkSize(data)); err != nil {
		return 0, nil, fmt.Errorf("the transaction is rolled back: %w", err)
	}
	if tx.ops == 0 && kind == Commit {
		return tx.j.end(), nil, tx.j.log.Refusal() // A ticket also stands for all before it.
	}
	j, b := tx.j, tx.batch()
	size, together := len(b.buf), len(b.entries)
	ticket, err = j.submit(func() (Ticket, error) {
		b.buf, b.entries = b.buf[:size], b.entries[:together]
		j.addOutcome(b, head{kind: kind, n: tx.ops, tx: tx.id}, together, data)
		b.grows, b.async = b.grows && !tx.urgent, tx.async
		ticket, err := j.append(b, nil, false)
		t = j.txs.find(tx.id)
		return ticket, err
	})
	tx.streamed = tx.streamed && err != nil
	return ticket, t, err
}

// addOutcome adds a Prepare or Commit to a batch that ends with together operations of its
// transaction. It needs writeMu, so that compaction moves none of those that it counts meanwhile.
func (j *Journal) addOutcome(b *batch, h head, together int, data []byte) {
	e := entry{head: h, together: uint32(together), data: data}
	table := &j.txs
	if h.copy {
		table = &j.traces
	}
	if t := table.find(h.tx); t != nil {
		e.earlier = countsFrom(t.counts, j.emptied) // No recount would follow a Commit that listed those.
	}
	b.add(&e)
}

// Submit commits, and leaves the wait to Await.
func (tx *Tx) Submit() (Ticket, error) {
	ticket, _, err := tx.end(Commit, nil)
	return ticket, err
}

// Commit commits, and returns when the sync mode allows.
func (tx *Tx) Commit() error {
	ticket, err := tx.Submit()
	if err != nil {
		return err
	}
	return tx.j.Await(ticket)
}

// CommitAsync commits, and leaves the wait to the background.
func (tx *Tx) CommitAsync() (Ticket, error) {
	tx.async = true
	ticket, err := tx.Submit()
	if err != nil || tx.j.cfg.Storage.Sync != engine.SyncAlways {
		return ticket, err
	}
	tx.j.settleSoon()
	return ticket, tx.j.Await(tx.j.overdue())
}

// Rollback ends a transaction that has not ended.
func (tx *Tx) Rollback() {
	tx.done = true
	if tx.b != nil {
		tx.b.free()
		tx.b = nil
	}
	if tx.streamed {
		tx.streamed = false
		tx.j.writeMu.Lock()
		tx.j.abandon(tx.id)
		tx.j.writeMu.Unlock()
		tx.j.settleSoon()
	}
}

// abandon rolls back a transaction that was never prepared. It needs writeMu. Its Abort only spares
// the next load a report, so it may well fail.
func (j *Journal) abandon(id uint64) {
	b := newBatch()
	defer b.free()
	b.add(&entry{head: head{kind: Abort, tx: id}})
	b.grows = true
	if _, err := j.append(b, nil, false); err == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if t := j.txs.find(id); t != nil {
		j.rollBack(t)
	}
}

// A Prepared is a transaction that waits for its decision.
type Prepared struct {
	j *Journal
	t *txn
}

// Prepare ends the transaction so that it waits for a decision, and returns when the sync mode allows.
func (tx *Tx) Prepare(data []byte) (*Prepared, error) {
	ticket, t, err := tx.end(Prepare, data)
	if err == nil {
		err = tx.j.Await(ticket)
	}
	if err != nil {
		return nil, err
	}
	tx.j.mu.Lock()
	defer tx.j.mu.Unlock()
	return tx.j.handle(t), nil
}

// handle returns the one Prepared of a transaction. It needs mu.
func (j *Journal) handle(t *txn) *Prepared {
	if t.prepare.handle == nil {
		t.prepare.handle = &Prepared{j, t}
	}
	return t.prepare.handle
}

// Prepared returns the transactions that wait for a decision, by id.
func (j *Journal) Prepared() []*Prepared {
	_ = j.Refresh() // The last known state stands; a read reports the cause.
	j.mu.Lock()
	defer j.mu.Unlock()
	var all []*Prepared
	for _, id := range slices.Sorted(maps.Keys(j.prepared)) {
		all = append(all, j.handle(j.prepared[id]))
	}
	return all
}

// ID returns the transaction's id.
func (p *Prepared) ID() uint64 { return p.t.id }

// Data returns a copy of what Prepare was given.
func (p *Prepared) Data() []byte { return clone(p.t.prepare.data) }

// Len returns the number of the transaction's operations.
func (p *Prepared) Len() int {
	p.j.mu.RLock()
	defer p.j.mu.RUnlock()
	return int(p.t.prepare.n)
}

// Ops yields the transaction's operations in order, or ErrTxDone once it is decided.
func (p *Prepared) Ops() iter.Seq2[Op, error] {
	return func(yield func(Op, error) bool) {
		for n, more := 0, true; more; n++ {
			var o Op
			var stored op
			err := p.j.read(func() error {
				p.j.mu.RLock()
				defer p.j.mu.RUnlock()
				t := p.j.prepared[p.t.id] // A follower may have loaded it anew.
				if t == nil {
					return ErrTxDone
				}
				if more = n < len(t.ops); more {
					stored = t.ops[n]
				}
				return nil
			}, func() error {
				if !more {
					return nil
				}
				return (&source{log: p.j.log}).read(stored.piece, func(data []byte) { o = Op{stored.kind, stored.id, clone(data)} })
			})
			if err != nil {
				yield(Op{}, err)
				return
			}
			more = more && yield(o, nil)
		}
	}
}

// Decide writes the outcome, Commit or Abort, and returns when the sync mode allows. After an error
// other than ErrFailed the transaction still waits.
func (p *Prepared) Decide(outcome Kind) error {
	j, b := p.j, newBatch()
	defer b.free()
	ticket, err := j.submit(func() (Ticket, error) {
		if j.txs.find(p.t.id) != p.t {
			return 0, cmp.Or(j.log.Refusal(), ErrTxDone)
		}
		b.reset()
		j.addOutcome(b, head{kind: outcome, n: p.t.prepare.n, tx: p.t.id}, 0, nil)
		return j.append(b, nil, false)
	})
	if errors.Is(err, ErrTxDone) { // Until the first decision is durable, a crash could take it back.
		return cmp.Or(j.settle(), err)
	}
	if err != nil {
		return err
	}
	return j.Await(ticket)
}
