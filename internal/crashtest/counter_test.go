package crashtest_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
)

// A counter is the smallest store that needs all kinds of sync: it replaces one file by a rename.
// It shows that the kit passes a store that is right, and fails it without any one of its syncs.
type counter struct {
	fs     disk.FS
	dir    string
	value  [1]byte
	failed error
}

func openCounter(dir string) (*counter, error) {
	c := &counter{fs: disk.At(dir), dir: dir}
	if err := c.makeFolders(); err != nil {
		return nil, err
	}
	if err := c.fs.ReadStart(filepath.Join(dir, "value"), c.value[:]); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return c, c.fs.SyncDir(dir)
}

func (c *counter) makeFolders() error {
	for _, dir := range []string{filepath.Dir(c.dir), c.dir} {
		if err := c.fs.MakeDir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := c.fs.SyncDir(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}

func (c *counter) set(value byte) error {
	if c.failed != nil {
		return c.failed
	}
	draft := filepath.Join(c.dir, "draft")
	if err := c.fs.Remove(draft); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := c.fs.Create(draft, 1)
	if err != nil {
		return err
	}
	err = disk.Guard(f.Bytes(), func() { f.Bytes()[0] = value })
	if err := errors.Join(err, f.Flush(0, 1), f.Close()); err != nil {
		return err
	}
	if err := errors.Join(c.fs.Rename(draft, filepath.Join(c.dir, "value")), c.fs.SyncDir(c.dir)); err != nil {
		c.failed = fmt.Errorf("%w: %w", engine.ErrFailed, err)
	}
	c.value[0] = value
	return c.failed
}

func (c *counter) Close() error { return c.failed }

func TestKitOnACounter(t *testing.T) {
	show := func(value byte) crashtest.State {
		if value == 0 {
			return nil
		}
		return crashtest.State{"value": strconv.Itoa(int(value))}
	}
	s := crashtest.Subject[*counter]{
		Steps: 5,
		Open:  openCounter,
		Read:  func(c *counter) (crashtest.State, error) { return show(c.value[0]), nil },
		Step: func(c *counter, r *crashtest.Run) error {
			next := c.value[0]%255 + 1
			return r.Do(show(next), crashtest.Durable, func() error { return c.set(next) })
		},
	}
	s.Cuts(t)
	s.Failures(t)
	s.Kills(t)
	s.PowerCuts(t)
	crashtest.Teeth(t, []crashtest.Tester{s})
}
