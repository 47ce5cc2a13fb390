package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/segment"
)

// A trial is one line of bench: writers that each write records of a size.
type trial struct {
	Job             string  `json:"job"`
	RecordBytes     int     `json:"recordBytes"`
	Writers         int     `json:"writers"`
	WritesPerSecond float64 `json:"writesPerSecond"`

	open func(dir string) (benchTarget, error)
}

// A benchTarget is what a trial writes to. Its finish syncs, and is timed too.
type benchTarget struct {
	write  func([]byte) error
	finish func() error
}

const smallRecord, largeRecord = 128, 64 << 10

func trials() []trial {
	return []trial{
		{Job: "disk: overwrite and flush", RecordBytes: smallRecord, Writers: 1, open: openFlushed},
		{Job: "shale: SyncAlways", RecordBytes: smallRecord, Writers: 1, open: openLog(segment.SyncAlways)},
		{Job: "shale: SyncAlways", RecordBytes: smallRecord, Writers: 64, open: openLog(segment.SyncAlways)},
		{Job: "shale: SyncInterval", RecordBytes: smallRecord, Writers: 1, open: openLog(segment.SyncInterval)},
		{Job: "shale: SyncNever", RecordBytes: smallRecord, Writers: 1, open: openLog(segment.SyncNever)},
		{Job: "disk: sequential write", RecordBytes: 1 << 20, Writers: 1, open: openSequential},
		{Job: "shale: SyncNever", RecordBytes: largeRecord, Writers: 1, open: openLog(segment.SyncNever)},
	}
}

func newBench() *cobra.Command {
	var each time.Duration
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "bench DIR",
		Short: "Measure what this disk can do, and what shale gets from it",
		Long: `Measure the flush time and the sequential rate of the disk that holds DIR, and a
log in each sync mode. Each job ends with a sync, which is timed too. It works
in a scratch folder in DIR, which it removes, and writes at most 1 GiB of
payload at a time, or a quarter of the free space.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if each <= 0 {
				return wrongCallf("--time must be above 0")
			}
			results, err := bench(cmd, args[0], each)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd, results)
			}
			t := newTable(cmd.OutOrStdout())
			fmt.Fprintln(t, "JOB\tSIZE\tWRITERS\tWRITES/S\tRATE\tEACH TAKES")
			for _, r := range results {
				fmt.Fprintf(t, "%s\t%s\t%d\t%s\t%s/s\t%s\n", r.Job, size(int64(r.RecordBytes)), r.Writers, humanize.Comma(int64(r.WritesPerSecond)),
					size(r.WritesPerSecond*float64(r.RecordBytes)), humanize.SIWithDigits(float64(r.Writers)/r.WritesPerSecond, 0, "s"))
			}
			return t.Flush()
		},
	}
	cmd.Flags().DurationVar(&each, "time", time.Second, "how long each job writes")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func bench(cmd *cobra.Command, dir string, each time.Duration) ([]trial, error) {
	free, err := disk.At(dir).Free(dir)
	if err != nil {
		return nil, err
	}
	opts, done := showProgress(cmd)
	defer done()
	all := trials()
	for i := range all {
		scratch, err := os.MkdirTemp(dir, "shale-bench-")
		if err != nil {
			return nil, err
		}
		if err := errors.Join(all[i].run(cmd.Context(), scratch, each, min(free/4, 1<<30)), os.RemoveAll(scratch)); err != nil {
			return nil, err
		}
		if opts.Progress != nil {
			opts.Progress(int64(i+1), int64(len(all)))
		}
	}
	return all, nil
}

func (t *trial) run(ctx context.Context, dir string, each time.Duration, maxBytes int64) error {
	target, err := t.open(dir)
	if err != nil {
		return err
	}
	record := make([]byte, t.RecordBytes)
	_, _ = rand.Read(record) // It never fails.
	writing, stop := context.WithTimeout(ctx, each)
	defer stop()
	writes, errs := make([]int64, t.Writers), make([]error, t.Writers)
	most := maxBytes / int64(t.Writers*t.RecordBytes)
	var wg sync.WaitGroup
	start := time.Now()
	for w := range t.Writers {
		wg.Go(func() {
			for n := int64(1); ; n++ {
				if err := target.write(record); err != nil || n >= most || writing.Err() != nil {
					writes[w], errs[w] = n, err
					return
				}
			}
		})
	}
	wg.Wait()
	err = target.finish()
	seconds := time.Since(start).Seconds()
	for w, n := range writes {
		t.WritesPerSecond, err = t.WritesPerSecond+float64(n)/seconds, cmp.Or(err, errs[w])
	}
	return cmp.Or(err, ctx.Err())
}

func openLog(mode segment.SyncMode) func(string) (benchTarget, error) {
	return func(dir string) (benchTarget, error) {
		l, err := segment.Open(dir, segment.Options{Sync: mode})
		return benchTarget{func(record []byte) error { _, err := l.Append(record); return err }, l.Close}, err
	}
}

func openSequential(dir string) (benchTarget, error) {
	f, err := os.Create(filepath.Join(dir, "sequential"))
	write := func(record []byte) error { _, err := f.Write(record); return err }
	return benchTarget{write, func() error { return errors.Join(f.Sync(), f.Close()) }}, err
}

// openFlushed overwrites a file of zeros, so that a flush has no metadata to write.
func openFlushed(dir string) (benchTarget, error) {
	const fileSize = 1 << 20
	f, err := disk.At(dir).Create(filepath.Join(dir, "flushed"), fileSize)
	if err != nil {
		return benchTarget{}, err
	}
	put := func(record []byte, off int) error {
		return disk.Guard(f.Bytes(), func() { copy(f.Bytes()[off:], record) })
	}
	if w := f.Writer(); w != nil {
		w.Blank(0, fileSize, smallRecord)
		put = w.Write
	}
	end := 0
	return benchTarget{func(record []byte) error {
		off := end % fileSize
		end = off + len(record)
		return cmp.Or(put(record, off), f.Flush(off, end))
	}, f.Close}, nil
}
