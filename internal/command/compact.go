package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
)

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
