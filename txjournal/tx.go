package txjournal

import (
	"context"
	"iter"

	"github.com/shale/shale/internal/journal"
)

// ErrTxDone answers a call on a transaction that has ended, and a second decision on a prepared one.
var ErrTxDone = journal.ErrTxDone

// A Tx takes effect at Commit, all at once, in the order of its calls. It locks nothing and reads
// nothing: the later commit wins, and an Update or Delete whose record is gone by then does nothing.
// After a call that failed, Commit and Prepare fail. Its data need not fit in memory.
//
// A Tx is not safe for concurrent use.
type Tx journal.Tx

// Begin starts a transaction. End it with Commit, Prepare or Rollback.
func (j *Journal) Begin() *Tx { return (*Tx)(j.j.Begin()) }

func (tx *Tx) inner() *journal.Tx { return (*journal.Tx)(tx) }

// Put adds or replaces a record.
func (tx *Tx) Put(id uint64, data []byte) error {
	return tx.inner().Do(journal.Op{Kind: journal.Put, ID: id, Data: data})
}

// Update adds delta to a record's updates.
func (tx *Tx) Update(id uint64, delta []byte) error {
	return tx.inner().Do(journal.Op{Kind: journal.Update, ID: id, Data: delta})
}

// Delete removes a record. A transaction of only deletes also commits on a full disk, as far as the
// reserve goes.
func (tx *Tx) Delete(id uint64) error { return tx.inner().Do(journal.Op{Kind: journal.Delete, ID: id}) }

// Commit makes the transaction take effect. It ends the transaction even if it fails.
func (tx *Tx) Commit() error { return tx.inner().Commit() }

// A Ticket stands for a commit that may not be durable yet.
type Ticket uint64

// CommitAsync is Commit without the wait for the device. The commit has its place before all later
// writes, and survives the death of the process. Under SyncAlways readers see it once it is durable,
// and CommitAsync does wait when the device has fallen some megabytes behind.
func (tx *Tx) CommitAsync() (Ticket, error) {
	ticket, err := tx.inner().CommitAsync()
	return Ticket(ticket), err
}

// WaitDurable returns once a commit, and all before it, survives a power cut and can be read.
// It starts a sync if none is due.
func (j *Journal) WaitDurable(ctx context.Context, t Ticket) error {
	return j.j.WaitDurable(ctx, journal.Ticket(t))
}

// Rollback ends the transaction without effect. It does nothing after Commit or Prepare, so that it
// can be deferred.
func (tx *Tx) Rollback() { tx.inner().Rollback() }

// Prepare is the first phase of a two-phase commit. It stores the transaction with data, such as the
// coordinator's name for it, and leaves it without effect until it is decided. It ends tx even if it
// fails.
func (tx *Tx) Prepare(data []byte) (*Prepared, error) {
	p, err := tx.inner().Prepare(data)
	return (*Prepared)(p), err
}

// A Prepared is a transaction that waits for its decision, through any number of restarts. The first
// decision wins, and a later one is [ErrTxDone]. Deciding also works on a full disk.
type Prepared journal.Prepared

// Prepared returns the transactions that are not yet decided, from this run or an earlier one, by id.
func (j *Journal) Prepared() []*Prepared {
	var all []*Prepared
	for _, p := range j.j.Prepared() {
		all = append(all, (*Prepared)(p))
	}
	return all
}

func (p *Prepared) inner() *journal.Prepared { return (*journal.Prepared)(p) }

// ID returns the number that the journal gave the transaction. It never changes.
func (p *Prepared) ID() uint64 { return p.inner().ID() }

// Data returns what Prepare was given.
func (p *Prepared) Data() []byte { return p.inner().Data() }

// Ops yields the transaction's operations in the order of its calls, or [ErrTxDone] once it is decided.
func (p *Prepared) Ops() iter.Seq2[Op, error] {
	return func(yield func(Op, error) bool) {
		p.inner().Ops()(func(o journal.Op, err error) bool { return yield(Op(o), err) })
	}
}

// Commit makes the transaction take effect.
func (p *Prepared) Commit() error { return p.inner().Decide(journal.Commit) }

// Abort ends the transaction without effect.
func (p *Prepared) Abort() error { return p.inner().Decide(journal.Abort) }

// An Op is one call of a transaction.
type Op struct {
	Kind OpKind
	ID   uint64
	Data []byte
}

// An OpKind is the method that was called. It prints as "put", "update" or "delete".
type OpKind = journal.Kind

// The kinds of operation.
const (
	OpPut    OpKind = journal.Put
	OpUpdate OpKind = journal.Update
	OpDelete OpKind = journal.Delete
)
