package command

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/shale/shale/mmapqueue"
)

func newAdd() *cobra.Command {
	var null bool
	cmd := &cobra.Command{
		Use:   "add DIR",
		Short: "Add each line of standard input to a queue",
		Long: `Add each line of standard input to the queue in DIR, which is created if need be.

A line ends in LF or CRLF, a leading byte-order mark is not data, and an empty
line is an empty item. Every other byte is kept. Each line is stored as soon as
it has arrived, and all are on the device when the command succeeds.`,
		Example: "  tail -f app.log | shale add events\n  find . -print0 | shale add -0 paths",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			q, err := mmapqueue.Open(args[0], mmapqueue.Options{Storage: storage(cmd)})
			if err != nil {
				return err
			}
			err = add(q, newSplitter(newInput(cmd, nil), separator(null)))
			return errors.Join(err, q.Close())
		},
	}
	cmd.Flags().BoolVarP(&null, "null", "0", false, "items end in NUL, and all other bytes are data")
	return cmd
}

// add does not wait for each sync, so that the input is read while the device works.
func add(q *mmapqueue.Queue, input *splitter) error {
	for added := 0; ; {
		items, readErr := input.next()
		_, err := q.AddAsync(items...)
		if err == nil {
			added, err = added+len(items), readErr
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("after %d items: %w", added, err)
		}
	}
}
