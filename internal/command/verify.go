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
