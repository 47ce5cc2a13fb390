package command

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/cmd/shale/dump"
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
			kind, err := dump.Load(cmd.Context(), args[0], newInput(cmd, opts))
			done()
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "built the %v in %s\n", kind, printable(args[0]))
			}
			return err
		},
	}
}

// An input is standard input with a Read that an interrupt can end.
type input struct {
	cmd         *cobra.Command
	opts        admin.Options
	done, total int64 // total is 0 unless it is a file
	buf, rest   []byte
}

func newInput(cmd *cobra.Command, opts admin.Options) *input {
	in := &input{cmd: cmd, opts: opts, buf: make([]byte, readSize)}
	if f, ok := cmd.InOrStdin().(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			in.total = info.Size()
		}
	}
	return in
}

func (in *input) Read(p []byte) (int, error) {
	if len(in.rest) == 0 {
		if err := in.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}

func (in *input) fill() error {
	var n int
	filled := make(chan error, 1)
	go func() {
		var err error
		n, err = io.ReadAtLeast(in.cmd.InOrStdin(), in.buf, 1)
		filled <- err
	}()
	select {
	case <-in.cmd.Context().Done():
		return in.cmd.Context().Err()
	case err := <-filled:
		if in.rest, in.done = in.buf[:n], in.done+int64(n); in.total > 0 && in.opts.Progress != nil {
			in.opts.Progress(in.done, in.total)
		}
		return err
	}
}
