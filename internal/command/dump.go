package command

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/shale/shale/internal/contents"
	"github.com/shale/shale/internal/dump"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/upkeep"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

var payloadForms = []string{"text", "hex", "none"}

type dumper struct {
	contents.Selection
	asJSON, follow bool
	payload        string

	cmd     *cobra.Command
	out     *bufio.Writer
	damaged bool
}

func newDump() *cobra.Command {
	var d dumper
	cmd := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print what a store holds",
		Long: `Print what the store in DIR holds. It changes nothing, and the store may be in
use. Damage is reported, and the dump goes on behind it. With --json the output
is what 'shale load' takes.`,
		Example: "  shale dump events --from 1200 --to 1210\n  shale dump events --follow\n  shale dump orders --raw --payload none\n  shale dump events --json > events.jsonl",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if d.cmd = cmd; !cmd.Flags().Changed("to") {
				d.To = math.MaxUint64
			}
			err := d.run(args[0])
			if d.follow && errors.Is(err, context.Canceled) {
				err = nil // That is how following ends.
			}
			if d.damaged {
				return errDamaged(args[0])
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&d.From, "from", 0, "begin at this `number`, which in a journal is an id")
	flags.Uint64Var(&d.To, "to", 0, "end with this `number`")
	flags.StringVar(&d.Prefix, "prefix", "", "only a TTL store's keys that begin with this `text`")
	flags.BoolVarP(&d.follow, "follow", "f", false, "go on with what is written from now on")
	flags.BoolVar(&d.Raw, "raw", false, "the records as the files hold them, dead ones too, with each commit's counts")
	flags.StringVar(&d.payload, "payload", "text", "show payloads as text, hex or none")
	_ = cmd.RegisterFlagCompletionFunc("payload", cobra.FixedCompletions(payloadForms, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	jsonFlag(cmd, &d.asJSON)
	return cmd
}

func (d *dumper) check(kind format.Kind) error {
	byKey := kind == format.TTL && !d.Raw
	switch {
	case !slices.Contains(payloadForms, d.payload):
		return wrongCallf("--payload is text, hex or none, not %q", d.payload)
	case d.asJSON && d.payload == "hex":
		return wrongCallf("--json has base64 for what is not text, and no hex")
	case d.From > d.To:
		return wrongCallf("--from %d lies behind --to %d", d.From, d.To)
	case byKey && (d.From != 0 || d.To != math.MaxUint64):
		return wrongCallf("a TTL store's keys have no numbers: use --prefix")
	case !byKey && d.Prefix != "":
		return wrongCallf("--prefix is for a TTL store's keys: use --from and --to")
	}
	return nil
}

func (d *dumper) run(dir string) (err error) {
	l, err := engine.Inspect(dir)
	if errors.Is(err, segment.ErrCorrupt) && !d.follow {
		complain(d.cmd, err)
		l, _, err = upkeep.Salvage(dir)
		d.damaged = err == nil
	}
	if err != nil {
		return err
	}
	defer l.Close()
	ctx, head := d.cmd.Context(), contents.Head{Kind: l.ID.Kind}
	if err := d.check(head.Kind); err != nil {
		return err
	}
	if d.out = bufio.NewWriterSize(d.cmd.OutOrStdout(), 64<<10); d.follow {
		d.Idle = d.out.Flush
	}
	switch {
	case !contents.Journaled(head.Kind):
		return d.print(head, contents.OfLog(ctx, l, d.Selection))
	case d.Raw:
		return d.print(head, contents.OfEntries(ctx, l, d.Selection))
	case head.Kind == format.TTL:
		return d.printKeys(dir)
	case d.follow:
		return d.print(head, contents.FollowJournal(ctx, l, d.Selection))
	}
	return d.printJournal(l)
}

func (d *dumper) printKeys(dir string) error {
	s, err := ttl.Open(dir, ttl.Options{Storage: segment.Options{ReadOnly: true}})
	if errors.Is(err, segment.ErrCorrupt) && !d.damaged {
		complain(d.cmd, err)
		d.damaged = true
		s, err = ttl.Open(dir, ttl.Options{Storage: segment.Options{ReadOnly: true}, Salvage: true})
	}
	if err != nil {
		return err
	}
	defer s.Close()
	return d.print(contents.Head{Kind: format.TTL, Revision: s.Stats().Revision}, contents.OfKeys(d.cmd.Context(), s, d.Selection))
}

// printJournal reads a small journal that is in use from a copy. Its writer reuses recent files, and
// could do so with one that a slow reader has yet to get to.
func (d *dumper) printJournal(l *engine.Log) error {
	const smallFiles = 32
	ctx := d.cmd.Context()
	if _, first := l.Front(); !l.Clean() && !d.damaged && l.Stats().Tail.ID < first+smallFiles {
		scratch, err := os.MkdirTemp("", "shale-dump-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(scratch) }() // It is only a temporary folder.
		if _, err = upkeep.Copy(ctx, l, scratch, nil); err != nil {
			return fmt.Errorf("copy the journal, which is in use, to a temporary folder: %w", err)
		}
		if l, err = engine.Inspect(scratch); err != nil {
			return err
		}
	}
	j, err := contents.OpenJournal(l, nil)
	if err != nil {
		return err
	}
	defer j.Close()
	return d.print(contents.Head{Kind: format.Journal}, contents.OfJournal(ctx, j, d.Selection))
}

func (d *dumper) print(head contents.Head, source contents.Source) (err error) {
	lines := dump.Writer{Out: d.out, NoPayloads: d.payload == "none", Raw: d.Raw}
	write := (&textWriter{out: d.out, payload: d.payload}).item
	if d.asJSON {
		write, err = lines.Item, lines.Begin(head)
		if d.damaged { // So that it cannot be loaded as if it were whole.
			err = cmp.Or(err, write(&contents.Item{Type: contents.Lost}))
		}
	}
	if err == nil {
		err = source(func(it *contents.Item) error {
			if it.Damage != nil {
				d.damaged = true
				complain(d.cmd, it.Damage)
			}
			return write(it)
		})
	}
	if err == nil && d.asJSON {
		err = lines.End()
	}
	return cmp.Or(d.out.Flush(), err)
}
