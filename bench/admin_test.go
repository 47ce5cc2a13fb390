package bench

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/command"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// An adminStore is a closed store of about 64 MiB, times -scale.
type adminStore struct {
	name        string
	size        int // of each record
	segmentSize int64
	fill        func(dir string, opts segment.Options, n int, record []byte) error
}

var adminStores = []adminStore{
	{"log/size=16", 16, 0, fillAdminLog},
	{"log/size=128", 128, 0, fillAdminLog},
	{"log/size=4096", 4 << 10, 0, fillAdminLog},
	{"log/size=16777216", 16 << 20, 0, fillAdminLog},
	{"log/small-files", 128, 64 << 10, fillAdminLog},
	{"queue", 128, 0, func(dir string, opts segment.Options, n int, record []byte) error {
		q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: opts})
		return writeAndClose(q, err, n, func(int) error { _, err := q.Add(record); return err })
	}},
	{"journal", 128, 0, func(dir string, opts segment.Options, n int, record []byte) error {
		j, err := txjournal.Open(dir, txjournal.Options{Storage: opts})
		return writeAndClose(j, err, n, func(i int) error { return j.Put(bits.Reverse64(uint64(i)), record) })
	}},
	{"ttl", 128, 0, func(dir string, opts segment.Options, n int, record []byte) error {
		s, err := ttl.Open(dir, ttl.Options{Storage: opts})
		return writeAndClose(s, err, n, func(i int) error { return s.Set(strconv.Itoa(i), record, time.Hour) })
	}},
}

func fillAdminLog(dir string, opts segment.Options, n int, record []byte) error {
	l, err := segment.Open(dir, opts)
	return writeAndClose(l, err, n, func(int) error { _, err := l.Append(record); return err })
}

func writeAndClose(store io.Closer, err error, n int, write func(i int) error) error {
	if err != nil {
		return err
	}
	for i := 0; i < n && err == nil; i++ {
		err = write(i)
	}
	return errors.Join(err, store.Close())
}

// An adminJob is a command line, in which DIR is the store and TO an absent folder.
type adminJob struct {
	name, line    string
	cold, damaged bool
}

var adminJobs = []adminJob{
	{name: "read"}, // What cat does.
	{name: "read-cold", cold: true},
	{name: "verify", line: "verify DIR"},
	{name: "verify-cold", line: "verify DIR", cold: true},
	{name: "info", line: "info DIR"},
	{name: "backup", line: "backup DIR TO"},
	{name: "dump", line: "dump DIR"},
	{name: "dump-json", line: "dump DIR --json"},
	{name: "load", line: "load TO"},
	{name: "repair", line: "repair DIR --to TO", damaged: true}, // Last, since the damage stays.
}

// BenchmarkAdmin runs each command on each kind of store. The payloads are binary, which is the
// slowest case for a dump.
func BenchmarkAdmin(b *testing.B) {
	for _, s := range adminStores {
		b.Run(s.name, func(b *testing.B) {
			dir, n := b.TempDir(), *scale<<26/s.size
			check(b, s.fill(dir, segment.Options{Sync: segment.SyncNever, SegmentSize: s.segmentSize}, n, payloads(1, s.size)[0]))
			for _, job := range adminJobs {
				b.Run(job.name, func(b *testing.B) {
					b.SetBytes(int64(n * s.size))
					job.run(b, dir)
				})
			}
		})
	}
}

func (job adminJob) run(b *testing.B, dir string) {
	to := filepath.Join(b.TempDir(), "to")
	run := func(line string, stdin []byte, stdout io.Writer) {
		args := strings.Fields(line)
		for i, arg := range args {
			args[i] = cmp.Or(map[string]string{"DIR": dir, "TO": to}[arg], arg)
		}
		var stderr strings.Builder
		if command.Run(b.Context(), args, bytes.NewReader(stdin), stdout, &stderr) != 0 {
			b.Fatal(&stderr)
		}
	}
	var dump bytes.Buffer
	if job.name == "load" {
		run("dump DIR --json", nil, &dump)
	}
	if job.damaged {
		eachSegment(b, dir, spoilEachMiB)
	}
	for b.Loop() {
		b.StopTimer()
		if check(b, os.RemoveAll(to)); job.cold {
			chill(b, dir)
		}
		b.StartTimer()
		if job.line == "" {
			eachSegment(b, dir, readThrough)
		} else {
			run(job.line, dump.Bytes(), io.Discard)
		}
	}
}

func eachSegment(b *testing.B, dir string, use func(*os.File) error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.seg"))
	check(b, err)
	for _, path := range paths {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		check(b, err)
		check(b, errors.Join(use(f), f.Close()))
	}
}

var readBuffer = make([]byte, 128<<10)

func readThrough(f *os.File) error {
	for {
		if _, err := f.Read(readBuffer); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// spoilEachMiB overwrites a sector in each MiB, or in each 16th file where they are smaller.
func spoilEachMiB(f *os.File) error {
	info, err := f.Stat()
	if err != nil || info.Size() < 1<<20 && !strings.HasSuffix(f.Name(), "0.seg") {
		return err
	}
	for off := int64(4 << 10); off < info.Size() && err == nil; off += 1 << 20 {
		_, err = f.WriteAt(make([]byte, 512), off)
	}
	return err
}
