package promises

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

func TestFileCutShortUnderItsMappingIsAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file be cut")
	}
	const size = 1000
	for _, pattern := range []string{"*1.seg", "*.seg", "shale.manifest"} {
		inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
			for _, length := range []int64{0, 100, 4096, 10_000} {
				dir := crashtest.TempDir(t)
				l := open(t, dir, options(mode))
				follower := open(t, dir, readOnly)
				appendNumbered(t, l, 100, size)
				for _, log := range []*segment.Log{l, follower} {
					wantNumbered(t, log, 1, 101, size)
					_, err := log.Get(1) // It maps the first file again.
					check(t, err)
				}
				files, err := filepath.Glob(filepath.Join(dir, pattern))
				check(t, err)
				for _, file := range files {
					_ = os.Truncate(file, length) // A spare may have gone.
				}

				for _, log := range []*segment.Log{l, follower} {
					lost := false
					for record, err := range log.Records(1) {
						if lost = lost || err != nil; err != nil {
							wantErr(t, "read", err, segment.ErrCorrupt)
						} else if string(record.Data) != string(numbered(record.Seq, size)) {
							t.Fatalf("record %d has wrong bytes", record.Seq)
						}
					}
					if !lost && isSegment(pattern) {
						t.Fatalf("%s cut to %d: no record is reported lost", pattern, length)
					}
				}
				// Each of these may fail. None may end the process.
				for range 100 {
					_, _ = l.Append(make([]byte, size))
				}
				_ = errors.Join(l.Sync(), l.TruncateFront(5), l.TruncateBack(50), follower.Close(), l.Close())
			}
		})
	}
}

// ext3 refuses fallocate, as NFS 3 does. A sparse file there would turn the full disk into a fault.
func TestSpaceIsClaimedWhereItCannotBeReserved(t *testing.T) {
	v := crashtest.NewVolume(t, "ext3", 16<<20)
	l := open(t, filepath.Join(v.Dir, "log"), segment.Options{Sync: segment.SyncNever})
	var err error
	for seq := uint64(1); err == nil; seq++ {
		_, err = l.Append(numbered(seq, 10<<10))
	}
	wantErr(t, "append", err, segment.ErrNoSpace)
	wantErr(t, "append", err, syscall.ENOSPC)
	check(t, l.Sync())
	_, next := l.Bounds()
	if wantNumbered(t, l, 1, next, 10<<10); next < 1000 {
		t.Fatalf("only %d records fit", next)
	}
	check(t, l.TruncateFront(next))
	appendNumbered(t, l, 500, 10<<10)
}

// A sparse copy, as rsync and tar can make one, has lost the space that its tail had reserved.
func TestASparseCopyOutlastsAFullDisk(t *testing.T) {
	const size = 1000
	v := crashtest.NewVolume(t, "ext4", 16<<20)
	dir := filepath.Join(v.Dir, "log")
	l := open(t, dir, options(segment.SyncAlways))
	appendNumbered(t, l, 1, size)
	check(t, l.Close())
	tail := filepath.Join(dir, folder.SegmentName(1))
	check(t, os.Truncate(tail, 4<<10), os.Truncate(tail, 64<<10))

	l = open(t, dir, options(segment.SyncAlways))
	free, err := v.Fill()
	check(t, err)
	for seq := uint64(2); err == nil; seq++ {
		_, err = l.Append(numbered(seq, size))
	}
	wantErr(t, "append", err, segment.ErrNoSpace)
	check(t, free())
	appendNumbered(t, l, 10, size)
	_, next := l.Bounds()
	wantNumbered(t, l, 1, next, size)
}

func TestRefusedRemovalIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncAlways))
		appendNumbered(t, l, 40, 30<<10)
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Remove" || c.Op == "Rename" {
				return os.ErrPermission
			}
			return nil
		})
		check(t, l.TruncateFront(40))
		for busy := range 20 {
			if time.Sleep(time.Second / 2); busy == 10 {
				d.SetHook(nil)
			}
			appendNumbered(t, l, 1, 1)
		}
		if used := d.Used(); used > 256<<10 {
			t.Fatalf("%d bytes are still in use", used)
		}
	})
}

func TestTruncateBackOutlastsALackOfDescriptors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncAlways))
		appendNumbered(t, l, 5, 10)
		synctest.Wait()
		until := time.Now().Add(time.Second)
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Open" && time.Now().Before(until) {
				return syscall.EMFILE
			}
			return nil
		})
		check(t, l.TruncateBack(3))
		appendNumbered(t, l, 1, 10)
		wantNumbered(t, l, 1, 4, 10)
	})
}

func TestFailedSyncWakesAllAndLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(t)
		l := open(t, d.Path("log"), options(segment.SyncAlways))
		appendNumbered(t, l, 3, 10)
		results := make(chan error)
		go func() { results <- l.Wait(t.Context(), 100) }()
		synctest.Wait()
		d.SetHook(func(c simdisk.Call) error {
			if c.Op == "Flush" {
				time.Sleep(time.Millisecond) // The other writers join meanwhile.
				d.SetHook(nil)
				return simdisk.ErrFull
			}
			return nil
		})
		for range 4 {
			go func() { _, err := l.Append(nil); results <- err }()
		}
		for range 5 {
			err := <-results
			if wantErr(t, "a waiter", err, segment.ErrFailed); errors.Is(err, segment.ErrNoSpace) {
				t.Fatalf("%v promises that nothing was written", err)
			}
		}
		wantNumbered(t, l, 1, 4, 10)
		_, appendErr := l.Append(nil)
		for _, err := range []error{appendErr, l.Sync(), l.TruncateBack(1), l.Reset(1), l.Close()} {
			wantErr(t, "a later call", err, segment.ErrFailed)
		}
	})
}
