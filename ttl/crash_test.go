package ttl_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// subject is a workload of sets, touches, deletes, and containers that come and go with a child.
// Its ttls are too long to run out, since the kit knows of no change that no call makes.
func subject(mode segment.SyncMode) crashtest.Subject[*ttl.Store] {
	level := crashtest.Cached
	if mode == segment.SyncAlways {
		level = crashtest.Durable
	}
	return crashtest.Subject[*ttl.Store]{
		Steps: 30,
		Open:  func(dir string) (*ttl.Store, error) { return ttl.Open(dir, small(mode)) },
		Read:  readState,
		Step: func(s *ttl.Store, r *crashtest.Run) error {
			key := "/" + strconv.Itoa(r.IntN(6))
			child, value := key+"/child", r.Bytes(r.IntN(30_000))
			life := time.Duration(r.IntN(3)) * 1000 * time.Hour
			switch op := r.IntN(10); {
			case r.Get(key) == "":
				change := crashtest.State{key: describe(nil, 0), child: describe(value, life)}
				return r.Do(change, level, func() error {
					_, err := s.Apply(context.Background(), ttl.Txn{Then: []ttl.Write{
						{Do: ttl.PutContainer, Key: key}, {Key: child, Value: value, TTL: life},
					}})
					return err
				})
			case op < 4:
				return r.Do(crashtest.State{child: describe(value, life)}, level, func() error { return s.Set(child, value, life) })
			case op < 6:
				return s.Touch(child)
			case op < 8:
				return r.Do(crashtest.State{key: "", child: ""}, level, func() error { return s.Delete(child) })
			case op < 9:
				r.Idle(2 * time.Second)
				return nil
			}
			return r.Sync(s.Sync)
		},
	}
}

func describe(value []byte, life time.Duration) string {
	return crashtest.Digest(value) + " " + life.String()
}

func readState(s *ttl.Store) (crashtest.State, error) {
	state := crashtest.State{}
	for r, err := range s.List("") {
		if err != nil {
			return nil, err
		}
		state[r.Key] = describe(r.Value, r.TTL)
	}
	return state, nil
}

func TestCrashes(t *testing.T) {
	for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
		t.Run(mode.String(), func(t *testing.T) {
			s := subject(mode)
			s.Cuts(t)
			s.Failures(t)
			s.Kills(t)
		})
	}
}

func TestPowerCuts(t *testing.T) { subject(segment.SyncAlways).PowerCuts(t) }

// Here keys expire. A Grace would bring back any whose expiry was seen, and not durable.
func TestExpiriesSurviveCrashes(t *testing.T) {
	s := subject(segment.SyncAlways)
	s.Steps = 8
	s.Open = func(dir string) (*ttl.Store, error) {
		opts := small(segment.SyncAlways)
		opts.Grace = 1000 * time.Hour
		return ttl.Open(dir, opts)
	}
	s.Step = func(s *ttl.Store, r *crashtest.Run) error {
		key, value := strconv.Itoa(r.IntN(5)), r.Bytes(r.IntN(30_000))
		err := r.Do(crashtest.State{key: describe(value, time.Second)}, crashtest.Durable, func() error { return s.Set(key, value, time.Second) })
		if err != nil {
			return err
		}
		return r.Do(crashtest.State{key: ""}, crashtest.Durable, func() error {
			time.Sleep(time.Second)
			if _, err := s.Get(key); !errors.Is(err, segment.ErrNotFound) {
				return fmt.Errorf("at its deadline, %q gave: %w", key, err)
			}
			return nil
		})
	}
	s.Cuts(t)
}

func TestDamage(t *testing.T) {
	s := subject(segment.SyncAlways)
	s.Steps = 12
	s.Damage(t, func(dir string, _ crashtest.Harm, _ crashtest.State) error {
		opts := small(segment.SyncAlways)
		opts.Salvage = true
		store, err := ttl.Open(dir, opts)
		if errors.Is(err, segment.ErrCorrupt) {
			return nil // The damage is to more than records, and takes a repair.
		} else if err != nil {
			return err
		}
		_, err = readState(store)
		return errors.Join(err, store.Set("after", nil, 0), store.Close())
	})
}

func TestFullDisk(t *testing.T) {
	grow := func(s *ttl.Store, r *crashtest.Run) error {
		key, value := strconv.FormatUint(r.Uint64(), 36), r.Bytes(r.IntN(20_000))
		return r.Do(crashtest.State{key: describe(value, time.Hour)}, crashtest.Durable, func() error { return s.Set(key, value, time.Hour) })
	}
	drain := func(s *ttl.Store, r *crashtest.Run) error {
		for record, err := range s.List("") {
			if err == nil {
				err = r.Do(crashtest.State{record.Key: ""}, crashtest.Durable, func() error { return s.Delete(record.Key) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	subject(segment.SyncAlways).FullDisk(t, grow, drain)
}

// Small keys are the hard case: to remove one takes more room than it held.
func TestAFullDiskOfSmallKeysEmpties(t *testing.T) {
	for _, how := range []string{"expire", "delete"} {
		t.Run(how, func(t *testing.T) {
			onFakeTime(t, small(segment.SyncNever), func(f *fixture) {
				f.must(f.watch.Close())
				f.disk.SetCapacity(2 << 20)
				n := 0
				for ; f.s.Set(strconv.Itoa(n), nil, time.Hour) == nil && f.s.Touch(strconv.Itoa(n)) == nil; n++ {
				}
				f.wantErr(f.s.Set("more", []byte(strings.Repeat("v", 100_000)), 0), segment.ErrNoSpace, "")
				f.disk.SetCapacity(f.disk.Used())
				for i := n - 1; i >= 0 && how == "delete"; i-- {
					f.must(f.s.Delete(strconv.Itoa(i)))
				}
				f.at(3_700_000).equal(strconv.Itoa(f.s.Stats().Records), "0")
				f.set("more", strings.Repeat("v", 100_000), 0)
			})
		})
	}
}

func TestCloseRaces(t *testing.T) {
	ctx := context.Background()
	present := func(err error) error {
		if errors.Is(err, segment.ErrNotFound) {
			return nil
		}
		return err
	}
	subject(segment.SyncAlways).CloseRaces(t,
		func(s *ttl.Store) error { return s.Set("a", make([]byte, 5000), time.Microsecond) },
		func(s *ttl.Store) error { return s.Set("b", nil, time.Hour) },
		func(s *ttl.Store) error { return present(s.Touch("b")) },
		func(s *ttl.Store) error { return present(s.Delete("b")) },
		func(s *ttl.Store) error { _, err := s.Lookup("a"); return present(err) },
		func(s *ttl.Store) error { _, err := readState(s); return err },
		func(s *ttl.Store) error { s.Stats(); return s.Compact(ctx) },
		func(s *ttl.Store) error {
			_, events, err := s.Observe(ctx, ttl.Query{Prefix: true})
			if err != nil {
				return err
			}
			_, err = events.Next(ctx)
			return errors.Join(err, events.Close())
		},
	)
}
