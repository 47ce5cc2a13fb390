package mmapqueue

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

type writerFunc func(line string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

// failCalls fails each call of one kind on the files whose names end so.
func failCalls(d *simdisk.Disk, op, suffix string, err error) {
	d.SetHook(func(c simdisk.Call) error {
		if c.Op == op && strings.HasSuffix(c.Path, suffix) {
			return &fs.PathError{Op: op, Path: c.Path, Err: err}
		}
		return nil
	})
}

// A program that ships its own log lines through a queue gives the queue such a logger.
func TestLoggerMayCallTheQueue(t *testing.T) {
	for message, provoke := range map[string]func(*simdisk.Disk, *Queue){
		"takes no more writes": func(d *simdisk.Disk, q *Queue) {
			failCalls(d, "Flush", ".seg", simdisk.ErrIO)
			_, _ = q.Add(nil)
		},
		"cannot remove a dead file": func(d *simdisk.Disk, q *Queue) {
			failCalls(d, "Remove", ".seg", simdisk.ErrIO)
			_ = q.Remove(q.end() - 1)
		},
		"cannot give back": func(d *simdisk.Disk, _ *Queue) { failCalls(d, "List", "", simdisk.ErrIO) },
	} {
		t.Run(message, func(t *testing.T) {
			simulate(t, func(t *testing.T, d *simdisk.Disk) {
				var q *Queue
				var returned atomic.Bool
				opts := Options{Storage: durable}
				opts.Storage.Logger = slog.New(slog.NewTextHandler(writerFunc(func(line string) {
					_, _ = q.Add(make([]byte, 100<<10))
					_ = q.Close()
					returned.CompareAndSwap(false, strings.Contains(line, message))
				}), nil))
				q = open(t, d.Path("q"), opts)
				fill(t, q, 10, 30<<10)
				provoke(d, q)
				if idle(time.Minute); !returned.Load() {
					t.Fatal("the logger was not told, or its calls have not returned")
				}
			})
		})
	}
}

func TestCloseWaitsForTheLogger(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		var told atomic.Bool
		opts := Options{Storage: durable}
		opts.Storage.Logger = slog.New(slog.NewTextHandler(writerFunc(func(string) {
			time.Sleep(time.Millisecond)
			told.Store(true)
		}), nil))
		q := open(t, d.Path("q"), opts)
		failCalls(d, "Flush", ".seg", simdisk.ErrIO)
		wantErr(t, errOf(q.Add(nil)), segment.ErrFailed)
		if wantErr(t, q.Close(), segment.ErrFailed); !told.Load() {
			t.Fatal("a program that ends now would lose the message")
		}
	})
}

func TestLackOfDescriptorsPasses(t *testing.T) {
	t.Run("a new file takes the last", func(t *testing.T) {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			q := open(t, d.Path("q"), Options{Storage: durable})
			failCalls(d, "SyncDir", "", syscall.EMFILE)
			wantErr(t, errOf(q.Add(nil)), syscall.EMFILE)
			d.SetHook(nil)
			fill(t, q, 3, 10)
			wantItems(t, &q.unnamed, 1, 3)
		})
	})
	t.Run("a sync must map a file again", func(t *testing.T) {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			q := open(t, d.Path("q"), Options{Storage: unsynced})
			fill(t, q, 10, 30<<10)
			idle(time.Minute)
			failCalls(d, "Open", ".seg", syscall.EMFILE)
			time.AfterFunc(time.Second, func() { d.SetHook(nil) })
			check(t, q.Sync())
		})
	})
}

// From each call in turn that needs a descriptor, there is none: for a moment, or until the operation ends.
func TestLackOfDescriptorsFailsNoQueue(t *testing.T) {
	needs := []string{"Open", "Create", "Lock", "List", "SyncDir", "ReadStart"}
	for name, op := range map[string]func(*Queue) error{
		"take":         func(q *Queue) error { return errOf(q.Consumer("new")) },
		"take unnamed": func(q *Queue) error { return errOf(q.Consumer("")) },
		"delete":       func(q *Queue) error { return q.DeleteConsumer("old") },
		"set aside":    func(q *Queue) error { return errOf(q.SetAside("bad")) },
	} {
		for _, lasting := range []bool{false, true} {
			for moment, came := int32(1), true; came; moment++ {
				simulate(t, func(t *testing.T, d *simdisk.Disk) {
					q := open(t, d.Path("q"), Options{Storage: durable})
					consumer(t, q, "old")
					fill(t, q, 3, 30<<10)
					idle(time.Minute)
					var calls atomic.Int32
					d.SetHook(func(c simdisk.Call) error {
						if slices.Contains(needs, c.Op) {
							if n := calls.Add(1); n == moment || lasting && n > moment {
								return syscall.EMFILE
							}
						}
						return nil
					})
					err := op(q)
					d.SetHook(nil)
					if came = calls.Load() >= moment; err != nil {
						wantErr(t, err, syscall.EMFILE)
						if err = op(q); name != "delete" || !errors.Is(err, segment.ErrNotFound) {
							check(t, err)
						}
					}
					if fill(t, q, 1, 10); name == "set aside" {
						wantItems(t, &open(t, d.Path("bad_q"), readOnly).unnamed, 1, 3)
						wantItems(t, &q.unnamed, 4, 4)
					} else {
						wantItems(t, &q.unnamed, 1, 4)
					}
				})
			}
		}
	}
}

func TestAFailedLookForALockMakesNoConsumer(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		failCalls(d, "Size", "consumer.lock", simdisk.ErrIO)
		wantErr(t, errOf(Open(d.Path("q"), Options{Storage: durable})), simdisk.ErrIO)
		d.SetHook(nil)
		wantConsumers(t, open(t, d.Path("q"), Options{Storage: durable}))
	})
}

func TestGroupIsNotTakenForAnEmptyFolder(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		dir := d.Path("bad_q")
		handle := func(context.Context, ID, []Item) error { return nil }
		g, err := OpenGroup(dir, handle, GroupOptions{})
		check(t, err, g.Join("a"), g.Close())
		q := open(t, d.Path("q"), Options{})
		before := slices.Sorted(maps.Keys(d.Snapshot().Files()))

		wantErr(t, errOf(Open(dir, Options{})), segment.ErrFormat)
		wantErr(t, errOf(Open(dir, readOnly)), segment.ErrFormat)
		wantErr(t, errOf(segment.Open(dir, segment.Options{})), segment.ErrFormat)
		wantErr(t, errOf(q.SetAside("bad")), segment.ErrFormat)
		for name := range d.Snapshot().Files() {
			if !slices.Contains(before, name) {
				t.Errorf("%s was made", name)
			}
		}
		g, err = OpenGroup(dir, handle, GroupOptions{})
		check(t, err, g.Close())
	})
}

func TestProcessDoesNotReviveADeletedConsumer(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		c := consumer(t, q, "gone")
		check(t, q.DeleteConsumer("gone"))
		handle := func(context.Context, []Item) error { return errors.New("there is no item") }
		wantErr(t, c.Process(t.Context(), handle, ProcessOptions{}), segment.ErrNotFound)
		wantConsumers(t, q)
	})
}

// Items that are removed before their sync are never flushed. Until the manifest is, a power cut
// would let their numbers be used again.
func TestRemovedItemsAreNotDurableBeforeTheManifestIs(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: unsynced})
		fill(t, q, 10, 30<<10)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		var looked atomic.Bool
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Flush" && strings.HasSuffix(c.Path, ".manifest") && !looked.Swap(true) {
				if next, err := q.Durable(), q.WaitDurable(ended, 2); next != 1 || err == nil {
					t.Errorf("before any flush, Durable is %d and WaitDurable gives %v", next, err)
				}
			}
			return nil
		})
		check(t, q.Remove(9))
		if idle(time.Minute); !looked.Load() || q.Durable() < 9 {
			t.Fatalf("Durable is %d after the flush", q.Durable())
		}
	})
}
