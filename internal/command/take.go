package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"sort"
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
	text     []byte   // the batch that is being written
	ends     []itemEnd
}

// An itemEnd is where an item ends in a batch's text.
type itemEnd struct {
	seq    uint64
	offset int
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
	t.file, _ = regularFile(t.out)
	if !t.follow {
		t.count = min(t.count, uint64(from.Len())) // A busy producer must not keep it going.
	}
	for t.count > 0 {
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		err := t.format(from)
		if len(t.ends) > 0 { // What has stopped the batch is met again at the start of the next.
			if err := t.deliver(from); err != nil {
				return err
			}
			continue
		}
		if err == nil && !t.follow {
			break
		} else if err == nil {
			_, err = from.PeekWait(cmd.Context())
		}
		if damage, ok := errors.AsType[*segment.CorruptError](err); ok && damage.Last > 0 {
			if !t.skipDamaged {
				return fmt.Errorf("%w; --skip-damaged goes on behind it", err)
			}
			complain(cmd, err)
			damaged, err = errors.New("damaged items were skipped"), from.Remove(damage.Last)
		}
		if errors.Is(err, context.Canceled) {
			break
		} else if err != nil {
			return err
		}
	}
	return damaged
}

// format fills text and ends with the next items. It stops before one that the reader would take for several.
func (t *taker) format(from *mmapqueue.Consumer) (refusal error) {
	// What is written but not yet removed comes again after a crash, so a pipe gets small batches.
	batchSize := 32 << 10
	if t.file != nil {
		batchSize = 4 << 20
	}
	t.text, t.ends = t.text[:0], t.ends[:0]
	end := separator(t.null)
	err := from.View(0, func(item mmapqueue.Item) bool {
		switch {
		case t.terminal:
			t.text = appendPrintable(t.text, item.Data)
		case t.force || bytes.IndexByte(item.Data, end) < 0:
			t.text = append(slices.Grow(t.text, len(item.Data)+1), item.Data...)
		case t.null:
			refusal = fmt.Errorf("item %d holds a NUL and would be read as several: use --force", item.Seq)
			return false
		default:
			refusal = fmt.Errorf("item %d holds a line feed and would be read as several: use -0 or --force", item.Seq)
			return false
		}
		t.text = append(t.text, end)
		t.ends = append(t.ends, itemEnd{item.Seq, len(t.text)})
		return uint64(len(t.ends)) < t.count && len(t.text)+len(t.ends)*itemWeight < batchSize
	})
	return cmp.Or(refusal, err)
}

// itemWeight bounds the items in a batch of tiny ones.
const itemWeight = 8

// deliver writes the batch, and removes the items that are written whole.
func (t *taker) deliver(from *mmapqueue.Consumer) error {
	n, err := t.out.Write(t.text)
	if t.file != nil { // Or a power cut could keep the removal and lose the copy.
		if err := t.file.Sync(); err != nil {
			return err
		}
	}
	whole := sort.Search(len(t.ends), func(i int) bool { return t.ends[i].offset > n })
	if whole == 0 {
		return err
	}
	t.count -= uint64(whole)
	return cmp.Or(from.Remove(t.ends[whole-1].seq), err)
}
