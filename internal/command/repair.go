package command

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

func newRepair() *cobra.Command {
	var opts admin.RepairOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "repair DIR",
		Short: "Save all that can be saved of a damaged store, and list what was lost",
		Long: `Build the store in DIR anew from every record that is intact, and list what was
lost. The old files are kept, in a folder inside DIR. The store must be closed,
and the disk needs room for its live records. A sound store is left alone.

If the command is cut short, run it again.`,
		Example: "  shale repair --dry-run events\n  shale repair events\n  shale repair events --to /mnt/spare/events",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var done func()
			opts.Options, done = showProgress(cmd)
			outcome, err := admin.Repair(cmd.Context(), args[0], opts)
			done()
			switch {
			case errors.Is(err, segment.ErrLocked):
				return fmt.Errorf("%w: stop it first", err)
			case errors.Is(err, segment.ErrNoSpace) && opts.To == "":
				return fmt.Errorf("%w; --to builds the mended store on another disk", err)
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd, outcome)
			}
			return printOutcome(cmd.OutOrStdout(), &outcome, opts)
		},
	}
	cmd.Flags().BoolVarP(&opts.DryRun, "dry-run", "n", false, "change nothing, and say what would be kept and lost")
	cmd.Flags().StringVar(&opts.To, "to", "", "build the mended store in this `folder`, and leave DIR as it is")
	_ = cmd.MarkFlagDirname("to") // The flag exists.
	jsonFlag(cmd, &asJSON)
	return cmd
}

func printOutcome(out io.Writer, o *admin.Outcome, opts admin.RepairOptions) error {
	w := bufio.NewWriter(out)
	if len(o.Problems) == 0 {
		fmt.Fprintln(w, "ok: nothing to repair")
		return w.Flush()
	}
	_ = printProblems(w, o.Problems) // Flush reports it.
	kept := noun(o.Kind)
	lost := kept
	if journaled(o.Kind) {
		kept, lost = "record", "stored operation"
	}
	fmt.Fprintf(w, "\nkept: %s\n", counted(o.Kept, kept))
	for _, r := range o.Lost {
		if r.Len() == 1 {
			fmt.Fprintf(w, "lost: %s %d\n", lost, r.First)
		} else {
			fmt.Fprintf(w, "lost: %ss %d to %d\n", lost, r.First, r.Last)
		}
	}
	for _, d := range o.Dropped {
		fmt.Fprintf(w, "lost: transaction %d (%s)", d.ID, d.Reason)
		for _, op := range d.Ops {
			fmt.Fprintf(w, ", %s %d", op.Kind, op.ID)
		}
		fmt.Fprintln(w)
	}
	if len(o.Lost)+len(o.Dropped) == 0 {
		fmt.Fprintln(w, "lost: nothing that a file tells of")
	}
	if o.RenumberedFrom != 0 {
		fmt.Fprintf(w, "renumbered: the items now count from %d, and the consumers have moved with them\n", o.RenumberedFrom)
	}
	if o.Kind == format.Raft.String() {
		fmt.Fprintln(w, "Do not start the node on a repaired log: remove it from its cluster, and add it again with an empty folder.")
	}
	switch {
	case opts.DryRun:
		fmt.Fprintln(w, "This was a dry run: nothing has changed.")
	case opts.To != "":
		fmt.Fprintf(w, "The mended %s is in %s.\n", o.Kind, printable(opts.To))
	default:
		fmt.Fprintf(w, "The old files are in %s. Remove it when you no longer need them.\n", printable(o.Originals))
	}
	return w.Flush()
}
