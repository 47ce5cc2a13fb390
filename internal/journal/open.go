package journal

import (
	"context"
	"fmt"

	"github.com/shale/shale/internal/engine"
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
	var err error
	if j.report, err = j.load(); err != nil {
		return err
	}
	j.report.Recovery = j.log.Recovery()
	if j.cfg.Storage.ReadOnly {
		// What is unfinished may be in the hands of a live writer, unless damage has taken its commit.
		if len(j.report.Damage) > 0 {
			for _, t := range j.txs.byID((*txn).unprepared) {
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
	for _, t := range j.txs.byID((*txn).unprepared) {
		ids, j.report.Dropped = append(ids, t.id), append(j.report.Dropped, t.dropped(Unfinished))
		j.cfg.Storage.Logger.Warn("shale: rolled back a transaction that was left open",
			"dir", j.log.Dir, "transaction", t.id, "operations", len(t.ops))
		j.rollBack(t)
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
