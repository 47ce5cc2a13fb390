// Package journaltest holds a journal against a plain model, for its tests and its fuzz target.
package journaltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

// Play reads a script as calls to a journal: writes, transactions that overlap, decisions, compactions
// and reopens. Any bytes are a script. It returns the first difference between journal and model.
//
// In a real folder a follower is held against the model too. If dir is empty, the disk is simulated,
// and the journal's process is killed now and then.
func Play(ctx context.Context, dir string, mode segment.SyncMode, script []byte) (err error) {
	p := &player{
		script: script, dir: dir, records: map[uint64]txjournal.Record{}, prepared: map[string][]txjournal.Op{},
		opts: segment.Options{Sync: mode, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)},
	}
	if dir == "" {
		p.mount(simdisk.ImageOf(nil))
		defer func() { err = errors.Join(err, p.disk.Close()) }()
	}
	defer func() { err = errors.Join(err, p.close()) }()
	if err := p.open(); err != nil {
		return err
	}
	for len(p.script) > 0 {
		if err := p.step(ctx); err != nil {
			return fmt.Errorf("at byte %d: %w", len(script)-len(p.script), err)
		}
	}
	return errors.Join(p.check(p.j), p.restart(false))
}

type player struct {
	script      []byte
	serial      int
	dir         string
	disk        *simdisk.Disk // may be nil
	opts        segment.Options
	j, follower *txjournal.Journal

	records  map[uint64]txjournal.Record
	highest  uint64
	txs      [3]openTx
	prepared map[string][]txjournal.Op // by their data
}

type openTx struct {
	tx  *txjournal.Tx
	ops []txjournal.Op
}

func (p *player) next(n int) int {
	if len(p.script) == 0 {
		return 0
	}
	b := p.script[0]
	p.script = p.script[1:]
	return int(b) % n
}

func (p *player) step(ctx context.Context) error {
	switch choice := p.next(64); {
	case choice < 20:
		o := p.op()
		_, exists := p.records[o.ID]
		err := Do(p.j, o)
		if p.apply(o); o.Kind == txjournal.OpPut || exists {
			return err
		}
		if !errors.Is(err, segment.ErrNotFound) {
			return fmt.Errorf("%v of the missing record %d: %v", o.Kind, o.ID, err) //nolint:errorlint // It may be nil.
		}
		return nil
	case choice < 48:
		t, o := p.tx(), p.op()
		t.ops = append(t.ops, o)
		return Do(t.tx, o)
	case choice < 55:
		return p.end(ctx)
	case choice < 57:
		return p.decide()
	case choice < 59:
		return p.j.Compact(ctx)
	case choice < 61:
		return p.restart(choice == 60 && p.disk != nil)
	}
	if p.follower == nil {
		return p.check(p.j)
	}
	// Only on a journal at rest is a follower sure to get through Records.
	return errors.Join(p.check(p.j), p.checkEach(p.follower))
}

func (p *player) op() txjournal.Op {
	kinds := []txjournal.OpKind{txjournal.OpPut, txjournal.OpPut, txjournal.OpUpdate, txjournal.OpUpdate, txjournal.OpDelete}
	o := txjournal.Op{Kind: kinds[p.next(len(kinds))], ID: uint64(p.next(ids)), Data: []byte{}}
	if o.Kind != txjournal.OpDelete {
		p.serial++
		size := []int{0, 5, 300, 3000, 3000, 9000, 9000, 30000}[p.next(8)]
		o.Data = bytes.Repeat(fmt.Appendf(nil, "%07d,", p.serial), size/8+1)[:size]
	}
	return o
}

const ids = 24

// A Writer is a journal or a transaction.
type Writer interface {
	Put(id uint64, data []byte) error
	Update(id uint64, delta []byte) error
	Delete(id uint64) error
}

// Do makes the call that o stands for.
func Do(w Writer, o txjournal.Op) error {
	switch o.Kind {
	case txjournal.OpPut:
		return w.Put(o.ID, o.Data)
	case txjournal.OpUpdate:
		return w.Update(o.ID, o.Data)
	}
	return w.Delete(o.ID)
}

func (p *player) apply(ops ...txjournal.Op) {
	for _, o := range ops {
		r, exists := p.records[o.ID]
		switch {
		case o.Kind == txjournal.OpPut:
			p.records[o.ID], p.highest = txjournal.Record{ID: o.ID, Data: o.Data}, max(p.highest, o.ID)
		case o.Kind == txjournal.OpDelete:
			delete(p.records, o.ID)
		case exists:
			r.Updates = append(r.Updates, o.Data)
			p.records[o.ID] = r
		}
	}
}

func (p *player) tx() *openTx {
	t := &p.txs[p.next(len(p.txs))]
	if t.tx == nil {
		t.tx = p.j.Begin()
	}
	return t
}

func (p *player) end(ctx context.Context) error {
	slot := p.tx()
	t := *slot
	*slot = openTx{}
	switch p.next(8) {
	case 0:
		t.tx.Rollback()
		return nil
	case 1, 2:
		p.serial++
		name := strconv.Itoa(p.serial)
		p.prepared[name] = t.ops
		for _, o := range t.ops {
			if o.Kind == txjournal.OpPut {
				p.highest = max(p.highest, o.ID)
			}
		}
		_, err := t.tx.Prepare([]byte(name))
		return err
	case 3:
		p.apply(t.ops...)
		ticket, err := t.tx.CommitAsync()
		return errors.Join(err, p.j.WaitDurable(ctx, ticket))
	}
	p.apply(t.ops...)
	return t.tx.Commit()
}

func (p *player) decide() error {
	waiting := p.j.Prepared()
	if len(waiting) == 0 {
		return nil
	}
	t := waiting[p.next(len(waiting))]
	ops := p.prepared[string(t.Data())]
	delete(p.prepared, string(t.Data()))
	if p.next(4) == 0 {
		return t.Abort()
	}
	p.apply(ops...)
	return t.Commit()
}

func (p *player) mount(image *simdisk.Image) {
	p.disk = image.Mount()
	p.dir = p.disk.Path("journal")
}

func (p *player) open() (err error) {
	if p.j, err = txjournal.Open(p.dir, txjournal.Options{Storage: p.opts}); err != nil || p.disk != nil || p.follower != nil {
		return err
	}
	p.follower, err = txjournal.Open(p.dir, txjournal.Options{Storage: segment.Options{ReadOnly: true}})
	return err
}

func (p *player) close() (err error) {
	for _, j := range []*txjournal.Journal{p.j, p.follower} {
		if j != nil {
			err = errors.Join(err, j.Close())
		}
	}
	p.j, p.follower = nil, nil
	return err
}

func (p *player) restart(killed bool) error {
	p.txs = [3]openTx{}
	var err error
	if killed {
		image := p.disk.Snapshot()
		err = errors.Join(p.close(), p.disk.Close())
		p.mount(image)
	} else {
		err = p.j.Close()
	}
	if err := errors.Join(err, p.open()); err != nil {
		return err
	}
	return p.check(p.j)
}

func (p *player) check(j *txjournal.Journal) error {
	found := map[uint64]txjournal.Record{}
	for r, err := range j.Records() {
		if err != nil {
			return err
		}
		found[r.ID] = r
	}
	if err := p.checkEach(j); err != nil {
		return err
	}
	if !reflect.DeepEqual(found, p.records) {
		return errors.New("the records differ from what Get gives")
	}
	return nil
}

func (p *player) checkEach(j *txjournal.Journal) error {
	if got, want := slices.Collect(j.IDs()), slices.Sorted(maps.Keys(p.records)); !slices.Equal(got, want) || j.Len() != len(want) {
		return fmt.Errorf("the ids are %v, and Len is %d; want %v", got, j.Len(), want)
	}
	for id, want := range p.records {
		if got, err := j.Get(id); err != nil || !reflect.DeepEqual(got, want) {
			return errors.Join(err, fmt.Errorf("record %d is %.8q %.8q, want %.8q %.8q", id, got.Data, got.Updates, want.Data, want.Updates))
		}
	}
	if got, _ := j.HighestID(); got != p.highest {
		return fmt.Errorf("the highest id is %d, want %d", got, p.highest)
	}
	found := map[string][]txjournal.Op{}
	for _, t := range j.Prepared() {
		var ops []txjournal.Op
		for o, err := range t.Ops() {
			if err != nil {
				return err
			}
			ops = append(ops, o)
		}
		found[string(t.Data())] = ops
	}
	if !reflect.DeepEqual(found, p.prepared) {
		return fmt.Errorf("the prepared transactions %v differ from %v", slices.Sorted(maps.Keys(found)), slices.Sorted(maps.Keys(p.prepared)))
	}
	return nil
}
