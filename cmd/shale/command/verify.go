package command

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
)

func newVerify() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every byte that matters, and list all damage",
		Long: `Check every header, cursor and record that the store in DIR still needs, and
list all damage. It changes nothing, and the store may be in use.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, done := showProgress(cmd)
			report, err := admin.Verify(cmd.Context(), args[0], opts)
			done()
			if report.Kind == "" {
				return err
			}
			if asJSON {
				err = printJSON(cmd, report)
			} else if err = printProblems(cmd.OutOrStdout(), report.Problems); len(report.Problems) == 0 {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok")
			}
			return cmp.Or(errProblems(args[0], report), err) // A closed pipe must not hide the damage.
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func printProblems(w io.Writer, problems []admin.Problem) error {
	for _, p := range problems {
		if _, err := fmt.Fprintln(w, printable(p.String())); err != nil {
			return err
		}
	}
	return nil
}

// errProblems says what to do about a report's problems, if it has any.
func errProblems(dir string, report admin.Report) error {
	if len(report.Problems) == 0 {
		return nil
	}
	return fmt.Errorf("the %s has %s. To see what a repair would keep, run: shale repair --dry-run %s",
		report.Kind, counted(len(report.Problems), "problem"), shellWord(dir))
}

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

func newCompact() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "compact DIR",
		Short: "Give back the space that a closed store no longer needs",
		Long: `Give back the space that the store in DIR no longer needs. It must be closed:
a store that is in use does this by itself.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, done := showProgress(cmd)
			before, after, err := admin.Compact(cmd.Context(), args[0], opts)
			done()
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd, map[string]int64{"bytesBefore": before, "bytesAfter": after})
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s before, %s after\n", size(before), size(after))
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
