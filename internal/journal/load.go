package journal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A loader replays the log. It needs writeMu and mu, or a journal that nobody else has yet.
//
// That a transaction is not whole may show only after parts of it have taken effect. A salvage then
// replays the log once more, without it.
type loader struct {
	j      *Journal
	damage []*engine.CorruptError
	broken map[uint64]*txn // the transactions that this replay has found not to be whole
	void   map[uint64]*txn // those that it leaves out, with what it has met of them
	e      entry
	counts []FileCount
}

func newLoader(j *Journal) *loader {
	return &loader{j: j, broken: map[uint64]*txn{}, void: map[uint64]*txn{}}
}

// load builds the state from the whole log. A follower starts again if compaction overtakes it.
func (j *Journal) load() (Report, error) {
	for l := newLoader(j); ; {
		j.log.Bounds() // A follower learns of the front.
		j.state = newState(j.cfg.Observer)
		j.next, j.first = j.log.Front()
		err := l.replay()
		if err == nil {
			err = cmp.Or(l.checkPrepared(), l.checkTraces())
		}
		if err == nil && len(l.broken) == 0 {
			if err = j.join(); err == nil {
				j.joiner = nil
				return l.report(), nil
			}
		}
		switch {
		case err == nil:
			maps.Copy(l.void, l.broken)
			clear(l.broken)
		case errors.Is(err, engine.ErrNotFound) && j.cfg.Storage.ReadOnly:
			l = newLoader(j)
		default:
			return Report{}, err
		}
		if j.observer != nil {
			j.observer.Reset()
		}
	}
}

func (l *loader) report() Report {
	r := Report{Damage: l.damage}
	for _, id := range slices.Sorted(maps.Keys(l.void)) {
		t := l.void[id]
		slices.SortStableFunc(t.ops, func(a, b op) int { return cmp.Compare(a.n, b.n) })
		t.ops = slices.CompactFunc(t.ops, func(a, b op) bool { return a.n == b.n })
		r.Dropped = append(r.Dropped, t.dropped(Voided))
	}
	return r
}

// replay takes in the records from Journal.next on.
func (l *loader) replay() error {
	j, scan := l.j, l.scan
	if j.loading() && j.observer == nil {
		scan = l.scanAhead
	}
	for {
		err := scan()
		j.visible.Store(j.next)
		damage, ok := errors.AsType[*engine.CorruptError](err)
		if !ok || damage.Last < j.next {
			return err
		}
		if err := l.damaged(damage); err != nil {
			return err
		}
		j.next = damage.Last + 1
	}
}

// scan is replay as far as the first damage.
func (l *loader) scan() error {
	var stop error
	err := l.j.log.Scan(l.j.next, func(r engine.Record, at engine.Pos) bool {
		stop = l.parseAndTake(r.Data, placeOf(at), format.RecordSize(len(r.Data)))
		return stop == nil
	})
	return cmp.Or(stop, err)
}

func (l *loader) damaged(damage *engine.CorruptError) error {
	if !l.j.cfg.Salvage {
		return fmt.Errorf("%w; Salvage opens the journal without what is lost", damage)
	}
	if n := len(l.damage); n == 0 || l.damage[n-1].Last < damage.Last { // Or else an earlier replay has met it.
		l.damage = append(l.damage, damage)
	}
	return nil
}

func (l *loader) parseAndTake(payload []byte, at place, size int) error {
	j := l.j
	if !l.e.parse(payload) || l.e.since >= j.next {
		return errMalformed(j.log, engine.Record{Seq: j.next, Data: payload}, at.pos())
	}
	return l.take(at, size)
}

// take takes in the next entry, which is parsed.
func (l *loader) take(at place, size int) error {
	j, e := l.j, &l.e
	if len(l.void) > 0 && e.kind != Mark && l.void[e.tx] != nil {
		l.leaveOut(l.void[e.tx], at.file(), int64(size))
	} else if err := l.check(at.file()); err != nil {
		return err
	} else {
		j.absorb(e, j.next, at, size, nil)
	}
	j.next, j.tail = j.next+1, at.file()
	if len(j.pending) > 0 {
		j.applyBefore(j.next)
	}
	return nil
}

// leaveOut keeps the entry of a void transaction only for the report.
func (l *loader) leaveOut(t *txn, file uint64, size int64) {
	j, e := l.j, &l.e
	j.ledger.Add(file, size)
	j.ledger.Release(file, size)
	j.lastTx = max(j.lastTx, e.tx)
	if e.kind.isOp() {
		t.ops = append(t.ops, op{piece: piece{id: e.id, n: e.n}, kind: e.kind})
	} else if e.kind == Prepare {
		t.prepare = &preparation{data: slices.Clone(e.data)}
	}
}

// check holds the entry, which lies in the given file, against what came before it.
func (l *loader) check(file uint64) error {
	j, e := l.j, &l.e
	switch {
	case e.tx == 0 || e.kind > Commit:
	case e.moved() && j.txs.find(e.tx) != nil: // Its Commit is lost.
		return l.condemn(e.tx, file)
	case !e.moved() && j.traces.find(e.tx) != nil: // It was committed before.
		return l.condemn(e.tx, file)
	case e.kind.isOp():
	case e.moved():
		return l.checkCounts(j.traces.find(e.tx), file)
	default:
		return l.checkCounts(j.txs.find(e.tx), file)
	}
	return nil
}

// checkCounts condemns a transaction unless each file that its Prepare or Commit lists holds exactly
// that many of its operations. A file before the first was reclaimed, and does not count against it.
func (l *loader) checkCounts(t *txn, own uint64) error {
	l.counts = l.e.counts(l.counts[:0], own)
	var found []FileCount
	if t != nil {
		found = t.counts
	}
	for _, want := range l.counts {
		for len(found) > 0 && found[0].File < want.File {
			found = found[1:]
		}
		if want.File >= l.j.first && (len(found) == 0 || found[0] != want) {
			return l.condemn(l.e.tx, want.File)
		}
	}
	// No operation may lie before the files that are listed, except one that was copied out.
	if len(l.counts) > 0 {
		own = l.counts[0].File
	}
	if t != nil && len(t.counts) > 0 && t.counts[0].File < own {
		if l.j.sort(t); slices.ContainsFunc(t.ops, func(o op) bool { return o.at.file() < own }) {
			return l.condemn(l.e.tx, t.counts[0].File)
		}
	}
	return nil
}

// condemn notes that a transaction is not whole. It blames file, unless damage that explains the loss is known.
func (l *loader) condemn(tx, file uint64) error {
	if len(l.damage) == 0 {
		if err := l.damaged(&engine.CorruptError{File: l.j.log.SegmentPath(file)}); err != nil {
			return fmt.Errorf("transaction %d lacks operations: %w", tx, err)
		}
	}
	if !l.j.loading() {
		return engine.ErrNotFound // A follower must load again.
	}
	l.broken[tx] = &txn{id: tx}
	return nil
}

// checkPrepared condemns the prepared transactions that are not whole. Operations that were moved after
// a Prepare was written are in none of its counts, so only their number tells.
func (l *loader) checkPrepared() error {
	for t := range l.j.txs.each {
		if l.j.sort(t); t.prepare == nil {
			continue
		}
		if n := t.prepare.n; uint64(len(t.ops)) != uint64(n) || n > 0 && t.op(n-1) == nil {
			if err := l.condemn(t.id, t.prepare.at.file()); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkTraces condemns the transactions whose last counts are lost, and copies perhaps with them.
// Copies that no Commit counts are otherwise what a step leaves that was cut short.
func (l *loader) checkTraces() error {
	for t := range l.j.traces.each {
		damageBehind := t.uncounted != 0 && len(l.damage) > 0 && l.damage[len(l.damage)-1].Last > t.uncounted
		if damageBehind || t.counts[0].File < l.j.first {
			if err := l.condemn(t.id, l.j.tail); err != nil {
				return err
			}
		}
	}
	return nil
}
