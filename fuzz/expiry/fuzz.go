// Package expiry fuzzes the calls of a TTL store against a model.
package expiry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// Fuzz is Check for go-fuzz, which cannot fake time: nothing falls due.
func Fuzz(data []byte) int {
	if len(data) < 3 || len(data) > 4096 {
		return -1
	}
	if err := Check(data, nil); err != nil {
		panic(err)
	}
	return 1
}

// Check makes the calls that data stands for, on a store and on the model. After each, the store, a
// follower of it, and a copy kept from its events must all hold what the model does.
// sleep passes fake time, and returns when all that is due is done.
func Check(data []byte, sleep func(time.Duration)) (err error) {
	r := &run{input: data, sleep: sleep, disk: simdisk.New(), model: model{}}
	defer func() { err = errors.Join(err, r.close(), r.disk.Close()) }()
	r.storage = segment.Options{Sync: segment.SyncMode(r.next(3)), SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
	if err := r.open(); err != nil {
		return err
	}
	for step := 0; len(r.input) > 0; step++ {
		if err := r.step(); err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		if err := r.compare(); err != nil {
			return fmt.Errorf("after step %d: %w", step, err)
		}
	}
	return nil
}

type run struct {
	input   []byte
	sleep   func(time.Duration)
	storage segment.Options
	disk    *simdisk.Disk
	model   model

	store, follower *ttl.Store
	mirrors         []*mirror
	revision        uint64 // the highest so far
	now             time.Duration
}

// tick is the unit of time. No real run lasts for one.
const tick = time.Hour

var keys = []string{"/a", "/a!", "/a/b", "/a/b/c", "/a/b/d", "/a/e", "/a0", "/f", "/f/g", "h"}

// next takes a choice below n from the input.
func (r *run) next(n int) int {
	if len(r.input) == 0 {
		return 0
	}
	b := r.input[0]
	r.input = r.input[1:]
	return int(b) % n
}

func (r *run) key() string { return keys[r.next(len(keys))] }

func (r *run) write(do ttl.Action) ttl.Write {
	w := ttl.Write{Do: do, Key: r.key()}
	size := r.next(24)
	w.Value = []byte(strings.Repeat(string(rune('a'+size)), size*size*size))
	if do == ttl.Put {
		w.TTL = time.Duration(r.next(6)) * tick
	}
	return w
}

func (r *run) open() (err error) {
	if r.store, err = ttl.Open(r.disk.Path("store"), ttl.Options{Storage: r.storage}); err != nil {
		return err
	}
	if r.follower, err = ttl.Open(r.disk.Path("store"), ttl.Options{Storage: segment.Options{ReadOnly: true}}); err != nil {
		return err
	}
	r.mirrors = []*mirror{{store: r.store}, {store: r.follower, mayLag: true}}
	return nil
}

func (r *run) close() (err error) {
	for _, s := range []*ttl.Store{r.follower, r.store} {
		if s != nil {
			err = errors.Join(err, s.Close())
		}
	}
	return err
}

func (r *run) step() error {
	switch op := r.next(20); {
	case op < 4:
		return r.apply(ttl.Txn{Then: []ttl.Write{r.write(ttl.Put)}})
	case op < 10:
		return r.apply(r.txn())
	case op < 13:
		key := r.key()
		return agree("Touch", r.store.Touch(key), r.model.touch(key, r.now))
	case op < 14:
		key := r.key()
		return agree("Delete", r.store.Delete(key), r.model.delete(key))
	case op < 17:
		r.pass(time.Duration(r.next(4)) * tick / 2)
		return nil
	case op < 18:
		return r.store.Compact(context.Background())
	case op < 19:
		if err := r.close(); err != nil {
			return err
		}
	default:
		if err := r.crash(); err != nil {
			return err
		}
	}
	r.pass(time.Duration(r.next(3)) * tick)
	err := r.open()
	r.pass(0)
	return err
}

func (r *run) pass(d time.Duration) {
	if r.sleep != nil {
		r.sleep(d)
		r.now += d
		r.model.expire(r.now)
	}
}

// crash cuts the power where all writes are durable, and otherwise kills the process.
func (r *run) crash() error {
	image := r.disk.Snapshot()
	if r.storage.Sync == segment.SyncAlways {
		image = image.Cut(rand.New(rand.NewPCG(uint64(r.next(256)), 0)))
	}
	err := errors.Join(r.close(), r.disk.Close())
	r.disk = image.Mount()
	return err
}

func (r *run) txn() (txn ttl.Txn) {
	if is := ttl.Test(r.next(16)); is >= ttl.Absent && is <= ttl.CreatedAt {
		txn.If = []ttl.Cond{{Key: r.key(), Is: is, Revision: r.model[r.key()].revision}}
	}
	for range r.next(5) {
		w := r.write(ttl.Action(r.next(4)))
		if !slices.ContainsFunc(txn.Then, func(other ttl.Write) bool { return other.Key == w.Key }) {
			txn.Then = append(txn.Then, w)
		}
	}
	return txn
}

func (r *run) apply(txn ttl.Txn) error {
	revision, err := r.store.Apply(context.Background(), txn)
	changed, want := r.model.apply(txn, revision, r.now)
	if changed && err == nil && revision <= r.revision {
		return fmt.Errorf("revision %d after %d", revision, r.revision)
	}
	r.revision = max(r.revision, revision)
	return agree("Apply", err, want)
}

func agree(call string, got, want error) error {
	if errors.Is(got, want) {
		return nil
	}
	return errors.Join(fmt.Errorf("%s disagrees with the model", call), got, want)
}

func (r *run) compare() error {
	want := r.model.String()
	for i, m := range r.mirrors {
		listed := model{}
		for record, err := range m.store.List("") {
			if err != nil {
				return err
			}
			e := entry{value: string(record.Value), revision: record.Revision, created: record.Created, ttl: record.TTL, container: record.Container}
			left, err := m.store.TimeLeft(record.Key)
			if err != nil {
				return err
			}
			if e.ttl != 0 {
				e.deadline = r.now + left.Round(time.Minute*10)
			}
			listed[record.Key] = e
		}
		if got := listed.String(); got != want {
			return fmt.Errorf("store %d holds\n%s\nand the model\n%s", i, got, want)
		}
		if err := m.compare(r.model); err != nil {
			return fmt.Errorf("the events of store %d: %w", i, err)
		}
		r.revision = max(r.revision, m.revision)
	}
	return nil
}
