package simdisk_test

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/simdisk"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// start returns a disk with one durable, open file "f" of two sectors of dots.
func start(t *testing.T) (*simdisk.Disk, disk.FS, disk.File) {
	d := simdisk.ImageOf(map[string][]byte{"f": []byte(strings.Repeat(".", 1024))}).Mount()
	fsys := disk.At(d.Path("."))
	f, err := fsys.Open(d.Path("f"), true)
	check(t, err)
	t.Cleanup(func() { check(t, f.Close(), d.Close()) })
	return d, fsys, f
}

func wantOutcomes(t *testing.T, d *simdisk.Disk, describe func(map[string][]byte) string, want ...string) {
	t.Helper()
	rng, met := rand.New(rand.NewPCG(1, 1)), map[string]bool{}
	for range 2000 {
		met[describe(d.Snapshot().Cut(rng).Files())] = true
	}
	if got := slices.Sorted(maps.Keys(met)); !slices.Equal(got, want) {
		t.Fatalf("cuts leave %q, want %q", got, want)
	}
}

func bytesAt(offsets ...int) func(map[string][]byte) string {
	return func(files map[string][]byte) (s string) {
		for _, at := range offsets {
			s += string(files["f"][at])
		}
		return s
	}
}

func names(files map[string][]byte) string { return strings.Join(slices.Sorted(maps.Keys(files)), " ") }

func TestCutKeepsAnySubsetOfUnsyncedSectors(t *testing.T) {
	d, _, f := start(t)
	f.Bytes()[0], f.Bytes()[512] = 'a', 'b'
	wantOutcomes(t, d, bytesAt(0, 512), "..", ".b", "a.", "ab")
	check(t, f.Flush(512, 513))
	wantOutcomes(t, d, bytesAt(0, 512), ".b", "ab")
}

func TestCutTearsSectorsAndKeepsValuesInBetween(t *testing.T) {
	d, _, f := start(t)
	f.Bytes()[100], f.Bytes()[400] = 'a', 'b'
	wantOutcomes(t, d, bytesAt(100, 400), "..", ".b", "a.", "ab")
	f.Bytes()[100] = 'c'
	wantOutcomes(t, d, bytesAt(100), ".", "a", "c")
}

func TestFailedFlushIsNotMadeGoodByTheNext(t *testing.T) {
	d, _, f := start(t)
	f.Bytes()[0] = 'a'
	d.SetHook(func(simdisk.Call) error { return simdisk.ErrIO })
	if err := f.Flush(0, 1); !errors.Is(err, simdisk.ErrIO) {
		t.Fatal(err)
	}
	d.SetHook(nil)
	check(t, f.Flush(0, 1))
	wantOutcomes(t, d, bytesAt(0), ".", "a")
	if got := d.Snapshot().Files()["f"][0]; got != 'a' {
		t.Fatalf("the cache holds %q", got)
	}
	check(t, f.Rewrite(0, 1), f.Flush(0, 1))
	wantOutcomes(t, d, bytesAt(0), "a")
}

func TestNamesAreLostInAnyOrderUntilTheirFolderIsSynced(t *testing.T) {
	d, fsys, _ := start(t)
	g, err := fsys.Create(d.Path("g"), 10)
	check(t, err, g.Flush(0, 10), g.Close(), fsys.Remove(d.Path("f")))
	wantOutcomes(t, d, names, "", "f", "f g", "g")
	check(t, fsys.MakeDir(d.Path("sub")), fsys.SyncDir(d.Path(".")), fsys.Rename(d.Path("g"), d.Path("sub/h")), fsys.SyncDir(d.Path("sub")))
	wantOutcomes(t, d, names, "g", "sub/h")
	check(t, fsys.SyncDir(d.Path(".")))
	wantOutcomes(t, d, names, "sub/h")
}

func TestRemovedFileTakesSpaceUntilItIsClosed(t *testing.T) {
	d, fsys, _ := start(t)
	g, err := fsys.Create(d.Path("g"), 8192)
	check(t, err, fsys.Remove(d.Path("g")))
	d.SetCapacity(d.Used())
	if _, err := fsys.Create(d.Path("g"), 8192); !errors.Is(err, disk.ErrNoSpace) {
		t.Fatal(err)
	}
	if _, err := fsys.Size(d.Path("g")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	check(t, g.Close())
	g, err = fsys.Create(d.Path("g"), 8192)
	check(t, err, g.Close())
}

func TestCloseReportsLeaksAndMisuse(t *testing.T) {
	d := simdisk.New()
	fsys := disk.At(d.Path("."))
	_, createErr := fsys.Create(d.Path("f"), 1)
	_, lockErr := fsys.Lock(d.Path("lock"))
	check(t, createErr, lockErr, fsys.Truncate(d.Path("f"), 0))
	err := d.Close()
	for _, want := range []string{"left open", "left held", "while it was open"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Close: %v, want %q", err, want)
		}
	}
}
