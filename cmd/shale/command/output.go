package command

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/dump"
)

func printable(text string) string { return string(appendPrintable(nil, []byte(text))) }

// printableLines is printable, except that it keeps the line feeds.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return strings.Join(lines, "\n")
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON, for scripts")
}

func printJSON[T any](cmd *cobra.Command, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = cmd.OutOrStdout().Write(append(dump.ASCII(text), '\n'))
	}
	return err
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func size[N int64 | uint64 | float64](bytes N) string { return humanize.IBytes(uint64(bytes)) }

func counted[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// shellWord returns a path as it can be typed in a command that is suggested.
func shellWord(path string) string {
	isSafe := func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("/._-", r)
	}
	if strings.TrimFunc(path, isSafe) == "" {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

// showProgress draws a bar on standard error, if that is a terminal and the work takes a while.
func showProgress(cmd *cobra.Command) (opts admin.Options, done func()) {
	const patience = 300 * time.Millisecond
	if !isTerminal(cmd.ErrOrStderr()) {
		return opts, func() {}
	}
	var bar *progressbar.ProgressBar
	start := time.Now()
	opts.Progress = func(done, total int64) {
		const steps = 1000
		if bar == nil && time.Since(start) < patience {
			return
		}
		if bar == nil {
			bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(cmd.ErrOrStderr()),
				progressbar.OptionSetDescription(cmd.Name()), progressbar.OptionThrottle(100*time.Millisecond),
				progressbar.OptionClearOnFinish())
		}
		_ = bar.Set64(min(done*steps/max(total, 1), steps-1)) // A bar that fails is no reason to stop.
	}
	return opts, func() {
		if bar != nil {
			_ = bar.Finish()
		}
	}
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
