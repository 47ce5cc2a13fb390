package crashtest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shale/shale/internal/engine"
)

// Usage is what the process holds of the files in a folder. Only Linux shows more than Disk.
type Usage struct {
	Disk, Mapped, Resident int64 // in bytes
	Mappings, Descriptors  int
}

// Measure returns the usage of a folder on a real disk, removed files included.
func Measure(dir string) (u Usage) {
	// Files come and go under a running store, so errors are passed over.
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			if info, err := e.Info(); err == nil {
				u.Disk += info.Size()
			}
		}
		return nil
	})
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target+"/", dir+"/") {
			u.Descriptors++
		}
	}
	smaps, _ := os.ReadFile("/proc/self/smaps")
	ours := false
	for line := range strings.Lines(string(smaps)) {
		fields := strings.Fields(line)
		if !strings.HasSuffix(fields[0], ":") {
			if ours = strings.Contains(line, dir+"/"); ours {
				u.Mappings++
			}
		} else if total := map[string]*int64{"Size:": &u.Mapped, "Rss:": &u.Resident}[fields[0]]; ours && total != nil {
			kib, _ := strconv.ParseInt(fields[1], 10, 64)
			*total += kib << 10
		}
	}
	return u
}

// TempDir returns a folder on the real disk, and fails the test if it ends with a file in it open
// or mapped, or with more goroutines than it has now. The test must not be parallel.
func TempDir(t *testing.T) string {
	t.Helper()
	dir, before := t.TempDir(), runtime.NumGoroutine()
	t.Cleanup(func() {
		if u := Measure(dir); u.Mappings+u.Descriptors > 0 {
			t.Errorf("%d mappings and %d descriptors are left", u.Mappings, u.Descriptors)
		}
		// A goroutine that has said it is done takes a moment more to end.
		for deadline := time.Now().Add(5 * time.Second); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				stacks := make([]byte, 1<<16)
				t.Fatalf("goroutines are left:\n%s", stacks[:runtime.Stack(stacks, true)])
			}
		}
	})
	return dir
}

// CloseRaces closes a store, twice at once, while each of the calls runs in a loop of its own.
// A call may return nil or ErrClosed. The store must leave nothing behind, and open again.
func (s Subject[S]) CloseRaces(t *testing.T, calls ...func(S) error) {
	t.Helper()
	t.Run("close races", func(t *testing.T) {
		dir := filepath.Join(TempDir(t), storeName)
		for round := range 10 * *seeds {
			store, err := s.Open(dir)
			if err != nil {
				t.Fatal(err)
			}
			closed := make(chan struct{})
			var callers, closers sync.WaitGroup
			for i, call := range calls {
				callers.Go(func() {
					for last := false; !last; runtime.Gosched() {
						select {
						case <-closed:
							last = true
						default:
						}
						if err := call(store); err != nil && !errors.Is(err, engine.ErrClosed) {
							t.Errorf("call %d: %v", i, err)
							return
						}
					}
				})
			}
			time.Sleep(time.Duration(round%10) * 2 * time.Millisecond)
			for range 2 {
				closers.Go(func() {
					if err := store.Close(); err != nil {
						t.Errorf("close: %v", err)
					}
				})
			}
			closers.Wait()
			close(closed)
			callers.Wait()
		}
		if _, err := s.readAt(dir); err != nil {
			t.Fatal(err)
		}
	})
}
