package disk

import (
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func TestWatchHearsOfALockInItsOwnFolder(t *testing.T) {
	heard, dirs := make(chan string, 8), []string{t.TempDir(), t.TempDir()}
	var stops []func() error
	for _, dir := range dirs {
		w, err := Watch(At(dir), dir, func() { heard <- dir })
		if err != nil {
			t.Fatal(err)
		}
		stops = append(stops, w.Close)
	}
	for i, dir := range dirs {
		lock, err := At(dir).Lock(filepath.Join(dir, "lock"))
		if err != nil {
			t.Fatal(err)
		}
		if err := lock.Close(); err != nil || <-heard != dir || stops[i]() != nil {
			t.Fatal("the wrong watch has heard, or an error:", err)
		}
	}
	if _, err := Watch(osFS{}, filepath.Join(dirs[0], "absent"), nil); err == nil || notifying.notifier != nil {
		t.Fatalf("got %v, and the notifier %v outlives its watches", err, notifying.notifier)
	}
}

func TestWatchLeavesAFakeClockRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := Watch(osFS{}, t.TempDir(), func() {}); !errors.Is(err, errors.ErrUnsupported) {
			t.Fatal(err)
		}
	})
}
