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

// A syncCase is a promise that rests on one sync, which random crashes are unlikely to miss.
type syncCase struct {
	op, caller string // the sync, and a function that is on the stack only for it
	// run acts on a queue with nine items, which is full, and says whether the promise holds.
	run func(t *testing.T, d *simdisk.Disk, q *Queue) bool
}

func afterPowerCut(t *testing.T, d *simdisk.Disk) Stats {
	return stats(t, open(t, mount(t, d.Snapshot().Synced()).Path("q"), readOnly))
}

func refusalSurvives(settle func(*Queue) error) func(*testing.T, *simdisk.Disk, *Queue) bool {
	return func(t *testing.T, d *simdisk.Disk, q *Queue) bool {
		wantErr(t, errOf(q.Add(nil)), ErrFull)
		check(t, settle(q))
		return afterPowerCut(t, d).Refused == 1
	}
}

func headOutlivesTheLastConsumer(t *testing.T, d *simdisk.Disk, _ *Queue) bool {
	far := open(t, d.Path("q"), consumeOnly)
	check(t, far.Remove(4), far.DeleteConsumer(""))
	return afterPowerCut(t, d).First == 5
}

// withoutFile is run after one of the queue's files was lost.
func withoutFile(name string, run func(*testing.T, *simdisk.Disk, *Queue) bool) func(*testing.T, *simdisk.Disk, *Queue) bool {
	return func(t *testing.T, d *simdisk.Disk, q *Queue) bool {
		fs := disk.At(q.Path())
		check(t, fs.Remove(d.Path("q/"+name)), fs.SyncDir(q.Path()))
		return run(t, d, q)
	}
}

// A lock without its cursor is damage, so no crash may leave one.
func cursorOutlastsItsLock(t *testing.T, d *simdisk.Disk, q *Queue, skip simdisk.Hook) bool {
	var moments []*simdisk.Image
	d.SetHook(func(c simdisk.Call) error { moments = append(moments, d.Snapshot()); return skip(c) })
	check(t, errOf(q.Consumer("a")), q.DeleteConsumer("a"))
	d.SetHook(nil)
	rng := rand.New(rand.NewPCG(1, 2))
	return !slices.ContainsFunc(slices.Repeat(moments, 20), func(moment *simdisk.Image) bool {
		files := moment.Cut(rng).Files()
		_, hasLock := files["q/consumer-a.lock"]
		_, hasCursor := files["q/consumer-a.cursor"]
		return hasLock && !hasCursor
	})
}

func TestEachSyncOfANoteIsNeeded(t *testing.T) {
	var skip simdisk.Hook
	outlasts := func(t *testing.T, d *simdisk.Disk, q *Queue) bool { return cursorOutlastsItsLock(t, d, q, skip) }
	for name, c := range map[string]syncCase{
		"the ledger at Sync":  {"Flush", ".flushNotes(", refusalSurvives((*Queue).Sync)},
		"the ledger at Close": {"Flush", "(*ledger).close(", refusalSurvives((*Queue).Close)},
		"the ledger in time":  {"Flush", ".flushNotes(", refusalSurvives(func(*Queue) error { idle(time.Second); return nil })},
		"the head":            {"Flush", ".saveHead(", headOutlivesTheLastConsumer},
		"a new bell's name": {"SyncDir", ".saveHead(", func(t *testing.T, d *simdisk.Disk, _ *Queue) (holds bool) {
			far := open(t, d.Path("q"), consumeOnly)
			check(t, far.Remove(4), far.Sync(), disk.At(far.Path()).Remove(d.Path("q/queue.roster")))
			var last *simdisk.Image // The cursor is unused by now, and the deletion's own sync is to come.
			d.SetHook(func(c simdisk.Call) error {
				if c.Op == "SyncDir" {
					last = d.Snapshot()
				}
				return skip(c)
			})
			check(t, far.DeleteConsumer(""))
			d.SetHook(nil)
			return afterPowerCut(t, mount(t, last)).First == 5
		}},
		"a new cursor's name": {"SyncDir", "(*Roster).own(", withoutFile("consumer.cursor", func(t *testing.T, d *simdisk.Disk, _ *Queue) bool {
			far := open(t, d.Path("q"), consumeOnly)
			check(t, far.Remove(4), far.Sync())
			return afterPowerCut(t, d).First == 5
		})},
		"the unnamed consumer's end": {"Flush", ".removeConsumer(", func(t *testing.T, d *simdisk.Disk, q *Queue) bool {
			check(t, errOf(q.Peek()), q.DeleteConsumer(""))
			return len(afterPowerCut(t, d).Consumers) == 0
		}},
		"a cursor before its lock": {"SyncDir", ".enrol(", outlasts},
		"a lock before its cursor": {"SyncDir", ".removeConsumer(", outlasts},
	} {
		t.Run(name, func(t *testing.T) {
			for _, verdict := range []error{nil, simdisk.ErrSkip} {
				simulate(t, func(t *testing.T, d *simdisk.Disk) {
					q := open(t, d.Path("q"), Options{Storage: durable, MaxItems: 9})
					fill(t, q, 9, 10)
					idle(time.Minute)
					skip = func(call simdisk.Call) error {
						if call.Op == c.op && strings.Contains(string(debug.Stack()), c.caller) {
							return verdict
						}
						return nil
					}
					d.SetHook(skip)
					if holds := c.run(t, d, q); holds != (verdict == nil) {
						t.Errorf("the promise holds: %v; the sync is made: %v", holds, verdict == nil)
					}
				})
			}
		})
	}
}
