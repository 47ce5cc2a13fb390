package docs_test

import (
	"context"
	"time"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/lease"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// The code of the pages, for the compiler to check. The parameters are what a page leaves to its reader.

type (
	counts    interface{ apply(barrier.Item) }
	decisions interface{ Committed([]byte) bool }
	query     struct{ Cost float64 }
)

// From queue.md.
func _(ctx context.Context, ship mmapqueue.Handler) error {
	q, err := mmapqueue.Open("events", mmapqueue.Options{})
	if err != nil {
		return err
	}
	defer q.Close()

	if _, err := q.Add([]byte("hello")); err != nil { // It is on the device when Add returns.
		return err
	}
	return q.Process(ctx, func(ctx context.Context, items []mmapqueue.Item) error {
		return ship(ctx, items) // After an error they come again.
	}, mmapqueue.ProcessOptions{})
}

// From journal.md.
func _(dir string, cartID, orderID uint64, order []byte) error {
	j, err := txjournal.Open(dir, txjournal.Options{})
	if err != nil {
		return err
	}
	defer j.Close()

	tx := j.Begin()
	defer tx.Rollback()
	_ = tx.Delete(cartID) // If one of these fails, so does Commit.
	_ = tx.Put(orderID, order)
	return tx.Commit() // Once it returns, both survive a power cut.
}

// From journal.md.
func _(j *txjournal.Journal, coordinator decisions) error {
	for _, p := range j.Prepared() { // After Open.
		decide := p.Abort
		if coordinator.Committed(p.Data()) {
			decide = p.Commit
		}
		if err := decide(); err != nil {
			return err
		}
	}
	return nil
}

// From barrier.md.
func _(q *mmapqueue.Queue, line []byte) error {
	// A sender frames each item, and now and then adds a barrier with the same id as the other senders.
	_, err := q.AddBatch([][]byte{
		barrier.Encode(nil, barrier.Item{Data: line}),
		barrier.Encode(nil, barrier.Item{Kind: barrier.Barrier, Checkpoint: 7}),
	})
	return err
}

// From barrier.md.
func _(ctx context.Context, q0, q1 *mmapqueue.Queue, last barrier.Checkpoint, state counts, save func(counts, barrier.Checkpoint) error) error {
	// The reader starts from what it saved last. On a first run, it starts from 0 and nil.
	gate := barrier.Merge(barrier.FromQueue(q0, last.Resume[0]), barrier.FromQueue(q1, last.Resume[1]))
	defer gate.Close()
	aligner, err := barrier.NewAligner(gate, barrier.Options{
		ResumeFrom:   &last,
		OnCheckpoint: func(c barrier.Checkpoint) error { return save(state, c) }, // in one transaction
	})
	if err != nil {
		return err
	}
	defer aligner.Close()
	for {
		item, err := aligner.Next(ctx) // Data and End items; then io.EOF
		if err != nil {
			return err
		}
		state.apply(item)
	}
}

// From ttl.md.
func _(cart []byte, show func([]byte)) error {
	store, err := ttl.Open("sessions", ttl.Options{})
	if err != nil {
		return err
	}
	defer store.Close()

	if err := store.Set("session/7", cart, 30*time.Minute); err != nil {
		return err
	}
	if err := store.Touch("session/7"); err != nil { // Another 30 minutes; the value is not written again.
		return err
	}
	cart, err = store.Get("session/7") // segment.ErrNotFound from the deadline on
	show(cart)
	return err
}

// From ttl.md.
func _(ctx context.Context, store *ttl.Store, use func([]ttl.Entry), handle func(ttl.Event)) error {
	snapshot, events, err := store.Observe(ctx, ttl.Query{Key: "/services/", Prefix: true})
	if err != nil {
		return err
	}
	defer events.Close()
	use(snapshot.Entries)
	for {
		e, err := events.Next(ctx) // Created, Changed, Deleted or Expired
		if err != nil {
			return err // after ttl.ErrLagged, observe again
		}
		handle(e)
	}
}

// From ttl.md.
func _(ctx context.Context, store *ttl.Store, address []byte) error {
	node, err := ttl.StartNode(store, "/services/api/host1", address, ttl.NodeOptions{TTL: 10 * time.Second})
	if err != nil {
		return err
	}
	defer node.Close()
	err = node.WaitCreated(ctx)
	return err
}

// From lease.md.
func _(ctx context.Context, plan query, run func(context.Context, query, int64) error) error {
	queue, err := lease.New(lease.Options{
		Memory:  8 << 30,
		Reserve: 0.2,
		Pools: []lease.Pool{
			{Name: "small", Slots: 4},
			{Name: "large", Slots: 2, MinCost: 30e6, Weight: 10},
		},
	})
	if err != nil {
		return err
	}
	defer queue.Close()

	slot, err := queue.Enqueue(ctx, "monthly report", plan.Cost)
	if err != nil {
		return err
	}
	defer slot.Release() //nolint:errcheck // A shared slot that cannot be released expires.
	return run(ctx, plan, slot.Memory())
}

// From lease.md.
func _(parent context.Context, slot *lease.Lease, plan query, run func(context.Context, query, uint64) error) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	go func() {
		select {
		case <-slot.Lost():
			cancel()
		case <-ctx.Done():
		}
	}()
	return run(ctx, plan, slot.Fence())
}
