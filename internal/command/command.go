// Package command is the shale command. Data goes to standard output, all else to standard error.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/shale/shale/segment"
)

// The exit statuses.
const (
	exitFine      = 0
	exitFailed    = 1
	exitWrongCall = 2
)

// Run runs the command line args, without the program's name, and returns the exit status.
// The end of ctx stops it cleanly.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // For nil, cobra would read os.Args.
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	accepted := false
	whenAccepted(root, func() { accepted = true })

	cmd, err := root.ExecuteContextC(ctx)
	_, isWrongCall := errors.AsType[wrongCall](err)
	switch {
	case err == nil || errors.Is(err, errClosedPipe): // The reader has seen enough.
		return exitFine
	case isWrongCall || !accepted:
		fmt.Fprintf(stderr, "shale: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitWrongCall
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "shale: interrupted")
	default:
		complain(cmd, err)
	}
	return exitFailed
}

func newRoot() *cobra.Command {
	root := newGroup("shale", "Add to, take from, inspect and mend shale stores",
		newAdd(), newTake(), newInfo(), newDump(), newLoad(), newVerify(), newRepair(), newBackup(), newCompact(),
		newPrepared(), newConsumer(), newBench(), newDemo())
	root.Args = nil // Cobra then suggests a command for a misspelt one.
	root.Version, root.SilenceErrors, root.SilenceUsage = version(), true, true
	completeFolders(root)
	return root
}

// whenAccepted calls note once cobra has accepted the command line, to tell its errors from a command's.
func whenAccepted(cmd *cobra.Command, note func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			note()
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		whenAccepted(sub, note)
	}
}

// A wrongCall is a mistake in the command line that only the command itself can see.
type wrongCall struct{ error }

func wrongCallf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// storage returns the default options, with the store's reports on standard error.
func storage(cmd *cobra.Command) segment.Options {
	return segment.Options{Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))}
}
