// Package compact gives back the space of an append-only store whose records die in any order.
//
// It knows nothing of records. A [Ledger] counts the live bytes in each file, and a [Compactor]
// decides when to act and drives a [Store] through one step at a time: append again what is still
// live in the oldest file, then drop that file. Since files go oldest first, a delete always outlives
// what it deleted, and a crash at any point leaves at worst two equal copies of a record.
//
// It acts when more than half of the bytes are dead, so each byte is written at most about twice and
// the files hold at most about twice the live bytes.
package compact

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shale/shale/segment"
)

// A Store is what a Compactor compacts. Its methods are called one at a time, without its lock.
type Store interface {
	// Evacuate appends again all that is live in a file other than the newest, until the ledger has
	// no live bytes for it. As it goes, it tells progress how many more bytes of the file it has passed.
	Evacuate(ctx context.Context, file uint64, progress func(bytes int64)) error
	// Roll begins a new file, with room for the given bytes, and enters it in the ledger.
	Roll(room int64) error
	// CanDropBefore reports whether there is room for what DropBefore would have to write.
	CanDropBefore(file uint64) bool
	// DropBefore makes all that was written durable, and then removes the files before the given one.
	DropBefore(file uint64) error
}

// A Compactor compacts a Store, in the background and on demand. It has a goroutine or a timer only
// while there is work. Methods that say so need the store's lock; the others must not hold it.
type Compactor struct {
	store    Store
	ledger   *Ledger
	fileSize int64
	logger   *slog.Logger

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	turn    chan struct{} // holds the right to make a step
	tasks   sync.WaitGroup
	blocked atomic.Bool // writers must wait

	mu      sync.Locker // the store's; guards the ledger and all that follows
	changed *sync.Cond
	policy
	started bool
	running bool
	stalled bool          // a step has failed, and the timer has not rung since
	since   int64         // the bytes that were written since it failed
	pause   time.Duration // beyond quietTime, until it rings
	wrote   bool          // since the timer was set
	timer   *time.Timer
	closed  bool
}

const (
	// quietTime is how long a store goes without a write to count as idle, and the least pause after a failure.
	quietTime = time.Second
	maxPause  = time.Minute
)

// New returns a Compactor for a store that guards its ledger with mu. Of the store's options it
// heeds SegmentSize and Logger.
func New(store Store, ledger *Ledger, mu sync.Locker, opts segment.Options) *Compactor {
	c := &Compactor{
		store: store, ledger: ledger, mu: mu, changed: sync.NewCond(mu), turn: make(chan struct{}, 1),
		fileSize: cmp.Or(opts.SegmentSize, 64<<20), logger: cmp.Or(opts.Logger, slog.Default()),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Start lets compaction run by itself from now on. It needs the lock.
func (c *Compactor) Start() {
	c.started = true
	c.review()
}

// Admit is called before each write. While writers outrun compaction, it holds them to its pace.
func (c *Compactor) Admit() {
	if !c.blocked.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.blocked.Load() {
		c.changed.Wait()
	}
}

// Wrote is called after each write, and whenever else the ledger has changed. It needs the lock.
func (c *Compactor) Wrote(bytes int64) {
	c.wrote = true
	c.since += bytes
	c.lapWritten += bytes
	c.credit = max(c.credit-bytes, -c.fileSize)
	c.review()
}

// SetFull says whether the disk is full. While it is, less garbage is worth a pass over all files.
// It needs the lock.
func (c *Compactor) SetFull(full bool) {
	c.full = full
	c.review()
}

// SetReserve says how much room the store has set aside for deletes, as [Ledger.Reserve] advises.
// On a full disk, writers wait before they have used it up. It needs the lock.
func (c *Compactor) SetReserve(deletes int64) { c.reserve = deletes }

// Due reports whether there is work to do, even if it cannot be done now. It needs the lock.
func (c *Compactor) Due() bool { return c.due() }

// MakeRoom is for a write that met a full disk. It compacts one file if that leads to free space,
// and reports whether it did, so that the write is worth another try.
func (c *Compactor) MakeRoom() bool {
	const leastNews = 4 << 10
	c.mu.Lock()
	if c.pause == 0 && c.since >= leastNews { // The step that lacked room may have it now.
		c.stalled = false
	}
	before := c.steps
	c.SetFull(true)
	for c.running && c.steps == before {
		c.changed.Wait()
	}
	defer c.mu.Unlock()
	return c.steps != before
}

// Compact returns once all that was dead when it was called is gone.
func (c *Compactor) Compact(ctx context.Context) error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return segment.ErrClosed
	}
	c.tasks.Add(1)
	defer c.tasks.Done()
	var last uint64
	if len(c.ledger.files) > 0 {
		last = c.ledger.newest().ID
	}
	c.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	err := c.stepWhile(ctx, func() bool { return c.holds(last) })
	if err != nil && c.ctx.Err() != nil {
		return segment.ErrClosed
	}
	return err
}

// Close stops compaction and waits for it. A step that is cut short loses nothing.
func (c *Compactor) Close() {
	c.mu.Lock()
	c.closed = true
	if c.timer != nil && c.timer.Stop() {
		c.tasks.Done()
	}
	c.review()
	c.mu.Unlock()
	c.stop()
	c.tasks.Wait()
}

// review starts what the ledger calls for, and lets writers wait or go. It needs mu.
func (c *Compactor) review() {
	if !c.started {
		return
	}
	working := !c.closed && !c.stalled
	if working && !c.running && c.due() {
		c.running = true
		c.tasks.Go(c.work)
	}
	if c.timer == nil && !c.closed && (c.stalled || c.untidy()) {
		c.wrote = false
		c.tasks.Add(1)
		c.timer = time.AfterFunc(quietTime+c.pause, c.ring)
	}
	if block := working && c.running && (c.credit <= 0 && c.behind() || c.overdrawn()); block != c.blocked.Load() {
		c.blocked.Store(block)
		c.changed.Broadcast()
	}
}

func (c *Compactor) ring() {
	defer c.tasks.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = nil
	stalled := c.stalled
	c.stalled = false
	switch {
	case c.wrote:
	case stalled:
		return // The next write tries again, so a store that is stuck and idle wakes nobody.
	case c.untidy():
		c.beginLap()
		c.restart = true
	}
	c.review()
}

func (c *Compactor) work() {
	err := c.stepWhile(c.ctx, c.due)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil && !c.closed {
		c.logger.Warn("shale: compaction failed, and will be tried again", "cause", err)
		c.stalled, c.since = true, 0
		if !errors.Is(err, segment.ErrNoSpace) { // Such a try may read a whole file, and fail as the last did.
			c.pause = min(2*c.pause+quietTime, maxPause)
		}
	}
	c.running = false
	c.changed.Broadcast()
	c.review()
}

// stepWhile makes steps while wanted, which runs under mu, says so.
func (c *Compactor) stepWhile(ctx context.Context, wanted func() bool) error {
	for more := true; more; {
		select {
		case c.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.mu.Lock()
		more = wanted()
		c.mu.Unlock()
		err := ctx.Err()
		if more && err == nil {
			err = c.step(ctx)
		}
		<-c.turn
		if err != nil {
			return err
		}
	}
	return nil
}

// step gets rid of the oldest file, and of the dead ones behind it.
func (c *Compactor) step(ctx context.Context) error {
	c.mu.Lock()
	oldest, roll := c.ledger.files[0], len(c.ledger.files) == 1 || c.restart
	if roll {
		c.outworn, c.restart = -c.ledger.bytes, false // The files so far do not count when they go.
	}
	c.mu.Unlock()
	if roll {
		if err := c.store.Roll(oldest.Live); err != nil {
			return err
		}
	}
	if err := c.store.Evacuate(ctx, oldest.ID, c.progress); err != nil {
		return err
	}
	c.mu.Lock()
	first := c.ledger.firstNeeded()
	c.mu.Unlock()
	for first > oldest.ID+1 && !c.store.CanDropBefore(first) { // A try would use up the reserve, and free nothing.
		first = (oldest.ID + 1 + first) / 2
	}
	if err := c.store.DropBefore(first); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropped(first)
	c.pause = 0
	c.changed.Broadcast()
	c.review()
	return nil
}

// progress lets writers that are held back add a part of what compaction has passed. A pass over
// all files thus ends with less garbage than it began with.
func (c *Compactor) progress(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit = min(c.credit+bytes/3, c.fileSize/2)
	c.review()
}
