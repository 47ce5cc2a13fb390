package mmapqueue

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

func TestSpaceComesBackBehindTheSlowestConsumer(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		fast, slow := consumer(t, q, "fast"), consumer(t, q, "slow")
		fill(t, q, 100, 10<<10)
		check(t, fast.Remove(100), slow.Remove(1))
		idle(5 * time.Second)
		wantItems(t, slow, 2, 100)
		wantItems(t, &q.unnamed, 2, 100) // Looking does not make it hold anything back.

		check(t, slow.Remove(95))
		if idle(5 * time.Second); d.Used() > 300<<10 {
			t.Errorf("five items take %d bytes", d.Used())
		}
		check(t, q.Close())
		wantConsumers(t, open(t, d.Path("q"), Options{}), "fast@101", "slow@96")
	})
}

func TestTheUnnamedConsumerHoldsItemsOnceItHasRead(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		wantErr(t, errOf(q.Peek()), ErrEmpty)
		fill(t, q, 3, 10)
		check(t, consumer(t, q, "a").Remove(2))
		wantConsumers(t, q, "@1", "a@3")
		check(t, q.DeleteConsumer(""))
		wantConsumers(t, q, "a@3")
		check(t, errOf(q.Peek()))
		wantConsumers(t, q, "@3", "a@3")
	})
}

func TestSeekMovesBetweenTheSlowestAndTheEnd(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		a, b := consumer(t, q, "a"), consumer(t, q, "b")
		fill(t, q, 9, 10)
		check(t, b.Remove(2), a.Seek(10))
		wantErr(t, a.Seek(2), segment.ErrNotFound)
		wantErr(t, a.Seek(11), segment.ErrNotFound)
		waiting := start(t, func() error { return errOf(a.PeekWait(t.Context())) })
		check(t, a.Seek(3), <-waiting)
		wantItems(t, a, 3, 9)
	})
}

func TestDeletingAConsumerEndsItsCallsAndKeepsTheHead(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		fill(t, q, 9, 10)
		check(t, q.Close())
		q = open(t, d.Path("q"), consumeOnly)
		a := consumer(t, q, "a")
		check(t, a.Remove(4))
		waiting := start(t, func() error { return errOf(a.Read(t.Context(), 10, Limit{})) })
		check(t, q.DeleteConsumer("a"))
		for _, err := range []error{<-waiting, errOf(a.Peek()), a.Remove(5), a.Seek(6), q.DeleteConsumer("a"), q.DeleteConsumer("")} {
			wantErr(t, err, segment.ErrNotFound)
		}
		wantItems(t, consumer(t, open(t, d.Path("q"), Options{}), "a"), 5, 9)
	})
}

func TestAnyTextNamesAConsumer(t *testing.T) {
	q := open(t, t.TempDir(), Options{})
	names := []string{"\x00", "%41", "../x", "A", "a", "a.", "a.cursor", "nul", strings.Repeat("\xff", 64)}
	var want []string
	for _, name := range names {
		want = append(want, consumer(t, q, name).Name()+"@1")
	}
	wantErr(t, errOf(q.Consumer(strings.Repeat("x", 65))), segment.ErrTooLarge)
	wantErr(t, q.DeleteConsumer(strings.Repeat("x", 500)), segment.ErrNotFound)
	wantConsumers(t, open(t, q.Path(), readOnly), want...)
}

func TestAConsumerHasOneOwner(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q, other := open(t, d.Path("q"), Options{}), open(t, d.Path("q"), consumeOnly)
		fill(t, q, 3, 10)
		check(t, errOf(other.Consumer("a")), other.Remove(1))
		for _, err := range []error{errOf(q.Consumer("a")), q.DeleteConsumer("a"), errOf(q.Peek()), q.Remove(2)} {
			wantErr(t, err, segment.ErrLocked)
		}
		wantErr(t, errOf(other.Add(nil)), segment.ErrReadOnly)
		check(t, other.Close(), q.DeleteConsumer("a"))
		wantItems(t, consumer(t, q, ""), 2, 3)
	})
}

func TestAProducerHeedsAConsumerThatAnotherProcessHasJustMade(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		fill(t, q, 100, 5<<10)
		check(t, q.Remove(10))
		late := consumer(t, open(t, d.Path("q"), consumeOnly), "late")
		check(t, q.Remove(100))
		idle(10 * time.Second)
		wantItems(t, late, 11, 100)
	})
}

func TestAProducerNoticesAReplacedRoster(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		check(t, errOf(q.Consumer("")), disk.At(q.Path()).Remove(d.Path("q/queue.roster")))
		fill(t, q, 9, 10)
		idle(time.Second)
		late := consumer(t, open(t, d.Path("q"), consumeOnly), "late")
		check(t, q.Remove(9))
		idle(time.Second)
		wantItems(t, late, 1, 9)
	})
}

func TestSpaceComesBackWhateverTheProducerDoes(t *testing.T) {
	for _, producer := range []string{"idle", "closed", "closed later"} {
		t.Run(producer, func(t *testing.T) {
			simulate(t, func(t *testing.T, d *simdisk.Disk) {
				q := open(t, d.Path("q"), Options{Storage: durable})
				fill(t, q, 100, 10<<10)
				if idle(time.Hour); producer == "closed" {
					check(t, q.Close())
				}
				check(t, open(t, d.Path("q"), consumeOnly).Remove(99))
				if producer == "closed later" {
					check(t, q.Close())
				}
				if idle(maxPause + time.Second); d.Used() > 300<<10 {
					t.Errorf("one item takes %d bytes", d.Used())
				}
				idle(time.Minute)
				var calls atomic.Int32
				d.SetHook(func(simdisk.Call) error { calls.Add(1); return nil })
				if idle(time.Hour); calls.Load() > 0 {
					t.Errorf("%d calls to the disk while idle", calls.Load())
				}
			})
		})
	}
}

func TestAProducerWaitsForAConsumerThatIsReclaiming(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: durable})
		fill(t, q, 100, 10<<10)
		check(t, q.Close(), open(t, d.Path("q"), consumeOnly).Remove(99))
		resume := make(chan struct{})
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Remove" {
				<-resume
			}
			return nil
		})
		idle(2 * time.Second)
		opened := start(t, func() (err error) { q, err = Open(d.Path("q"), Options{Storage: durable}); return err })
		close(resume)
		check(t, <-opened)
		wantItems(t, &q.unnamed, 100, 100)
		check(t, q.Close())
	})
}

func TestACursorPastTheRecoveredEndMissesNoLaterItem(t *testing.T) {
	for _, consumerFirst := range []bool{false, true} {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			q := open(t, d.Path("q"), Options{Storage: unsynced})
			ahead, _ := consumer(t, q, "ahead"), consumer(t, q, "behind")
			fill(t, q, 3, 10)
			check(t, q.Sync())
			fill(t, q, 5, 10)
			check(t, ahead.Remove(8))
			idle(time.Second)

			d = mount(t, d.Snapshot().Synced())
			d.SetHook(refuseTruncate)
			if consumerFirst {
				ahead = consumer(t, open(t, d.Path("q"), consumeOnly), "ahead")
			}
			q = open(t, d.Path("q"), Options{Storage: durable})
			fill(t, q, 9, 10)
			if !consumerFirst {
				ahead = consumer(t, q, "ahead")
			}
			wantItems(t, ahead, 4, 12)
			wantItems(t, consumer(t, q, "behind"), 1, 12)
		})
	}
}

func TestADamagedOrMissingCursorHoldsEveryItem(t *testing.T) {
	for name, cursor := range map[string]string{"a": "q/consumer-a.cursor", "": "q/consumer.cursor"} {
		for _, missing := range []bool{false, true} {
			simulate(t, func(t *testing.T, d *simdisk.Disk) {
				q := open(t, d.Path("q"), Options{})
				fill(t, q, 9, 10)
				check(t, errOf(q.Consumer(name)), consumer(t, q, "b").Remove(7), consumer(t, q, name).Remove(2), q.Close())
				files := d.Snapshot().Files()
				if files[cursor] = files["q/consumer-b.cursor"]; missing {
					delete(files, cursor)
				}
				q = open(t, mount(t, simdisk.ImageOf(files)).Path("q"), Options{Storage: durable})
				check(t, consumer(t, q, "b").Remove(9))
				idle(time.Minute)
				wantItems(t, consumer(t, q, name), 3, 9)
			})
		}
	}
}

func TestARemovalIsDurableWithinASecond(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		fill(t, q, 9, 10)
		consumer(t, q, "slow")
		other := open(t, d.Path("q"), consumeOnly)
		for seq := uint64(1); seq < 4; seq++ {
			check(t, other.Remove(seq))
			time.Sleep(time.Second)
			synctest.Wait()
			wantItems(t, &open(t, mount(t, d.Snapshot().Synced()).Path("q"), readOnly).unnamed, seq+1, 9)
		}
	})
}

// refuseTruncate answers as Windows does while a follower has the file mapped.
func refuseTruncate(c simdisk.Call) error {
	if c.Op == "Truncate" {
		return simdisk.ErrIO
	}
	return nil
}
