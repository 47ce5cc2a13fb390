package crashtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

// A Volume is a real file system in a scratch image, mounted on a loop device for one test.
type Volume struct {
	Dir     string // where it is mounted
	image   string
	mounted bool
}

// NewVolume makes and mounts an "ext3" or "ext4" of at least 16 MiB, or an "xfs" of at least 300.
// It skips the test, saying why, where it cannot.
func NewVolume(t *testing.T, kind string, size int64) *Volume {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("mounting a scratch file system needs root on Linux")
	}
	if testing.Short() {
		t.Skip("-short mounts no file system")
	}
	for _, tool := range []string{"mkfs." + kind, "xfs_io"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("install e2fsprogs and xfsprogs: %v", err)
		}
	}
	scratch := t.TempDir()
	v := &Volume{Dir: filepath.Join(scratch, "mount"), image: filepath.Join(scratch, "image")}
	err := errors.Join(os.Mkdir(v.Dir, 0o700), os.WriteFile(v.image, nil, 0o600), os.Truncate(v.image, size), command("mkfs."+kind, "-q", v.image))
	if err != nil {
		t.Fatal(err)
	}
	if err := v.mount(); err != nil {
		t.Skipf("no loop mounts here: %v", err)
	}
	t.Cleanup(func() {
		if err := v.unmount(); err != nil {
			t.Error(err)
		}
	})
	return v
}

func command(name string, args ...string) error {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return nil
}

func (v *Volume) mount() error {
	err := command("mount", "-o", "loop", v.image, v.Dir)
	v.mounted = err == nil
	return err
}

// unmount tries for a while, since the kernel releases a dead process's files a little late.
func (v *Volume) unmount() (err error) {
	for try := 0; v.mounted && try < 100; try++ {
		if err = command("umount", v.Dir); err == nil {
			v.mounted = false
		} else {
			time.Sleep(50 * time.Millisecond)
		}
	}
	return err
}

func (v *Volume) remount() error {
	if err := v.unmount(); err != nil {
		return err
	}
	return v.mount()
}

// shutDown stops the file system without writing its cache or its journal, as a power cut does.
func (v *Volume) shutDown() error {
	if !v.mounted {
		// The order would go to the file system that holds the empty mount point.
		return errors.New("the volume is not mounted")
	}
	return command("xfs_io", "-x", "-c", "shutdown", v.Dir)
}

// Fill takes all free space, until free is called.
func (v *Volume) Fill() (free func() error, err error) {
	ballast, err := os.CreateTemp(v.Dir, "ballast")
	if err != nil {
		return nil, err
	}
	defer ballast.Close()
	// A file system gives back some space once what was pending is on the disk, so go round twice.
	for range 2 {
		if err := errors.Join(exhaust(ballast), command("sync", "-f", v.Dir)); err != nil {
			return nil, err
		}
	}
	return func() error { return errors.Join(os.Remove(ballast.Name()), command("sync", "-f", v.Dir)) }, nil
}

// exhaust grows a file, in ever smaller pieces, until the disk refuses even a block.
func exhaust(f *os.File) error {
	for piece := 1 << 30; piece >= 1<<10; {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		if command("fallocate", "-o", fmt.Sprint(info.Size()), "-l", fmt.Sprint(piece), f.Name()) != nil {
			piece /= 4
		}
	}
	return nil
}
