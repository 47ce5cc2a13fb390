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

// complain prints an error, which may hold a user's bytes.
func complain(cmd *cobra.Command, err error) {
	fmt.Fprintln(cmd.ErrOrStderr(), "shale:", printableLines(err.Error()))
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON, for scripts")
}

func printJSON(cmd *cobra.Command, value any) error {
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
