package segment_test

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

// contents returns the files of a folder, by name.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		if files[entry.Name()] = ""; entry.Name() != "shale.lock" { // Windows lets nobody read it.
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			must(t, err)
			files[entry.Name()] = string(data)
		}
	}
	return files
}

// refuseOpen checks that Open fails, names the cause, and changes nothing.
func refuseOpen(t *testing.T, dir string, want error, cause string) {
	t.Helper()
	before := contents(t, dir)
	_, err := segment.Open(dir, segment.Options{})
	if !errors.Is(err, want) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want %v with %q", err, want, cause)
	}
	if !maps.Equal(before, contents(t, dir)) {
		t.Error("the folder was changed")
	}
}

func TestOpenRefusesSecondWriter(t *testing.T) {
	dir := t.TempDir()
	first := open(t, dir, segment.Options{})
	refuseOpen(t, dir, segment.ErrLocked, "another writer")
	appendNumbered(t, first, 1, 8)
}

func TestOpenRefusesOtherFormats(t *testing.T) {
	for cause, id := range map[string]format.Identity{
		"holds a queue": {Version: format.Version, Kind: format.Queue},
		"of kind 99":    {Version: format.Version, Kind: 99},
		"version 2":     {Version: 2, Kind: format.Log},
		"flags 0x1":     {Version: format.Version, Kind: format.Log, Flags: 1},
	} {
		dir := t.TempDir()
		must(t, folder.CreateCell(disk.At(dir), filepath.Join(dir, "shale.manifest"), id, []byte("unknown")))
		refuseOpen(t, dir, segment.ErrFormat, cause)
	}
}

func TestOpenRefusesSenselessOptions(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "log")
	for name, all := range map[string][]segment.Options{
		"Sync":        {{Sync: -1}, {Sync: 3}},
		"SyncEvery":   {{Sync: segment.SyncInterval, SyncEvery: -1}, {Sync: segment.SyncNever, SyncEvery: time.Second}},
		"SegmentSize": {{SegmentSize: -1}, {SegmentSize: 64<<10 - 1}, {SegmentSize: 1<<30 + 1}},
	} {
		for _, opts := range all {
			if _, err := segment.Open(dir, opts); err == nil || !strings.Contains(err.Error(), "option "+name+":") {
				t.Errorf("%+v: %v", opts, err)
			}
		}
	}
	_, err := segment.Open(dir, segment.Options{ReadOnly: true})
	wantError(t, "ReadOnly without a store", err, fs.ErrNotExist)
	_, err = os.Stat(dir)
	wantError(t, "the folder", err, fs.ErrNotExist)
}

func TestOpenRefusesBadPaths(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "file")
	must(t, os.WriteFile(file, []byte("mine"), 0o600))
	for _, path := range []string{"", file, filepath.Join(file, "below")} {
		if _, err := segment.Open(path, segment.Options{}); err == nil {
			t.Errorf("%q was opened", path)
		}
	}
	if got := contents(t, dir); !maps.Equal(got, map[string]string{"file": "mine"}) {
		t.Errorf("the folder holds %q", got)
	}
}

func TestOpenRefusesFolderWithoutPermission(t *testing.T) {
	if os.Geteuid() == 0 || runtime.GOOS == "windows" {
		t.Skip("permission bits do not bind this user")
	}
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o500))
	refuseOpen(t, dir, fs.ErrPermission, "permission denied")
}

func TestOversizedWritesAreRefused(t *testing.T) {
	log := open(t, t.TempDir(), segment.Options{})
	huge := make([]byte, 1<<30+1) // never touched, so it takes no memory
	_, err := log.Append(huge)
	wantError(t, "Append", err, segment.ErrTooLarge)
	_, err = log.AppendBatch([][]byte{huge[:1<<29], huge[1<<29:]})
	wantError(t, "AppendBatch", err, segment.ErrTooLarge)
	if seq, err := log.Append(nil); seq != 1 || err != nil {
		t.Errorf("Append = %d, %v", seq, err)
	}
}

func TestNumbersOutsideTheLogAreRefused(t *testing.T) {
	log := open(t, t.TempDir(), segment.Options{})
	must(t, log.Reset(math.MaxUint64-2))
	appendNumbered(t, log, 2, 8)
	_, err := log.Append(nil)
	wantError(t, "Append past the last number", err, segment.ErrTooLarge)
	_, err = log.Get(math.MaxUint64)
	wantError(t, "Get", err, segment.ErrNotFound)

	must(t, log.Reset(10))
	appendNumbered(t, log, 2, 8)
	wantError(t, "TruncateFront", log.TruncateFront(13), segment.ErrNotFound)
	wantError(t, "TruncateBack", log.TruncateBack(9), segment.ErrNotFound)
	wantError(t, "View", log.View(9, nil), segment.ErrNotFound)
	wantError(t, "Wait", log.Wait(t.Context(), 9), segment.ErrNotFound)
	wantError(t, "WaitDurable", log.WaitDurable(t.Context(), 12), segment.ErrNotFound)
	if log.Reset(0) == nil {
		t.Error("Reset(0) was taken")
	}
	if first, next := log.Bounds(); first != 10 || next != 12 {
		t.Errorf("Bounds = %d, %d", first, next)
	}
}

func writes(log *segment.Log) map[string]error {
	_, appendErr := log.Append(nil)
	_, batchErr := log.AppendBatch(nil)
	_, asyncErr := log.AppendAsync(nil)
	return map[string]error{
		"Append": appendErr, "AppendBatch": batchErr, "AppendAsync": asyncErr, "Sync": log.Sync(),
		"TruncateFront": log.TruncateFront(1), "TruncateBack": log.TruncateBack(1), "Reset": log.Reset(1),
	}
}

func TestCallsAfterCloseAreRefused(t *testing.T) {
	log := open(t, t.TempDir(), segment.Options{})
	appendNumbered(t, log, 1, 8)
	must(t, log.Close())
	errs := writes(log)
	_, errs["Get"] = log.Get(1)
	_, errs["Stats"] = log.Stats()
	errs["View"], errs["Records"] = log.View(1, nil), nil
	errs["Wait"], errs["WaitDurable"] = log.Wait(t.Context(), 1), log.WaitDurable(t.Context(), 1)
	for _, err := range log.Records(1) {
		errs["Records"] = err
	}
	for name, err := range errs {
		wantError(t, name, err, segment.ErrClosed)
	}
}

func TestReadOnlyLogRefusesWrites(t *testing.T) {
	dir := t.TempDir()
	must(t, open(t, dir, segment.Options{}).Close())
	for name, err := range writes(open(t, dir, segment.Options{ReadOnly: true})) {
		wantError(t, name, err, segment.ErrReadOnly)
	}
}
