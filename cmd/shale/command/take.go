package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// A taker writes items out and then removes them.
type taker struct {
	consumer                         string
	count                            uint64
	follow, null, force, skipDamaged bool

	out      io.Writer
	terminal bool
	file     *os.File // out, if it is a regular file
	text     []byte
	ends     []int // of each item in text
}

func newTake() *cobra.Command {
	var t taker
	cmd := &cobra.Command{
		Use:   "take DIR",
		Short: "Print a queue's items, and remove each once it is written",
		Long: `Print the items of the queue in DIR, one a line, and remove each once it is
written. After a crash an item may be printed again; none is lost.

It runs beside the producer. Each named consumer gets every item.`,
		Example: "  shale take events -n 10\n  shale take events --follow --consumer shipper | ./ship",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("count") {
				t.count = math.MaxUint64
			}
			err := t.run(cmd, args[0])
			if t.follow && errors.Is(err, context.Canceled) {
				return nil // That is how following ends.
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.Uint64VarP(&t.count, "count", "n", 0, "stop after `N` items")
	flags.BoolVarP(&t.follow, "follow", "f", false, "wait for more items, and for the queue itself")
	flags.StringVarP(&t.consumer, "consumer", "c", "", "take as the consumer `NAME`, which is created if need be")
	flags.BoolVarP(&t.null, "null", "0", false, "end each item in NUL")
	flags.BoolVar(&t.force, "force", false, "print an item even if it holds the byte that ends items")
	flags.BoolVar(&t.skipDamaged, "skip-damaged", false, "report damaged items and go on behind them")
	return cmd
}

func (t *taker) run(cmd *cobra.Command, dir string) error {
	q, waited, err := t.open(cmd, dir)
	if err != nil {
		return err
	}
	consumer, err := q.Consumer(t.consumer)
	if err == nil && waited { // Other consumers that have waited too must begin before an item goes.
		err = pause(cmd.Context(), 10*queuePoll)
	}
	if err == nil {
		err = t.take(cmd, consumer)
	}
	if closeErr := q.Close(); closeErr != nil {
		return closeErr // It must not hide behind a closed pipe or an interrupt.
	}
	return err
}

const queuePoll = 25 * time.Millisecond

// open waits for the queue if it is to be followed, so that producer and consumer can start in either order.
func (t *taker) open(cmd *cobra.Command, dir string) (q *mmapqueue.Queue, waited bool, err error) {
	for ; err == nil; waited, err = true, pause(cmd.Context(), queuePoll) {
		q, err = mmapqueue.Open(dir, mmapqueue.Options{Storage: storage(cmd), ConsumeOnly: true})
		if !t.follow || !errors.Is(err, fs.ErrNotExist) {
			break
		}
		if !waited {
			fmt.Fprintf(cmd.ErrOrStderr(), "shale: waiting for a queue in %q\n", dir)
		}
	}
	return q, waited, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (t *taker) take(cmd *cobra.Command, from *mmapqueue.Consumer) (damaged error) {
	t.out, t.terminal = cmd.OutOrStdout(), isTerminal(cmd.OutOrStdout())
	// What is written but not yet removed comes again after a crash, so a pipe gets small batches.
	limit := mmapqueue.Limit{Bytes: 32 << 10}
	if t.file, _ = regularFile(t.out); t.file != nil {
		limit.Bytes = 4 << 20
	}
	patience, expire := context.WithCancel(cmd.Context())
	defer expire()
	if !t.follow {
		expire()                                   // Read then gives what is there, and waits for nothing.
		t.count = min(t.count, uint64(from.Len())) // A busy producer must not keep it going.
	}
	for t.count > 0 {
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		limit.Items = int(min(t.count, uint64(limit.Bytes/16)))
		items, err := from.Read(patience, 0, limit)
		if errors.Is(err, context.Canceled) {
			break
		}
		if damage, ok := errors.AsType[*segment.CorruptError](err); ok && damage.Last > 0 {
			if !t.skipDamaged {
				return fmt.Errorf("%w; --skip-damaged goes on behind it", err)
			}
			complain(cmd, err)
			damaged = errors.New("damaged items were skipped")
			err = from.Remove(damage.Last)
		}
		if err != nil {
			return err
		}
		written, err := t.write(items)
		if written > 0 {
			if err := from.Remove(items[written-1].Seq); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
		t.count -= uint64(written)
	}
	return damaged
}

// write returns how many of the items are written whole.
func (t *taker) write(items []mmapqueue.Item) (int, error) {
	refusal := t.format(items)
	if len(t.text) == 0 {
		return 0, refusal
	}
	n, err := t.out.Write(t.text)
	if t.file != nil { // Or a power cut could keep the removal and lose the copy.
		if err := t.file.Sync(); err != nil {
			return 0, err
		}
	}
	if err == nil {
		return len(t.ends), refusal
	}
	whole := 0
	for whole < len(t.ends) && t.ends[whole] <= n {
		whole++
	}
	return whole, err
}

// format fills text and ends. It stops before an item that the reader would take for several.
func (t *taker) format(items []mmapqueue.Item) error {
	t.text, t.ends = t.text[:0], t.ends[:0]
	end := separator(t.null)
	for _, item := range items {
		switch {
		case t.terminal:
			t.text = appendPrintable(t.text, item.Data)
		case t.force || bytes.IndexByte(item.Data, end) < 0:
			t.text = append(slices.Grow(t.text, len(item.Data)+1), item.Data...)
		case t.null:
			return fmt.Errorf("item %d holds a NUL and would be read as several: use --force", item.Seq)
		default:
			return fmt.Errorf("item %d holds a line feed and would be read as several: use -0 or --force", item.Seq)
		}
		t.text = append(t.text, end)
		t.ends = append(t.ends, len(t.text))
	}
	return nil
}
