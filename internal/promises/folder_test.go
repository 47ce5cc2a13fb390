package promises

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/segment"
)

func TestStrangersInTheFolderAreLeftAlone(t *testing.T) {
	dir := crashtest.TempDir(t)
	strangers := map[string][]byte{".DS_Store": {1}, "notes.seg": {2}, "1.seg": {3}, "000000000000000A.seg.tmp": {4}, "shale.lock": []byte("1\n")}
	check(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0))
	for round := range uint64(3) {
		for name, data := range strangers {
			check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
		l := open(t, dir, options(segment.SyncNever))
		appendNumbered(t, l, 10, 30<<10)
		check(t, l.TruncateFront(10*round+8))
		wantNumbered(t, l, 10*round+8, 10*round+11, 30<<10)
		check(t, l.Close())
		for name, want := range strangers {
			if got, err := os.ReadFile(filepath.Join(dir, name)); !bytes.Equal(got, want) {
				t.Fatalf("%s has changed: %v", name, err)
			}
		}
		files, err := filepath.Glob(filepath.Join(dir, "0*.seg"))
		check(t, err)
		strangers[filepath.Base(files[0])+".bak"], err = os.ReadFile(files[0])
		check(t, err)
	}
	check(t, os.Remove(filepath.Join(dir, "lost+found")))
}

func TestStoreIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("on Windows a store inherits the access list of its parent")
	}
	parent := filepath.Join(t.TempDir(), "parent")
	appendNumbered(t, open(t, filepath.Join(parent, "log"), options(segment.SyncAlways)), 1, 1)
	check(t, filepath.Walk(parent, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestCopyOpensWithAnyOptions(t *testing.T) {
	const batch, size = 30, 50 << 10
	dir, next := t.TempDir(), uint64(1)
	for i, segmentSize := range []int64{1 << 20, 64 << 10, 0, 100_001, 64 << 10, 1 << 30} {
		l := open(t, dir, segment.Options{Sync: modes[i%len(modes)], SegmentSize: segmentSize})
		appendNumbered(t, l, batch, size)
		next += batch
		wantNumbered(t, l, 1, next, size)
		copied := t.TempDir()
		check(t, l.Close(), os.CopyFS(copied, os.DirFS(dir)), os.RemoveAll(dir))
		dir = copied
	}
}
