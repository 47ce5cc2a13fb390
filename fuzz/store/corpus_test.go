package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

var update = flag.Bool("update", false, "write the seeds of this corpus and of ../record's")

// encode keeps the newest slot of the manifest, so that one mutation changes what it says.
func encode(files map[string][]byte, flags byte) (data []byte) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		id, _ := strconv.ParseUint(name[:min(16, len(name))], 16, 4)
		if name == "shale.manifest" {
			file = slices.MaxFunc(slices.Collect(slices.Chunk(file, format.SlotSize)), func(a, b []byte) int {
				return int(format.SlotGeneration(a)) - int(format.SlotGeneration(b))
			})
		}
		if file = bytes.TrimRight(file, "\x00"); len(file) > 0 {
			data = append(le.AppendUint16(append(data, byte(id)|flags), uint16(len(file))), file...)
		}
	}
	return data
}

// The seeds are real logs, each a step further than the last.
func TestSeedsOpen(t *testing.T) {
	d := simdisk.New()
	defer d.Close()
	l, err := segment.Open(d.Path("."), segment.Options{Sync: segment.SyncNever})
	must(err)
	defer l.Close()
	add := func() error {
		_, err := l.AppendBatch([][]byte{[]byte("one"), nil, []byte("a longer record")})
		return err
	}
	for i, step := range []func() error{
		l.Sync,
		add,
		func() error { return errors.Join(l.TruncateBack(3), add()) },
		func() error { return errors.Join(l.TruncateBack(5), add(), l.Sync(), add(), l.TruncateFront(2)) },
		func() error { return errors.Join(l.Reset(70), add(), l.TruncateBack(72), add()) },
		l.Close,
	} {
		must(step())
		files := d.Snapshot().Files()
		for _, flags := range []byte{padded, padded | mended} {
			seed := encode(files, flags)
			if Fuzz(seed) != 1 {
				t.Errorf("the log of step %d is refused with flags %#x", i, flags)
			}
			if *update {
				must(os.WriteFile(fmt.Sprintf("corpus/step%d-%x", i, flags), seed, 0o600))
			}
		}
		for name, file := range files {
			if *update && i == 3 && len(file) > 0 {
				must(os.WriteFile("../record/corpus/"+name[len(name)-8:], file[:400], 0o600))
			}
		}
	}
}
