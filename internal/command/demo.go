package command

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shale/shale/mmapqueue"
)

const (
	demoWriters  = 64
	demoItemSize = 128
	// demoMaxItems keeps the demo's files small on a fast disk.
	demoMaxItems = 1_000_000
)

// A tally counts each writer's items.
type tally [demoWriters]int64

func (t *tally) total() (n int64) {
	for _, count := range t {
		n += count
	}
	return n
}

// demoItem fills item with what the given writer adds in its nth call.
func demoItem(item *[demoItemSize]byte, writer byte, n int64) []byte {
	for i := 0; i < len(item); i += 8 {
		binary.LittleEndian.PutUint64(item[i:], uint64(n+1)*uint64(i+1)<<8|uint64(writer))
	}
	return item[:]
}

func newDemo() *cobra.Command {
	var duration time.Duration
	var childDir string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Kill a busy writer, and check that nothing acknowledged is lost",
		Long: `Start a child process that adds to a queue from many goroutines, kill it, reopen
the queue and check every item. The queue lies in a temporary folder.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if childDir != "" {
				return addUntilKilled(cmd, childDir)
			}
			if duration <= 0 {
				return wrongCallf("--time %v: it must be positive", duration)
			}
			dir, err := os.MkdirTemp("", "shale-demo-")
			if err != nil {
				return err
			}
			return errors.Join(demo(cmd, dir, duration), os.RemoveAll(dir))
		},
	}
	cmd.Flags().DurationVar(&duration, "time", time.Second, "kill the writer after this long, or after a million items")
	cmd.Flags().StringVar(&childDir, "child", "", "be the writer")
	cmd.Flag("child").Hidden = true
	return cmd
}

func demo(cmd *cobra.Command, dir string, duration time.Duration) error {
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "%d goroutines in a child process add %d-byte items to a queue in %s.\n", demoWriters, demoItemSize, dir)
	fmt.Fprintf(out, "Each add returns once its item is on the device.\n\n")
	acknowledged, took, err := runAndKill(cmd.Context(), dir, duration)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "acknowledged  %s\n", describeRate(acknowledged.total(), took))
	fmt.Fprintln(out, "killed        the child, in the middle of its work")

	start := time.Now()
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: storage(cmd)})
	if err != nil {
		return err
	}
	defer q.Close()
	fmt.Fprintf(out, "reopened      in %v\n", time.Since(start).Round(100*time.Microsecond))

	start = time.Now()
	found, err := drainAndCheck(cmd.Context(), q, acknowledged)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "read back     %s\n\n", describeRate(found.total(), time.Since(start)))
	fmt.Fprintln(out, "Every acknowledged item came back, intact and in its writer's order.")
	return q.Close()
}

func describeRate(items int64, took time.Duration) string {
	rate := float64(items) / max(took.Seconds(), 1e-9)
	return fmt.Sprintf("%s items in %v: %s a second, %s/s", humanize.Comma(items), took.Round(time.Millisecond),
		humanize.Comma(int64(rate)), humanize.Bytes(uint64(rate*demoItemSize)))
}

// runAndKill returns the last tally that the child reported, and how long it had worked by then.
func runAndKill(ctx context.Context, dir string, duration time.Duration) (last tally, took time.Duration, err error) {
	self, err := os.Executable()
	if err != nil {
		return last, 0, err
	}
	child := exec.Command(self, "demo", "--child", dir)
	var complaint bytes.Buffer
	child.Stderr = &complaint
	reports, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return last, 0, err
	}
	var start time.Time
	killed := false
	for binary.Read(reports, binary.LittleEndian, &last) == nil {
		if start.IsZero() {
			start = time.Now()
		}
		took = time.Since(start)
		if total := last.total(); !killed && (took >= duration && total > 0 || total >= demoMaxItems || ctx.Err() != nil) {
			killed = child.Process.Kill() == nil
		}
	}
	if err := child.Wait(); !killed && ctx.Err() == nil {
		return last, 0, fmt.Errorf("the writer ended by itself (%w): %q", err, &complaint)
	}
	return last, took, ctx.Err()
}

// addUntilKilled is the child. It reports its tally each millisecond, and so ends with its parent.
func addUntilKilled(cmd *cobra.Command, dir string) error {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: storage(cmd)})
	if err != nil {
		return err
	}
	defer q.Close()
	var acknowledged [demoWriters]atomic.Int64
	failed := make(chan error, demoWriters)
	for writer := range byte(demoWriters) {
		go func() {
			var item [demoItemSize]byte
			for n := int64(0); ; n = acknowledged[writer].Add(1) {
				if _, err := q.Add(demoItem(&item, writer, n)); err != nil {
					failed <- err
					return
				}
			}
		}()
	}
	for tick := time.Tick(time.Millisecond); ; {
		var report tally
		for writer := range report {
			report[writer] = acknowledged[writer].Load()
		}
		if err := binary.Write(cmd.OutOrStdout(), binary.LittleEndian, &report); err != nil {
			return err
		}
		select {
		case <-tick:
		case err := <-failed:
			return err
		}
	}
}

// drainAndCheck empties the queue, and fails unless it held at least what was acknowledged.
func drainAndCheck(ctx context.Context, q *mmapqueue.Queue, acknowledged tally) (found tally, err error) {
	var want [demoItemSize]byte
	for q.Len() > 0 {
		items, err := q.Read(ctx, 0, mmapqueue.Limit{Items: 1024})
		if err != nil {
			return found, err
		}
		for _, item := range items {
			var writer byte
			if len(item.Data) > 0 {
				writer = item.Data[0] % demoWriters
			}
			if !bytes.Equal(item.Data, demoItem(&want, writer, found[writer])) {
				return found, fmt.Errorf("item %d is not what writer %d added next", item.Seq, writer)
			}
			found[writer]++
		}
		if err := q.Remove(items[len(items)-1].Seq); err != nil {
			return found, err
		}
	}
	for writer, count := range acknowledged {
		if found[writer] < count {
			return found, fmt.Errorf("writer %d had %d items acknowledged, and only %d came back", writer, count, found[writer])
		}
	}
	return found, nil
}
