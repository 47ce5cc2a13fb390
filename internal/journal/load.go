package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A Report says what Open found, and what it dropped.
type Report struct {
	engine.Recovery
	Dropped []Dropped
	Damage  []*engine.CorruptError // only with Salvage
	Kept    []string               // the copies of the damaged files
}

// A Reason is why a transaction was dropped.
type Reason uint8

// The reasons.
const (
	// Unfinished had no Prepare, Commit or Abort.
	Unfinished Reason = iota + 1
	// Voided had a Prepare or Commit, and lacked operations that this counts.
	Voided
)

func (r Reason) String() string {
	if r == Voided {
		return "voided"
	}
	return "unfinished"
}

// A Dropped is a transaction that a load left without effect.
type Dropped struct {
	ID     uint64
	Reason Reason
	Ops    []Op   // those that were found, without their data
	Data   []byte // of its Prepare, if it had one
}

// Report returns what Open found. The caller must not change it.
func (j *Journal) Report() Report { return j.report }

func (j *Journal) open() error {
	defer j.log.AwaitLogger()
	l, err := j.load()
	if err != nil {
		return err
	}
	j.report = l.report
	j.report.Recovery = j.log.Recovery()
	if j.cfg.Storage.ReadOnly {
		// What is unfinished may be in the hands of a live writer, unless damage has taken its commit.
		for _, t := range j.undecided() {
			if len(j.report.Damage) > 0 && t.prepare == nil && !t.copy {
				j.report.Dropped = append(j.report.Dropped, t.dropped(Unfinished))
			}
		}
		return nil
	}
	j.nextTx.Store(j.lastTx)
	j.sizeReserve()
	full := j.log.OnReserve() && j.log.RestoreReserve() != nil

	unfinished := j.dropUnfinished()
	if len(j.report.Damage) > 0 {
		if err := j.salvage(); err != nil {
			return fmt.Errorf("salvage: %w", err)
		}
		unfinished = nil
	}
	j.writeMu.Lock()
	for _, id := range unfinished {
		j.abandon(id)
	}
	j.writeMu.Unlock()
	// Before a salvage, compaction might have dropped a damaged file and left the other half of a
	// transaction, which nothing would then void.
	j.mu.Lock()
	j.setFull(full)
	j.compactor.Start()
	j.mu.Unlock()
	return j.settle()
}

// dropUnfinished rolls back the transactions that the last writer left open, and returns their ids.
func (j *Journal) dropUnfinished() (ids []uint64) {
	for _, t := range j.undecided() {
		if id := t.id; t.prepare == nil {
			if !t.copy {
				j.report.Dropped = append(j.report.Dropped, t.dropped(Unfinished))
				j.cfg.Storage.Logger.Warn("shale: rolled back a transaction that was left open",
					"dir", j.log.Dir, "transaction", id, "operations", len(t.ops))
			}
			j.forget(t)
			j.applyOutcome(&change{kind: Abort, txn: t})
			ids = append(ids, id)
		}
	}
	return ids
}

func (t *txn) dropped(why Reason) Dropped {
	d := Dropped{ID: t.id, Reason: why}
	for _, o := range t.ops {
		d.Ops = append(d.Ops, Op{Kind: o.kind, ID: o.id})
	}
	if t.prepare != nil {
		d.Data = t.prepare.data
	}
	return d
}

// salvage keeps copies of the damaged files, and then rewrites the journal without them. All files
// go in one step, so that after a crash the journal is either sound or as damaged as it was.
func (j *Journal) salvage() error {
	seen := map[string]bool{}
	for _, damage := range j.report.Damage {
		j.cfg.Storage.Logger.Warn("shale: salvaging a damaged journal", "cause", damage)
		if seen[damage.File] {
			continue
		}
		seen[damage.File] = true
		if kept, err := j.log.Preserve(damage.File); err != nil {
			return err
		} else if kept != "" {
			j.report.Kept = append(j.report.Kept, kept)
		}
	}
	m := (*mover)(j)
	if err := m.Roll(0); err != nil {
		return err
	}
	fresh := j.tail
	for file := j.first; file < fresh; file++ {
		if err := m.Evacuate(context.Background(), file, func(int64) {}); err != nil {
			return err
		}
	}
	if err := m.DropBefore(fresh); err != nil {
		return err
	}
	j.ledger.DropBefore(fresh)
	return nil
}

// A loader replays the log. It needs writeMu and mu, or a journal that nobody else has yet.
type loader struct {
	j      *Journal
	report Report
	e      entry
	counts []FileCount
}

// load builds the state from the whole log. A follower starts again if compaction overtakes it.
func (j *Journal) load() (*loader, error) {
	for {
		j.log.Bounds() // A follower learns of the front.
		j.state = newState(j.cfg.Observer)
		j.next, j.first = j.log.Front()
		l := &loader{j: j}
		err := l.replay()
		if errors.Is(err, engine.ErrNotFound) && j.cfg.Storage.ReadOnly {
			if j.observer != nil {
				j.observer.Reset()
			}
			continue
		}
		if err == nil {
			err = l.checkPrepared()
		}
		j.loading = err != nil
		return l, err
	}
}

// replay takes in the records from Journal.next on.
func (l *loader) replay() error {
	j := l.j
	for {
		var stop error
		err := j.log.Scan(j.next, func(r engine.Record, at engine.Pos) bool {
			stop = l.take(r, at)
			return stop == nil
		})
		j.visible.Store(j.next)
		damage, ok := errors.AsType[*engine.CorruptError](err)
		if !ok || damage.Last < j.next {
			return errors.Join(err, stop)
		}
		if err := l.damaged(damage); err != nil {
			return err
		}
		j.next = damage.Last + 1
	}
}

func (l *loader) damaged(damage *engine.CorruptError) error {
	if !l.j.cfg.Salvage {
		return fmt.Errorf("%w; Salvage opens the journal without what is lost", damage)
	}
	l.report.Damage = append(l.report.Damage, damage)
	return nil
}

func (l *loader) take(r engine.Record, at engine.Pos) error {
	j, e := l.j, &l.e
	if !e.parse(r.Data) {
		err := errMalformed(j.log, r, at)
		if damage, ok := errors.AsType[*engine.CorruptError](err); ok {
			err = l.damaged(damage)
		}
		if err == nil {
			j.next++
		}
		return err
	}
	if e.kind == Prepare || e.kind == Commit {
		if err := l.checkCounts(j.enter(e.tx), at.File); err != nil {
			return err
		}
	}
	j.absorb(e, r.Seq, placeOf(at), format.RecordSize(len(r.Data)), nil)
	j.next, j.tail = r.Seq+1, at.File
	if len(j.pending) > 0 {
		j.applyBefore(j.next)
	}
	return nil
}

// checkCounts voids a transaction unless each file that its Prepare or Commit lists holds exactly
// that many of its operations. A file before the first was reclaimed, and does not count against it.
func (l *loader) checkCounts(t *txn, own uint64) error {
	l.counts = l.e.counts(l.counts[:0], own)
	found := t.counts
	for _, want := range l.counts {
		for len(found) > 0 && found[0].File < want.File {
			found = found[1:]
		}
		if want.File >= l.j.first && (len(found) == 0 || found[0] != want) {
			if err := l.void(t, want.File); err != nil {
				return err
			}
		}
	}
	if t.void && l.e.kind == Commit {
		l.reportVoid(t)
	}
	return nil
}

// void blames file, unless damage that explains the loss is known.
func (l *loader) void(t *txn, file uint64) error {
	if len(l.report.Damage) == 0 {
		if err := l.damaged(&engine.CorruptError{File: l.j.log.SegmentPath(file)}); err != nil {
			return fmt.Errorf("transaction %d lacks operations: %w", t.id, err)
		}
	}
	t.void = true
	return nil
}

func (l *loader) reportVoid(t *txn) {
	l.j.sort(t)
	l.report.Dropped = append(l.report.Dropped, t.dropped(Voided))
}

// checkPrepared voids the prepared transactions that are not whole. Operations that were moved after
// a Prepare was written are in none of its counts, so only their number tells.
func (l *loader) checkPrepared() error {
	j := l.j
	for _, t := range j.undecided() {
		if j.sort(t); t.prepare == nil {
			continue
		}
		if n := t.prepare.n; uint64(len(t.ops)) != uint64(n) || n > 0 && t.op(n-1) == nil {
			if err := l.void(t, t.prepare.at.file()); err != nil {
				return err
			}
		}
		if t.void {
			l.reportVoid(t)
			j.forget(t)
			j.applyOutcome(&change{kind: Abort, txn: t})
		}
	}
	return nil
}
