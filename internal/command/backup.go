package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
)

func newBackup() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "backup DIR TO",
		Short: "Make a consistent copy of a store, also while it is in use",
		Long: `Copy the store in DIR, as of one moment, to the folder TO, which must be absent
or empty. The copy is checked, and on the device when the command succeeds. It
is a store like any other: to restore it, move it into place.`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, done := showProgress(cmd)
			report, err := admin.Backup(cmd.Context(), args[0], args[1], opts)
			done()
			if report.Kind == "" {
				return err
			}
			if asJSON {
				err = printJSON(cmd, report)
			} else {
				err = printProblems(cmd.OutOrStdout(), report.Problems)
			}
			if damage := errProblems(args[1], report); damage != nil {
				return fmt.Errorf("the copy is made, with the store's damage: %w", damage)
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "copied the %s to %s\n", report.Kind, printable(args[1]))
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
