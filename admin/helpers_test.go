package admin_test

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/internal/storetest"
)

var rounds = flag.Int("admin.rounds", 8, "how many randomly damaged stores of each kind are repaired, and live ones copied")

const manifest = "shale.manifest"

// An image is the bytes of a store's files, by name.
type image map[string][]byte

func made(t *testing.T, kind format.Kind) image {
	d := simdisk.New()
	storetest.Make(t, d.Path("s"), kind)
	defer closeDisk(t, d)
	return imageOn(d, "s")
}

func imageOn(d *simdisk.Disk, name string) image {
	f := image{}
	for path, data := range d.Snapshot().Files() {
		if dir, file := filepath.Split(path); dir == name+"/" {
			f[file] = data
		}
	}
	return f
}

func (f image) clone() image {
	c := maps.Clone(f)
	for name, data := range c {
		c[name] = append([]byte{}, data...)
	}
	return c
}

// mount puts the folder on a simulated disk, as "s".
func (f image) mount() *simdisk.Disk {
	files := map[string][]byte{}
	for name, data := range f {
		files["s/"+name] = data
	}
	return simdisk.ImageOf(files).Mount()
}

func closeDisk(t *testing.T, d *simdisk.Disk) {
	t.Helper()
	must(t, d.Close())
}

// write puts the folder on the real disk.
func (f image) write(t *testing.T) string {
	dir := t.TempDir()
	for name, data := range f {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func stateOf(t *testing.T, f image, kind format.Kind) storetest.State {
	t.Helper()
	d := f.mount()
	defer closeDisk(t, d)
	return storetest.MustRead(t, d.Path("s"), kind)
}
