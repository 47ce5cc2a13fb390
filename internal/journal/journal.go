// Package journal keeps records by id, with transactions, in a log of the engine. Package txjournal
// publishes and documents it; the TTL store and the command also use what txjournal leaves out.
//
// Each operation is one record of the log. An index in memory says where the live ones lie, and
// package compact has them moved out of the oldest file. docs/format-journal.md specifies the bytes.
//
//	entry                             the bytes
//	write, tx, room                   from a call to the log
//	state, txn, shown, index, tree    what the entries add up to
//	read, walk, snapshot, follow      reading
//	open, load, ahead, backlog, join  loading and salvage
//	move, survey, copy, drop          a step of compaction
package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shale/shale/internal/compact"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

// Config is the choices of the package that opens a journal.
type Config struct {
	Storage segment.Options
	Kind    format.Kind
	// MustExist makes Open fail with fs.ErrNotExist where it would have created a store.
	MustExist bool
	// Salvage opens a damaged journal. With Storage.ReadOnly it only reports what would be lost.
	Salvage  bool
	Observer Observer // may be nil
}

// An Observer keeps a state of its own beside the journal's. Its methods run under the journal's
// lock, on any goroutine: they must not call the journal, nor wait for anyone who does.
type Observer interface {
	// Apply hears of each operation that takes effect, in log order, when readers get to see it.
	// The data is valid only in the call. During a load a record may come again, as a Put and its
	// Updates, and only the state at the end is one that the journal really had.
	Apply(Op)
	// Reset says that a load begins anew: a follower has fallen behind compaction, or a salvage has
	// found a transaction to leave out.
	Reset()
}

// A Journal is an open store. It is safe for concurrent use.
type Journal struct {
	log       *engine.Log
	cfg       Config // with the defaults filled in
	report    Report
	compactor *compact.Compactor
	nextTx    atomic.Uint64
	// visible is the record before which all is applied.
	visible atomic.Uint64
	// onReserve says that the disk is full, and the reserve in use.
	onReserve atomic.Bool

	// writeMu is the right to append, or in a follower to read on. It is taken before mu, and readers
	// do not wait for it, however long a write takes.
	writeMu sync.Mutex
	next    uint64 // the record after the last that was absorbed; changes under both locks
	tail    uint64 // its file; likewise
	first   uint64 // the first file; likewise

	mu sync.RWMutex
	state
	written, copied int64 // bytes, since Open
	lead            lead
	settling        bool        // a goroutine applies what nobody waits for
	closed          atomic.Bool // set under mu

	shown     shown
	snapshots snapshots
	survey    survey // compaction's own
	tasks     sync.WaitGroup
	closeOnce sync.Once
}

// maxMapped lets the files of 256 GiB stay mapped, since reads of a journal go anywhere.
const maxMapped = 4096

// Open opens the journal in dir, which it creates if need be, and loads its index.
func Open(dir string, cfg Config) (*Journal, error) {
	log, err := engine.Open(dir, engine.Options(cfg.Storage),
		engine.Config{Kind: cfg.Kind, MustExist: cfg.MustExist, MaxMapped: maxMapped})
	if err != nil {
		return nil, err
	}
	return OpenOn(log, cfg)
}

// OpenOn is Open for a log that is open already. The journal closes it, also after an error.
func OpenOn(log *engine.Log, cfg Config) (*Journal, error) {
	cfg.Storage = segment.Options(log.Options())
	j := &Journal{log: log, cfg: cfg}
	j.shown.root = &j.index.root
	j.compactor = compact.New((*mover)(j), &j.ledger, &j.mu, cfg.Storage)
	if err := j.open(); err != nil {
		return nil, fmt.Errorf("open %v %q: %w", log.ID.Kind, log.Dir, errors.Join(err, j.Close()))
	}
	return j, nil
}

// Log returns the log beneath, for tools that describe it. They must not write to it.
func (j *Journal) Log() *engine.Log { return j.log }

// Compact returns once all that was dead when it was called is gone from the disk.
func (j *Journal) Compact(ctx context.Context) error {
	if err := j.log.Refusal(); err != nil {
		return err
	}
	if err := j.settle(); err != nil {
		return err
	}
	defer j.log.DropRecycled()
	return j.compactor.Compact(ctx)
}

// Sync makes all that was written durable, and visible.
func (j *Journal) Sync() error {
	if err := j.log.Sync(); err != nil {
		return err
	}
	return j.settle()
}

// Close syncs the journal and frees all that it holds. A second call waits for the first.
func (j *Journal) Close() (err error) {
	j.closeOnce.Do(func() {
		j.mu.Lock()
		j.closed.Store(true)
		j.mu.Unlock()
		j.compactor.Close()
		err = j.log.Close()
		j.tasks.Wait()
	})
	return err
}

// Stats are a journal's counters. txjournal.Stats documents them.
type Stats struct {
	Records      int
	OpenTxs      int
	PreparedTxs  int
	LiveBytes    int64
	DeadBytes    int64
	Files        []compact.File
	WrittenBytes int64
	CopiedBytes  int64
	Syncs        int64
	SyncTime     time.Duration
}

// Stats returns the counters as of one moment.
func (j *Journal) Stats() Stats {
	_ = j.Refresh() // The last known state stands; a read reports the cause.
	j.mu.RLock()
	defer j.mu.RUnlock()
	log := j.log.Stats()
	s := Stats{
		Records: j.index.records, PreparedTxs: len(j.prepared), Files: j.ledger.Files(),
		WrittenBytes: j.written, CopiedBytes: j.copied, Syncs: log.Syncs, SyncTime: log.SyncTime,
	}
	s.LiveBytes, s.DeadBytes = j.ledger.Totals()
	s.OpenTxs = j.txs.len() - j.txs.prepared
	return s
}
