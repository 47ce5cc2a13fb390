package mmapqueue

import (
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/simdisk"
)

// A promise acts on a full queue of nine items, and says whether it holds. skip is the disk's hook.
type promise func(t *testing.T, d *simdisk.Disk, q *Queue, skip simdisk.Hook) bool

// A syncCase is a promise that rests on one sync, which random crashes are unlikely to miss.
type syncCase struct {
	op, caller string // the sync, and a function that is on the stack for it
	holds      promise
}

func afterPowerCut(t *testing.T, d *simdisk.Disk) Stats {
	return stats(t, open(t, mount(t, d.Snapshot().Synced()).Path("q"), readOnly))
}

func refusalSurvives(settle func(*Queue) error) promise {
	return func(t *testing.T, d *simdisk.Disk, q *Queue, _ simdisk.Hook) bool {
		wantErr(t, errOf(q.Add(nil)), ErrFull)
		check(t, settle(q))
		return afterPowerCut(t, d).Refused == 1
	}
}

// everyMoment returns the disk as it was before each call that act made to it, and afterwards.
func everyMoment(d *simdisk.Disk, skip simdisk.Hook, act func()) (moments []*simdisk.Image) {
	d.SetHook(func(c simdisk.Call) error { moments = append(moments, d.Snapshot()); return skip(c) })
	act()
	d.SetHook(nil)
	return append(moments, d.Snapshot())
}

func headOutlivesTheLastConsumer(bellIsLost bool) promise {
	return func(t *testing.T, d *simdisk.Disk, _ *Queue, skip simdisk.Hook) bool {
		far := open(t, d.Path("q"), consumeOnly)
		if check(t, far.Remove(4), far.Sync()); bellIsLost {
			check(t, disk.At(far.Path()).Remove(d.Path("q/queue.roster")))
		}
		moments := everyMoment(d, skip, func() { check(t, far.DeleteConsumer("")) })
		return !slices.ContainsFunc(moments, func(m *simdisk.Image) bool { return afterPowerCut(t, mount(t, m)).First != 5 })
	}
}

func newCursorIsDurable(t *testing.T, d *simdisk.Disk, q *Queue, _ simdisk.Hook) bool {
	fs := disk.At(q.Path())
	check(t, fs.Remove(d.Path("q/consumer.cursor")), fs.SyncDir(q.Path()))
	far := open(t, d.Path("q"), consumeOnly)
	check(t, far.Remove(4), far.Sync())
	return afterPowerCut(t, d).First == 5
}

func unnamedStaysBegun(t *testing.T, d *simdisk.Disk, q *Queue, _ simdisk.Hook) bool {
	check(t, errOf(q.Peek()))
	return len(afterPowerCut(t, d).Consumers) == 1
}

func unnamedStaysDeleted(t *testing.T, d *simdisk.Disk, q *Queue, _ simdisk.Hook) bool {
	check(t, errOf(q.Peek()), q.DeleteConsumer(""))
	return len(afterPowerCut(t, d).Consumers) == 0
}

// A lock without its cursor is damage, so no crash may leave one.
func cursorOutlastsItsLock(t *testing.T, d *simdisk.Disk, q *Queue, skip simdisk.Hook) bool {
	moments := everyMoment(d, skip, func() { check(t, errOf(q.Consumer("a")), q.DeleteConsumer("a")) })
	rng := rand.New(rand.NewPCG(1, 2))
	return !slices.ContainsFunc(slices.Repeat(moments, 20), func(moment *simdisk.Image) bool {
		files := moment.Cut(rng).Files()
		_, hasLock := files["q/consumer-a.lock"]
		_, hasCursor := files["q/consumer-a.cursor"]
		return hasLock && !hasCursor
	})
}

func TestEachSyncOfANoteIsNeeded(t *testing.T) {
	for name, c := range map[string]syncCase{
		"the ledger at Sync":         {"Flush", ".flushNotes(", refusalSurvives((*Queue).Sync)},
		"the ledger at Close":        {"Flush", "(*ledger).close(", refusalSurvives((*Queue).Close)},
		"the ledger in time":         {"Flush", ".flushNotes(", refusalSurvives(func(*Queue) error { idle(time.Second); return nil })},
		"the head":                   {"Flush", ".saveHead(", headOutlivesTheLastConsumer(false)},
		"a new bell's name":          {"SyncDir", ".saveHead(", headOutlivesTheLastConsumer(true)},
		"a new cursor's name":        {"SyncDir", "(*Roster).own(", newCursorIsDurable},
		"a consumer's beginning":     {"Flush", "(*Cursor).place(", unnamedStaysBegun},
		"the unnamed consumer's end": {"Flush", ".removeConsumer(", unnamedStaysDeleted},
		"a cursor before its lock":   {"SyncDir", ".enrol(", cursorOutlastsItsLock},
		"a lock before its cursor":   {"SyncDir", ".removeConsumer(", cursorOutlastsItsLock},
	} {
		t.Run(name, func(t *testing.T) {
			for _, verdict := range []error{nil, simdisk.ErrSkip} {
				simulate(t, func(t *testing.T, d *simdisk.Disk) {
					q := open(t, d.Path("q"), Options{Storage: durable, MaxItems: 9})
					fill(t, q, 9, 10)
					idle(time.Minute)
					skip := func(call simdisk.Call) error {
						if call.Op == c.op && strings.Contains(string(debug.Stack()), c.caller) {
							return verdict
						}
						return nil
					}
					d.SetHook(skip)
					if holds := c.holds(t, d, q, skip); holds != (verdict == nil) {
						t.Errorf("the promise holds: %v; the sync is made: %v", holds, verdict == nil)
					}
				})
			}
		})
	}
}
