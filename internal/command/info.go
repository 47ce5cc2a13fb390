package command

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
)

func newInfo() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "info DIR",
		Short: "Describe a store: its kind, counts, consumers and files",
		Long:  "Describe the store in DIR. It changes nothing, and the store may be in use.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			info, err := admin.Inspect(args[0])
			switch {
			case err != nil:
				return err
			case asJSON:
				err = printJSON(cmd, info)
			default:
				err = printInfo(cmd.OutOrStdout(), &info)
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

func errDamaged(dir string) error {
	return fmt.Errorf("the store is %w. To see where, run: shale verify %s", segment.ErrCorrupt, shellWord(dir))
}

// journaled reports whether a kind of store numbers its stored operations, and not what it holds.
func journaled(kind string) bool {
	return kind == format.Journal.String() || kind == format.TTL.String()
}

// noun returns what a kind of store holds.
func noun(kind string) string {
	switch kind {
	case format.Queue.String():
		return "item"
	case format.TTL.String():
		return "key"
	}
	return "record"
}

func printInfo(w io.Writer, info *admin.Info) error {
	t := newTable(w)
	state := "in use, or not closed"
	if info.Closed {
		state = "closed"
	}
	fmt.Fprintf(t, "kind\t%s, format %d\nid\t%s\nstate\t%s\n", info.Kind, info.Format, info.ID, state)
	fmt.Fprintf(t, "%ss\t%s", noun(info.Kind), humanize.Comma(int64(info.Records)))
	switch {
	case journaled(info.Kind):
		fmt.Fprintf(t, ", from %s\n", counted(info.Next-info.First, "stored operation"))
	case info.First == info.Next:
		fmt.Fprintf(t, "; the next is number %d\n", info.Next)
	default:
		fmt.Fprintf(t, ", numbered %d to %d\n", info.First, info.Next-1)
	}
	fmt.Fprintf(t, "size\t%s live, %s on disk\n", size(info.LiveBytes), size(info.DiskBytes))
	if len(info.Consumers) > 0 {
		fmt.Fprintln(t)
		printConsumers(t, info.Consumers)
	}
	if len(info.Prepared) > 0 {
		fmt.Fprintln(t)
		printPrepared(t, info.Prepared)
	}
	if len(info.Files) > 0 {
		fmt.Fprintln(t, "\nFILE\tSIZE\tLIVE")
	}
	for _, f := range info.Files {
		if f.Bytes == 0 {
			fmt.Fprintf(t, "%s\tmissing\t\n", f.Name)
			continue
		}
		const width = 20
		share := float64(f.LiveBytes) / float64(f.Bytes)
		full := int(share*width + 0.5)
		fmt.Fprintf(t, "%s\t%s\t[%s%s] %3.0f%%\n", f.Name, size(f.Bytes), strings.Repeat("#", full), strings.Repeat(".", width-full), 100*share)
	}
	return t.Flush()
}
