package promises

import (
	"errors"
	"path"
	"testing"
	"testing/synctest"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

// Three syncs guard against more than a random crash is likely to do. Each has a test of its own
// below, which also runs without that sync. The tick's has TestIntervalAndFrontAreDurableOnTime.
func TestEachSyncIsNeeded(t *testing.T) {
	subjects := []crashtest.Tester{
		emptying(10, 2, false), emptying(10, 2, true), emptying(100<<10, 1, false), // Close gives back a large tail.
		logSubject(segment.SyncAlways), queueSubject(segment.SyncAlways),
	}
	crashtest.Teeth(t, subjects, "(*Cell).Own", "(*Log).seal", "(*Log).reopen", "keepHouse",
		"Sync < engine.", "Sync < mmapqueue.", // It is taken out where the user calls it.
		"in roster.", "in mmapqueue.") // These are for consumers: package mmapqueue tests them.
}

// emptying is a short workload that adds a record and drops it, so that few crashes are beside the point.
func emptying(size, steps int, sync bool) crashtest.Tester {
	s := logSubject(segment.SyncAlways)
	s.Steps, s.Step = steps, func(l *segment.Log, r *crashtest.Run) error {
		_, next := l.Bounds()
		data := r.Bytes(size)
		err := errors.Join(
			r.Do(crashtest.State{key(next): crashtest.Digest(data)}, crashtest.Durable, func() error { _, err := l.Append(data); return err }),
			r.Do(frontAt(next+1), crashtest.Cached, func() error { return l.TruncateFront(next + 1) }))
		if err == nil && sync {
			err = r.Sync(l.Sync)
		}
		return err
	}
	return s
}

func withAndWithoutTheSync(t *testing.T, holds func(t *testing.T, verdict error) bool) {
	synctest.Test(t, func(t *testing.T) {
		if !holds(t, nil) {
			t.Error("the promise is broken")
		}
		if holds(t, simdisk.ErrSkip) {
			t.Error("the promise holds without the sync")
		}
	})
}

func flushes(c simdisk.Call, name string) bool {
	matches, _ := path.Match("log/"+name, c.Path)
	return c.Op == "Flush" && matches
}

// A process dies before it flushes one stable slot, and the next is cut while it writes the other.
func TestManifestSurvivesAKillAndThenTornSlots(t *testing.T) {
	withAndWithoutTheSync(t, func(t *testing.T, verdict error) bool {
		const name = "log/shale.manifest"
		opts := options(segment.SyncAlways)
		d := newDisk(t)
		l := open(t, d.Path("log"), opts)
		check(t, l.Reset(10))
		var image *simdisk.Image
		snapshotAtFlush := func(c simdisk.Call) error {
			if flushes(c, "shale.manifest") {
				image = d.Snapshot()
			}
			return nil
		}
		d.SetHook(snapshotAtFlush)
		check(t, l.Reset(20))

		d = mount(t, image)
		inherited := image.Files()[name]
		d.SetHook(func(c simdisk.Call) error {
			if !flushes(c, "shale.manifest") {
				return nil
			}
			d.SetHook(snapshotAtFlush)
			return verdict
		})
		open(t, d.Path("log"), opts)

		// The cut tears each slot that the second process was writing, and keeps nothing else unsynced.
		written := image.Files()[name]
		files := with(image.Synced().Files(), name, func(b []byte) []byte {
			for at := range b {
				if written[at] != inherited[at] {
					b[at&^(format.SlotSize-1)] = 0
				}
			}
			return b
		})
		first, _ := open(t, mount(t, simdisk.ImageOf(files)).Path("log"), opts).Bounds()
		return first >= 10
	})
}

func TestTruncatedRecordsStayGoneAfterACutAndAnOldManifest(t *testing.T) {
	withAndWithoutTheSync(t, func(t *testing.T, verdict error) bool {
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncAlways))
		appendNumbered(t, l, 6, 100)
		old := d.Snapshot().Files()["log/shale.manifest"]
		d.SetHook(func(c simdisk.Call) error {
			if flushes(c, "*.seg") {
				return verdict
			}
			return nil
		})
		check(t, l.TruncateBack(4))
		files := with(d.Snapshot().Synced().Files(), "log/shale.manifest", func([]byte) []byte { return old })
		_, next := open(t, mount(t, simdisk.ImageOf(files)).Path("log"), options(segment.SyncAlways)).Bounds()
		return next == 4
	})
}

// Were the store still marked clean, the next writer would fill the hole and so revive the record behind it.
func TestRecordBehindATearStaysGoneAfterACleanReopen(t *testing.T) {
	const size = 1000
	withAndWithoutTheSync(t, func(t *testing.T, verdict error) bool {
		d, opts := newDisk(t), options(segment.SyncNever)
		l := open(t, d.Path("log"), opts)
		appendNumbered(t, l, 1, size)
		check(t, l.Close())
		d.SetHook(func(c simdisk.Call) error {
			if flushes(c, "shale.manifest") {
				return verdict
			}
			return nil
		})
		appendNumbered(t, open(t, d.Path("log"), opts), 2, size)

		cached := d.Snapshot().Files()
		name, third := segmentsOf(cached)[0], format.Start+2*format.RecordSize(size)
		d = mount(t, simdisk.ImageOf(with(d.Snapshot().Synced().Files(), name, func(b []byte) []byte {
			copy(b[third:], cached[name][third:])
			return b
		})))
		appendNumbered(t, open(t, d.Path("log"), opts), 1, size)
		_, next := open(t, mount(t, d.Snapshot()).Path("log"), opts).Bounds()
		return next == 3
	})
}
