package command

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

func newPrepared() *cobra.Command {
	return newGroup("prepared", "List and decide a journal's prepared transactions",
		newList("List the transactions that wait for a decision", format.Journal,
			func(info admin.Info) []admin.Prepared { return info.Prepared }, printPrepared),
		newDecision("commit", "Commit", "committed", (*txjournal.Prepared).Commit),
		newDecision("abort", "Abort", "aborted", (*txjournal.Prepared).Abort),
	)
}

func printPrepared(table io.Writer, all []admin.Prepared) {
	fmt.Fprintln(table, "PREPARED\tOPERATIONS\tDATA")
	for _, p := range all {
		fmt.Fprintf(table, "%d\t%d\t%.64q\n", p.ID, p.Ops, p.Data)
	}
}

func newDecision(verb, title, past string, decide func(*txjournal.Prepared) error) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " DIR ID",
		Short: title + " a prepared transaction of a closed journal",
		Args:  cobra.ExactArgs(2),
		ValidArgsFunction: completeSecond(func(info admin.Info) (ids []string) {
			for _, p := range info.Prepared {
				ids = append(ids, strconv.FormatUint(p.ID, 10))
			}
			return ids
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := strconv.ParseUint(args[1], 10, 64)
			if err != nil {
				return wrongCallf("%q is no transaction's id", args[1])
			}
			if err := requireKind(args[0], format.Journal); err != nil {
				return err
			}
			j, err := txjournal.Open(args[0], txjournal.Options{Storage: storage(cmd)})
			if err != nil {
				return err
			}
			err = fmt.Errorf("prepared transaction %d: %w", id, segment.ErrNotFound)
			for _, p := range j.Prepared() {
				if p.ID() == id {
					err = decide(p)
				}
			}
			if err = errors.Join(err, j.Close()); err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s transaction %d\n", past, id)
			}
			return err
		},
	}
}
