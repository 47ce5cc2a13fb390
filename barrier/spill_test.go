package barrier_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

var holdMiB = flag.Int("hold", 64, "how many MiB the memory tests hold")

// A flood sends barrier 1 on channel 0, numbered items behind it, an item on channel 1, and then
// the missing barrier. So all is held when Next first returns an item.
type flood struct {
	items, size int
	sent, got   int
}

func (f *flood) Channels() int { return 2 }

func (f *flood) payload(i int) []byte { return bytes.Repeat([]byte{byte(i%255 + 1)}, f.size) }

func (f *flood) Next(context.Context) (barrier.Item, error) {
	switch f.sent++; f.sent {
	case 1:
		return barrier.Item{Kind: barrier.Barrier, Checkpoint: 1}, nil
	case f.items + 2:
		return barrier.Item{Channel: 1}, nil
	case f.items + 3:
		return barrier.Item{Channel: 1, Kind: barrier.Barrier, Checkpoint: 1}, nil
	case f.items + 4:
		return barrier.Item{}, io.EOF
	}
	return barrier.Item{Seq: uint64(f.sent - 1), Checkpoint: -5, Data: f.payload(f.sent - 1)}, nil
}

func (f *flood) start(t *testing.T, opts barrier.Options) *trace { return start(t, aligner, f, opts) }

// drain checks the held items up to the first error, and returns nil once all have come.
func (f *flood) drain(t *testing.T, h barrier.Handler) error {
	t.Helper()
	for {
		it, err := h.Next(t.Context())
		switch {
		case errors.Is(err, io.EOF):
			equal(t, f.got, f.items)
			return nil
		case err != nil:
			return err
		case it.Channel == 0:
			if f.got++; it.Seq != uint64(f.got) || it.Checkpoint != -5 || !bytes.Equal(it.Data, f.payload(f.got)) {
				t.Fatalf("item %d is wrong: its Seq is %d", f.got, it.Seq)
			}
		}
	}
}

func next(t *testing.T, h barrier.Handler) barrier.Item {
	t.Helper()
	it, err := h.Next(t.Context())
	check(t, err)
	return it
}

func newDisk(t *testing.T) *simdisk.Disk {
	d := simdisk.New()
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

func TestItemsOfAllSizesSpill(t *testing.T) {
	for _, size := range []int{0, 1, 8152, 8153, 32<<10 - 40, 32 << 10, 3 << 20} {
		f := &flood{items: 4 + 200_000/(size+40), size: size}
		tr := f.start(t, barrier.Options{Dir: t.TempDir(), MemoryLimit: 100 << 10})
		check(t, f.drain(t, tr))
		equal(t, tr.Stats().SpilledBytes > 0, true)
	}
}

func TestNothingSpillsBelowTheLimit(t *testing.T) {
	f := &flood{items: 7000, size: 1000}
	tr := f.start(t, barrier.Options{})
	check(t, f.drain(t, tr))
	equal(t, tr.Stats().SpilledBytes, 0)
}

func TestSpillFolder(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, nil, 0o600))
	d := newDisk(t)
	d.SetHook(func(simdisk.Call) error { return os.ErrPermission })
	for _, dir := range []string{file, filepath.Join(file, "below"), d.Path(".")} {
		if _, err := barrier.NewAligner(script(1, ""), barrier.Options{Dir: dir}); !strings.Contains(fmt.Sprint(err), "option Dir") {
			t.Errorf("%s: got %v", dir, err)
		}
	}
	f := &flood{items: 3}
	check(t, f.drain(t, f.start(t, barrier.Options{Dir: filepath.Join(t.TempDir(), "not", "yet"), MemoryLimit: 1})))
}

func TestFullDiskPasses(t *testing.T) {
	run := func(t *testing.T, dir string, free func()) {
		f := &flood{items: 5000, size: 1000}
		tr := f.start(t, barrier.Options{Dir: dir, MemoryLimit: 256 << 10})
		for range 500 {
			wantErr(t, f.drain(t, tr), segment.ErrNoSpace)
		}
		equal(t, tr.Stats().MemoryBytes <= (256+32)<<10, true)
		free()
		check(t, f.drain(t, tr))
		equal(t, tr.Stats().Completed, 1)
	}
	for _, capacity := range []int64{0, 3 << 20} {
		d := newDisk(t)
		d.SetCapacity(capacity)
		run(t, d.Path("spill"), func() {
			equal(t, capacity-d.Used() < 64<<10, true)
			d.SetCapacity(1 << 30)
		})
	}
	t.Run("ext4", func(t *testing.T) {
		v := crashtest.NewVolume(t, "ext4", 32<<20)
		free, err := v.Fill()
		check(t, err)
		run(t, v.Dir, func() { check(t, free()) })
	})
}

func TestTimeoutFreesAnAlignerFromAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		d.SetCapacity(0)
		f := &flood{items: 500, size: 1000}
		tr := f.start(t, barrier.Options{Dir: d.Path("."), MemoryLimit: 64 << 10, Timeout: time.Second})
		wantErr(t, f.drain(t, tr), segment.ErrNoSpace)
		time.Sleep(time.Second)
		check(t, f.drain(t, tr))
		equal(t, tr.events[0], "A1/time")
	})
}

func TestEachDiskCallMayFail(t *testing.T) {
	for failing, calls := 1, 1; failing <= calls; failing++ {
		d, f := newDisk(t), &flood{items: 500, size: 1000}
		tr := f.start(t, barrier.Options{Dir: d.Path("."), MemoryLimit: 64 << 10})
		calls = 0
		d.SetHook(func(c simdisk.Call) error {
			equal(t, c.IsSync(), false)
			if calls++; calls == failing {
				return simdisk.ErrIO
			}
			return nil
		})
		if err := f.drain(t, tr); err != nil {
			wantErr(t, err, simdisk.ErrIO)
			check(t, f.drain(t, tr))
		}
		equal(t, calls >= 4, true)
	}
}

// A spy shows the spill files, which have no names to find them by.
type spy struct {
	disk.FS
	last disk.File
}

func (s *spy) CreateUnnamed(path string, size int) (_ disk.File, err error) {
	s.last, err = s.FS.CreateUnnamed(path, size)
	return s.last, err
}

func TestEachDamagedByteIsFound(t *testing.T) {
	dir := newDisk(t).Path("spill")
	files := &spy{FS: disk.At(dir)}
	defer disk.Mount(dir, files)()
	const items, recordSize = 3, 64 // These have no padding.
	for off := range items * recordSize {
		f := &flood{items: items, size: 8}
		tr := f.start(t, barrier.Options{Dir: dir, MemoryLimit: 1})
		next(t, tr)
		files.last.Bytes()[off] ^= 1 << (off % 8)
		err := f.drain(t, tr)
		wantErr(t, err, segment.ErrCorrupt)
		equal(t, f.got, off/recordSize)
		equal(t, f.drain(t, tr), err)
	}
}

// cutFiles empties the files in dir that this process has open.
func cutFiles(t *testing.T, dir string) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	if len(links) == 0 || runtime.GOOS != "linux" {
		t.Skip("only /proc reaches a file without a name")
	}
	for _, link := range links {
		if path, _ := os.Readlink(link); strings.HasPrefix(path, dir) {
			check(t, os.Truncate(link, 0))
		}
	}
}

func TestFileCutShortUnderItsMapping(t *testing.T) {
	dir := crashtest.TempDir(t)
	items := script(2, "0:B1 0:d 1:d 0:d 1:B1")
	tr := start(t, aligner, items, barrier.Options{Dir: dir, MemoryLimit: 1})
	next(t, tr)
	cutFiles(t, dir)
	wantErr(t, tr.run(t.Context()), disk.ErrFault)
	wantErr(t, tr.run(t.Context()), segment.ErrCorrupt)
}

func TestCloseLeavesNothing(t *testing.T) {
	dir, f := crashtest.TempDir(t), &flood{items: 5000, size: 1000}
	tr := f.start(t, barrier.Options{Dir: dir, MemoryLimit: 64 << 10, Timeout: time.Hour})
	next(t, tr)
	equal(t, tr.Stats().DiskBytes > 4<<20, true)
	check(t, tr.Close())
	equal(t, crashtest.Measure(dir), crashtest.Usage{})
	equal(t, tr.Empty(), true)
	wantErr(t, tr.run(t.Context()), segment.ErrClosed)
}

// A spiller is a store whose contents are whatever lies in its spill folder.
type spiller struct{ dir string }

func (spiller) Close() error { return nil }

func TestKillLeavesNothing(t *testing.T) {
	crashtest.Subject[spiller]{
		Open: func(dir string) (spiller, error) { return spiller{dir}, os.MkdirAll(dir, 0o700) },
		Read: func(s spiller) (crashtest.State, error) {
			left, err := os.ReadDir(s.dir)
			if len(left) > 0 && (runtime.GOOS == "linux" || runtime.GOOS == "windows") {
				err = fmt.Errorf("the kill left %v", left)
			}
			return crashtest.State{}, err
		},
		Step: func(s spiller, r *crashtest.Run) error {
			a, err := barrier.NewAligner(&flood{items: 1 + r.IntN(9), size: 50_000}, barrier.Options{Dir: s.dir, MemoryLimit: 1})
			if err != nil {
				return err
			}
			_, err = a.Next(context.Background())
			return errors.Join(err, a.Close())
		},
	}.Kills(t)
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// TestMemoryStaysBounded holds much for the last channel, in shapes that strain the bookkeeping.
func TestMemoryStaysBounded(t *testing.T) {
	const size, limit = 1000, 8 << 20
	for name, shape := range map[string]struct {
		channels, barrierEvery int
		staircase              bool // each channel starts one checkpoint behind the one before
	}{
		"2 channels":                  {2, 1 << 30, false},
		"1000 channels":               {1000, 1 << 30, false},
		"a barrier behind every item": {3, 2, false},
		"1000 depths":                 {1000, 20, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir, before, ahead := crashtest.TempDir(t), liveHeap(), shape.channels-1
			buffer, ids := make([]byte, size), make([]int64, ahead)
			sent, got, calls, peakHeap, peakResident := 0, 0, 0, int64(0), int64(0)
			measure := func(i int) {
				if i%(*holdMiB<<20/size/10) == 0 {
					peakHeap, peakResident = max(peakHeap, liveHeap()-before), max(peakResident, crashtest.Measure(dir).Resident)
				}
			}
			var caughtUp int64
			tr := start(t, aligner, funcGate{shape.channels, func(context.Context) (barrier.Item, error) {
				c, round := calls%ahead, calls/ahead
				switch {
				case sent*size < *holdMiB<<20:
				case caughtUp < ids[ahead-1]:
					caughtUp++
					return barrier.Item{Channel: ahead, Kind: barrier.Barrier, Checkpoint: caughtUp}, nil
				default:
					return barrier.Item{}, io.EOF
				}
				starting := shape.staircase && round == 0 && ids[c] < int64(ahead-c-1)
				if !starting {
					calls++
				}
				if starting || round%shape.barrierEvery == 0 {
					ids[c]++
					return barrier.Item{Channel: c, Kind: barrier.Barrier, Checkpoint: ids[c]}, nil
				}
				sent++
				measure(sent)
				return barrier.Item{Channel: c, Data: buffer}, nil
			}}, barrier.Options{Dir: dir})
			for {
				if _, err := tr.Next(t.Context()); err != nil {
					equal(t, err, io.EOF)
					break
				}
				tr.events, tr.checkpoints = nil, nil
				got++
				measure(got)
			}
			equal(t, got, sent)
			t.Logf("%d MiB held: %d KiB of heap, %d KiB of files resident, %+v", *holdMiB, peakHeap>>10, peakResident>>10, tr.Stats())
			if peakHeap > 3*limit || peakResident > 3*limit {
				t.Fatal("that is too much")
			}
		})
	}
}
