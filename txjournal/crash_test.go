package txjournal_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/journal/journaltest"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

type subject = crashtest.Subject[*txjournal.Journal]

func opener(mode segment.SyncMode) func(string) (*txjournal.Journal, error) {
	return func(dir string) (*txjournal.Journal, error) { return txjournal.Open(dir, small(mode)) }
}

func levelOf(mode segment.SyncMode) crashtest.Level {
	if mode == segment.SyncAlways {
		return crashtest.Durable
	}
	return crashtest.Cached
}

// effect returns the change that operations make to the run's state.
func effect(r *crashtest.Run, ops ...txjournal.Op) crashtest.State {
	change := crashtest.State{}
	for _, o := range ops {
		key := fmt.Sprint(o.ID)
		now, changed := change[key]
		if !changed {
			now = r.Get(key)
		}
		switch {
		case o.Kind == txjournal.OpPut:
			change[key] = crashtest.Digest(o.Data)
		case o.Kind == txjournal.OpDelete:
			change[key] = ""
		case now != "":
			change[key] = now + "+" + crashtest.Digest(o.Data)
		}
	}
	return change
}

func randomOp(r *crashtest.Run) txjournal.Op {
	o := txjournal.Op{Kind: txjournal.OpPut, ID: r.Uint64N(12)}
	switch r.IntN(5) {
	case 0:
		return txjournal.Op{Kind: txjournal.OpDelete, ID: o.ID}
	case 1:
		o.Kind = txjournal.OpUpdate
	}
	o.Data = r.Bytes(r.IntN(12_000))
	return o
}

func writeOne(j *txjournal.Journal, r *crashtest.Run, level crashtest.Level, o txjournal.Op) error {
	err := r.Do(effect(r, o), level, func() error { return journaltest.Do(j, o) })
	if errors.Is(err, segment.ErrNotFound) && r.Get(fmt.Sprint(o.ID)) == "" {
		return nil
	}
	return err
}

func decide(p *txjournal.Prepared, r *crashtest.Run, level crashtest.Level, commit bool) error {
	var ops []txjournal.Op
	for o, err := range p.Ops() {
		if err != nil {
			return err
		}
		ops = append(ops, o)
	}
	change, call := effect(r, ops...), p.Commit
	if !commit {
		change, call = crashtest.State{}, p.Abort
	}
	change["tx "+string(p.Data())] = ""
	return r.Do(change, level, call)
}

// mixed does all that a journal can, with other writes and compactions inside its transactions.
func mixed(mode segment.SyncMode) subject {
	level := levelOf(mode)
	aside := func(j *txjournal.Journal, r *crashtest.Run) error {
		switch waiting := j.Prepared(); r.IntN(12) {
		case 0:
			return j.Compact(context.Background())
		case 1:
			return r.Sync(j.Sync)
		case 2, 3:
			if len(waiting) > 0 {
				return decide(waiting[r.IntN(len(waiting))], r, level, r.IntN(4) > 0)
			}
		}
		return writeOne(j, r, level, randomOp(r))
	}
	return subject{Open: opener(mode), Read: readState, Steps: 24, Step: func(j *txjournal.Journal, r *crashtest.Run) error {
		tx := j.Begin()
		defer tx.Rollback()
		ops, text := make([]txjournal.Op, r.IntN(5)), ";"
		for i := range ops {
			ops[i] = randomOp(r)
			text += describeOp(ops[i])
			err := journaltest.Do(tx, ops[i])
			if err == nil && r.IntN(2) == 0 {
				err = aside(j, r)
			}
			if err != nil {
				return err
			}
		}
		switch r.IntN(8) {
		case 0:
			return aside(j, r)
		case 1, 2:
			name := strconv.Itoa(r.Int())
			return r.Do(crashtest.State{"tx " + name: text}, level, func() error { _, err := tx.Prepare([]byte(name)); return err })
		}
		return r.Do(effect(r, ops...), level, tx.Commit)
	}}
}

const accounts, opening = 16, 1000

func amount(n int64, padding []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(n)), padding...)
}

func balanceOf(r txjournal.Record) (balance int64) {
	for _, part := range append(r.Updates, r.Data) {
		balance += int64(binary.LittleEndian.Uint64(part))
	}
	return balance
}

// bank moves money between accounts, whose records are padded so that a transfer spans files.
func bank(mode segment.SyncMode) subject {
	read := func(j *txjournal.Journal) (crashtest.State, error) {
		state, total := crashtest.State{}, int64(0)
		err := j.ViewAll(func(r txjournal.Record) bool {
			state[fmt.Sprint(r.ID)] = fmt.Sprint(balanceOf(r))
			total += balanceOf(r)
			return true
		})
		if err == nil && len(state) > 0 && (len(state) != accounts || total != accounts*opening) {
			err = fmt.Errorf("%d accounts hold %d", len(state), total)
		}
		return state, err
	}
	return subject{Open: opener(mode), Read: read, Step: func(j *txjournal.Journal, r *crashtest.Run) error {
		tx, change, moves := j.Begin(), crashtest.State{}, map[uint64]int64{}
		defer tx.Rollback()
		for id := range uint64(accounts * (1 - min(j.Len(), 1))) {
			moves[id] = opening
		}
		for range 1 + r.IntN(2) {
			n := r.Int64N(100)
			moves[r.Uint64N(accounts)] -= n
			moves[r.Uint64N(accounts)] += n
		}
		for _, id := range slices.Sorted(maps.Keys(moves)) {
			before, _ := strconv.ParseInt(r.Get(fmt.Sprint(id)), 10, 64)
			change[fmt.Sprint(id)] = fmt.Sprint(before + moves[id])
			if padding := r.Bytes(r.IntN(9000)); j.Len() > 0 && r.IntN(3) == 0 {
				_ = tx.Update(id, amount(moves[id], padding)) // Commit reports it.
			} else {
				_ = tx.Put(id, amount(before+moves[id], padding))
			}
		}
		return r.Do(change, levelOf(mode), tx.Commit)
	}}
}

func TestCrashes(t *testing.T) {
	for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
		t.Run("mixed/"+mode.String(), func(t *testing.T) {
			mixed(mode).Cuts(t)
			mixed(mode).Failures(t)
		})
		t.Run("bank/"+mode.String(), bank(mode).Cuts)
	}
}

func TestRealCrashes(t *testing.T) {
	t.Run("mixed", mixed(segment.SyncNever).Kills)
	t.Run("bank", bank(segment.SyncAlways).PowerCuts)
}

func TestDamage(t *testing.T) {
	s := mixed(segment.SyncAlways)
	s.Steps = 8
	s.Damage(t, func(dir string, h crashtest.Harm, _ crashtest.State) error {
		opts := small(segment.SyncAlways)
		opts.Salvage = true
		j, err := txjournal.Open(dir, opts)
		if !strings.HasSuffix(h.File, ".seg") || !strings.HasSuffix(h.Other, ".seg") && h.Other != "" {
			if err != nil {
				return nil // A manifest is for the command to repair.
			}
		} else if err != nil {
			return fmt.Errorf("salvage: %w", err)
		}
		salvaged, err := readState(j)
		if err := errors.Join(err, j.Put(99, nil), j.Delete(99), j.Close()); err != nil {
			return err
		}
		if j, err = s.Open(dir); err != nil {
			return fmt.Errorf("after the salvage: %w", err)
		}
		reopened, err := readState(j)
		if err == nil && !maps.Equal(salvaged, reopened) {
			err = fmt.Errorf("the salvage held %v, and then %v", salvaged, reopened)
		}
		return errors.Join(err, j.Close())
	})
}

func TestFullDisk(t *testing.T) {
	for _, fileSize := range []int64{smallFile, 0} {
		s := mixed(segment.SyncAlways)
		s.Steps = 200
		s.Open = func(dir string) (*txjournal.Journal, error) {
			opts := small(segment.SyncAlways)
			opts.Storage.SegmentSize = fileSize
			return txjournal.Open(dir, opts)
		}
		grow := func(j *txjournal.Journal, r *crashtest.Run) error {
			highest, _ := j.HighestID()
			o := txjournal.Op{Kind: txjournal.OpPut, ID: highest + 1, Data: r.Bytes(r.IntN(8000))}
			if o.ID%16 != 0 {
				return writeOne(j, r, crashtest.Durable, o)
			}
			tx := j.Begin()
			_ = tx.Put(o.ID, o.Data) // Prepare reports it.
			return r.Do(crashtest.State{fmt.Sprint("tx ", o.ID): ";" + describeOp(o)}, crashtest.Durable, func() error {
				_, err := tx.Prepare(fmt.Append(nil, o.ID))
				return err
			})
		}
		// No file dies by this, so only compaction can make the room for the writes at the end.
		drain := func(j *txjournal.Journal, r *crashtest.Run) (err error) {
			for i, p := range j.Prepared() {
				err = errors.Join(err, decide(p, r, crashtest.Durable, i%2 == 0))
			}
			for id := range j.IDs() {
				if id%5 != 1 {
					err = errors.Join(err, writeOne(j, r, crashtest.Durable, txjournal.Op{Kind: txjournal.OpDelete, ID: id}))
				}
			}
			for range 20 {
				err = errors.Join(err, grow(j, r))
			}
			return errors.Join(err, j.Compact(context.Background()))
		}
		t.Run(fmt.Sprint("files of ", fileSize), func(t *testing.T) { s.FullDisk(t, grow, drain) })
	}
}

func TestCloseRaces(t *testing.T) {
	data := value(1, 9000)
	mixed(segment.SyncAlways).CloseRaces(t,
		func(j *txjournal.Journal) error { return j.Put(1, data) },
		func(j *txjournal.Journal) error { return j.Compact(context.Background()) },
		func(j *txjournal.Journal) error { j.Stats(); return j.Sync() },
		func(j *txjournal.Journal) error { return j.ViewAll(func(txjournal.Record) bool { return true }) },
		func(j *txjournal.Journal) error {
			tx := j.Begin()
			_ = tx.Put(2, data) // CommitAsync reports it.
			_, err := tx.CommitAsync()
			return err
		},
		func(j *txjournal.Journal) error {
			tx := j.Begin()
			_ = tx.Put(3, data) // Prepare reports it.
			p, err := tx.Prepare(nil)
			if err != nil {
				return err
			}
			return p.Commit()
		},
	)
}
