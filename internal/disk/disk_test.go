package disk_test

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/simdisk"
)

// onBothDisks holds the system and the simulated disk to the same contract.
func onBothDisks(t *testing.T, test func(t *testing.T, fsys disk.FS, path func(string) string)) {
	run := func(t *testing.T, dir string) {
		test(t, disk.At(dir), func(name string) string { return filepath.Join(dir, name) })
	}
	t.Run("system", func(t *testing.T) { run(t, t.TempDir()) })
	t.Run("simulated", func(t *testing.T) {
		d := simdisk.New()
		run(t, d.Path("."))
		check(t, d.Close())
	})
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestFileIsSharedAndFlushedInAnyRange(t *testing.T) {
	onBothDisks(t, func(t *testing.T, fsys disk.FS, path func(string) string) {
		w, err := fsys.Create(path("f"), 200_000)
		check(t, err)
		r, err := fsys.Open(path("f"), false)
		check(t, err)
		w.Bytes()[70_001] = 7
		if writer := w.Writer(); writer != nil {
			check(t, writer.Write([]byte{1, 2, 3}, 70_002))
			writer.Blank(70_004, 200_000, 10_000)
			if got := r.Bytes()[70_001:70_005]; string(got) != "\x07\x01\x02\x00" {
				t.Errorf("after a Write and a Blank the reader sees %v", got)
			}
		}
		for _, use := range []disk.Use{disk.Burst, disk.Flushes, disk.Writes, disk.Idle} {
			w.Prepare(70_001, 100_000, use)
		}
		for _, f := range []disk.File{w, r} {
			check(t, f.Flush(70_001, 70_002), f.Flush(0, 0), f.Flush(0, 200_000))
		}
		if b := r.Bytes(); len(b) != 200_000 || b[70_001] != 7 || b[199_999] != 0 {
			t.Errorf("the reader sees %d bytes, with %d and %d", len(b), b[70_001], b[199_999])
		}
		_, err = fsys.Create(path("f"), 1)
		wantErr(t, err, fs.ErrExist)
		check(t, w.Close(), r.Close(), fsys.SyncDir(path(".")))
	})
}

func TestRemoveFreesTheNameOfAnOpenFile(t *testing.T) {
	onBothDisks(t, func(t *testing.T, fsys disk.FS, path func(string) string) {
		check(t, fsys.MakeDir(path("d")))
		old, err := fsys.Create(path("d/f"), 4096)
		check(t, err)
		old.Bytes()[0] = 7
		check(t, fsys.Remove(path("d/f")))
		fresh, err := fsys.Create(path("d/f"), 4096)
		check(t, err)
		if old.Bytes()[0] != 7 || fresh.Bytes()[0] != 0 {
			t.Errorf("the old file starts with %d and the new with %d", old.Bytes()[0], fresh.Bytes()[0])
		}
		check(t, old.Close(), fresh.Close(), fsys.Remove(path("d/f")), fsys.Remove(path("d")))
		wantErr(t, fsys.Remove(path("d")), fs.ErrNotExist)
	})
}

func TestRenameReplacesAndTruncateShortens(t *testing.T) {
	onBothDisks(t, func(t *testing.T, fsys disk.FS, path func(string) string) {
		for _, name := range []string{"a", "b"} {
			f, err := fsys.Create(path(name), 4096)
			check(t, err)
			copy(f.Bytes(), name)
			check(t, f.Close())
		}
		start := make([]byte, 2)
		check(t, fsys.Rename(path("a"), path("b")), fsys.Truncate(path("b"), 1), fsys.ReadStart(path("b"), start[:1]))
		wantErr(t, fsys.ReadStart(path("b"), start), io.ErrUnexpectedEOF)
		names, listErr := fsys.List(path("."))
		free, freeErr := fsys.Free(path("."))
		check(t, listErr, freeErr)
		if start[0] != 'a' || !slices.Equal(names, []string{"b"}) || free <= 0 {
			t.Errorf("b starts with %q, the names are %q, and %d bytes are free", start[0], names, free)
		}
	})
}

func TestLockStopsASecondHolderInTheSameProcess(t *testing.T) {
	onBothDisks(t, func(t *testing.T, fsys disk.FS, path func(string) string) {
		for range 2 {
			held, err := fsys.Lock(path("lock"))
			check(t, err)
			_, err = fsys.Lock(path("lock"))
			wantErr(t, err, disk.ErrLocked)
			check(t, held.Close())
		}
	})
}

func TestUnnamedFileLeavesNothing(t *testing.T) {
	onBothDisks(t, func(t *testing.T, fsys disk.FS, path func(string) string) {
		f, err := fsys.CreateUnnamed(path("scratch"), 8192)
		check(t, err)
		f.Bytes()[8191] = 1
		check(t, f.Close())
		if names, err := fsys.List(path(".")); err != nil || len(names) > 0 {
			t.Fatalf("the folder holds %q: %v", names, err)
		}
		_, err = fsys.CreateUnnamed(path("absent/scratch"), 8192)
		wantErr(t, err, fs.ErrNotExist)
	})
}
