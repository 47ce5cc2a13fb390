package mmapqueue

import (
	"errors"
	"maps"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

// notesAhead returns a disk on which a power cut has kept four items, and the notes of what act did with nine.
func notesAhead(t *testing.T, d *simdisk.Disk, act func(*Queue) error) *simdisk.Disk {
	q := open(t, d.Path("q"), Options{Storage: unsynced})
	fill(t, q, 4, 10)
	check(t, q.Sync())
	files := d.Snapshot().Synced().Files()
	fill(t, q, 5, 10)
	check(t, act(q))
	notes := d.Snapshot().Files()
	maps.DeleteFunc(notes, func(name string, _ []byte) bool {
		return !strings.HasPrefix(name, "q/consumer") && name != "q/queue.roster"
	})
	maps.Copy(files, notes)
	return mount(t, simdisk.ImageOf(files))
}

// newItemsSurvive reports whether a power cut spares what a producer adds now.
func newItemsSurvive(t *testing.T, d *simdisk.Disk) bool {
	q := open(t, d.Path("q"), Options{Storage: durable})
	first := q.end()
	fill(t, q, 2, 10)
	q = open(t, mount(t, d.Snapshot().Synced()).Path("q"), Options{Storage: durable})
	return stats(t, q).First <= first
}

// Whoever brings a note back to the end may die at any moment. The note must not then return, and
// pass over the items that have taken the lost numbers.
func TestASecondPowerCutBringsBackNoNoteFromBehindTheEnd(t *testing.T) {
	for name, act := range map[string]func(*Queue) error{
		"taken":   func(q *Queue) error { return errOf(q.Consumer("")) },
		"deleted": func(q *Queue) error { return q.DeleteConsumer("") },
	} {
		for note, leave := range map[string]func(*Queue) error{
			"cursor": func(q *Queue) error { return q.Remove(9) },
			"bell":   func(q *Queue) error { return errors.Join(q.Remove(9), errOf(q.Consumer("a")), q.DeleteConsumer("a")) },
		} {
			t.Run(name+" "+note, func(t *testing.T) {
				simulate(t, func(t *testing.T, d *simdisk.Disk) {
					d = notesAhead(t, d, leave)
					far := open(t, d.Path("q"), consumeOnly)
					moments := everyMoment(d, func(simdisk.Call) error { return nil }, func() { check(t, act(far)) })
					for i, killed := range moments {
						if !newItemsSurvive(t, mount(t, killed)) {
							t.Errorf("durable items are lost after a kill at call %d of %d", i, len(moments)-1)
						}
					}
				})
			})
		}
	}
}

// atEachCall runs a test again and again. Each time, meanwhile runs before a later one of call's calls to the disk.
func atEachCall(t *testing.T, test func(t *testing.T, d *simdisk.Disk, during func(call, meanwhile func()) (came bool))) {
	for moment, came := int32(1), true; came; moment++ {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			came = false
			test(t, d, func(call, meanwhile func()) bool {
				var calls atomic.Int32
				d.SetHook(func(simdisk.Call) error {
					if calls.Add(1) == moment {
						meanwhile()
					}
					return nil
				})
				call()
				d.SetHook(nil)
				came = calls.Load() >= moment
				return came
			})
		})
	}
}

func TestAConsumerIsTakenOverWhereItsLastOwnerLeftIt(t *testing.T) {
	atEachCall(t, func(t *testing.T, d *simdisk.Disk, during func(call, meanwhile func()) bool) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		consumer(t, q, "slow")
		old, heir := consumer(t, open(t, d.Path("q"), consumeOnly), "a"), open(t, d.Path("q"), consumeOnly)
		var err error
		came := during(func() { _, err = heir.Consumer("a") }, func() {
			fill(t, q, 9, 10)
			check(t, old.Remove(8), old.queue.Close())
		})
		if came && !errors.Is(err, segment.ErrLocked) {
			wantItems(t, consumer(t, heir, "a"), 9, 9)
		}
	})
}

func TestANewConsumerKeepsWhatItWasShown(t *testing.T) {
	for _, name := range []string{"", "a"} {
		atEachCall(t, func(t *testing.T, d *simdisk.Disk, during func(call, meanwhile func()) bool) {
			q, far := open(t, d.Path("q"), Options{Storage: durable}), open(t, d.Path("q"), consumeOnly)
			slow := consumer(t, q, "slow")
			fill(t, q, 9, 10)
			check(t, slow.Remove(1))
			var c *Consumer
			during(func() { c = consumer(t, far, name) }, func() { check(t, slow.Remove(8), errOf(q.Stats())) })
			item, err := c.Peek()
			check(t, err)
			idle(q.period())
			wantItems(t, c, item.Seq, 9)
		})
	}
}

func TestARefusedSeekLeavesTheCursorAlsoAfterAPowerCut(t *testing.T) {
	atEachCall(t, func(t *testing.T, d *simdisk.Disk, during func(call, meanwhile func()) bool) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		slow, a := consumer(t, q, "slow"), consumer(t, open(t, d.Path("q"), consumeOnly), "a")
		fill(t, q, 9, 10)
		check(t, a.Remove(8), a.queue.Sync())
		idle(2 * q.period())
		var err error
		during(func() { err = a.Seek(2) }, func() { check(t, slow.Remove(4)) })
		idle(2 * q.period())
		for rng, i := rand.New(rand.NewPCG(1, 2)), 0; err != nil && i < 60; i++ {
			wantConsumers(t, open(t, mount(t, d.Snapshot().Cut(rng)).Path("q"), readOnly), "a@9", "slow@5")
		}
	})
}

// A goroutine that waits for a mutex stops a fake clock, and SetAside sleeps while a reader is in a file.
func TestSetAsideLeavesAFakeClockRunning(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable, MaxAge: 1e9})
		fill(t, q, 1, 10)
		viewed := start(t, func() error { return q.View(0, func(Item) bool { sleep(t.Context(), 4*q.period()); return true }) })
		check(t, errOf(q.SetAside("old")), <-viewed)
	})
}
