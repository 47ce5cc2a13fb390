package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shale/shale/internal/dump"
)

func newLoad() *cobra.Command {
	return &cobra.Command{
		Use:   "load DIR",
		Short: "Build a store from the output of dump --json",
		Long: `Build a store in DIR, which must be absent or empty, from a dump on standard
input. If a line is bad or the dump was cut short, nothing is left.`,
		Example: "  shale load events < events.jsonl\n  shale dump old --json | shale load new",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, done := showProgress(cmd)
			kind, err := dump.Load(cmd.Context(), args[0], newInput(cmd, opts.Progress))
			done()
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "built the %v in %s\n", kind, printable(args[0]))
			}
			return err
		},
	}
}
