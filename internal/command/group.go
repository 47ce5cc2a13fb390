package command

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// newGroup returns a command that only holds others.
func newGroup(name, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			fmt.Fprint(cmd.ErrOrStderr(), cmd.UsageString())
			return wrongCallf("name a command")
		},
	}
	cmd.AddCommand(verbs...)
	return cmd
}

// newList returns a command that prints one part of a store's Info.
func newList[T any](short string, kind format.Kind, part func(admin.Info) []T, printRows func(io.Writer, []T)) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list DIR", Short: short, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := requireKind(args[0], kind); err != nil {
				return err
			}
			info, err := admin.Inspect(args[0])
			switch {
			case err != nil:
				return err
			case asJSON:
				err = printJSON(cmd, append([]T{}, part(info)...))
			default:
				t := newTable(cmd.OutOrStdout())
				printRows(t, part(info))
				err = t.Flush()
			}
			if err == nil && info.Damaged {
				return errDamaged(args[0])
			}
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

// requireKind also keeps an Open from creating a store where there is none.
func requireKind(dir string, want format.Kind) error {
	kind, err := folder.KindOf(dir)
	if err == nil && kind != want {
		return fmt.Errorf("%q holds a %v, not a %v", dir, kind, want)
	}
	return err
}

// completeFolders lets a shell complete the arguments that are folders, which come first.
func completeFolders(cmd *cobra.Command) {
	folders := strings.Count(cmd.Use, " DIR") + strings.Count(cmd.Use, " TO")
	if others := cmd.ValidArgsFunction; folders > 0 {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
			switch {
			case len(args) < folders:
				return nil, cobra.ShellCompDirectiveFilterDirs
			case others != nil:
				return others(cmd, args, begun)
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
	}
	for _, sub := range cmd.Commands() {
		completeFolders(sub)
	}
}

// completeSecond offers the second argument from what the store in the first holds.
func completeSecond(choices func(admin.Info) []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) != 1 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		info, _ := admin.Inspect(args[0]) // Then there is nothing to offer.
		return choices(info), cobra.ShellCompDirectiveNoFileComp
	}
}
