package command

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

func newConsumer() *cobra.Command {
	return newGroup("consumer", "List, move and delete a queue's consumers",
		newList("List the consumers, and how far each lags", format.Queue,
			func(info admin.Info) []admin.Consumer { return info.Consumers }, printConsumers),
		&cobra.Command{
			Use:   "seek DIR NAME NUMBER|oldest|end",
			Short: "Make an item a consumer's next",
			Long: `Make an item the next of the consumer NAME, which must be stopped. The producer
may run. The unnamed consumer's name is "". Items that all consumers have passed
are gone for good, so a consumer can go back only as far as the slowest.`,
			Args:              cobra.ExactArgs(3),
			ValidArgsFunction: completeConsumer,
			RunE:              seekConsumer,
		},
		&cobra.Command{
			Use:               "delete DIR NAME",
			Short:             "Forget a stopped consumer, and the items that it alone still needed",
			Args:              cobra.ExactArgs(2),
			ValidArgsFunction: completeConsumer,
			RunE: func(cmd *cobra.Command, args []string) error {
				return besideProducer(cmd, args[0], func(q *mmapqueue.Queue) (string, error) {
					return fmt.Sprintf("deleted consumer %q", args[1]), q.DeleteConsumer(args[1])
				})
			},
		},
	)
}

var completeConsumer = completeSecond(func(info admin.Info) (names []string) {
	for _, c := range info.Consumers {
		if c.Name != "" && strconv.CanBackquote(c.Name) && printable(c.Name) == c.Name {
			names = append(names, c.Name)
		}
	}
	return names
})

func printConsumers(table io.Writer, all []admin.Consumer) {
	fmt.Fprintln(table, "CONSUMER\tNEXT\tLAG\tBYTES\tAGE")
	for _, c := range all {
		fmt.Fprintf(table, "%q\t%d\t%s\t%s\t%v\n", c.Name, c.Next, humanize.Comma(int64(c.Items)), size(c.Bytes), c.Age.Round(time.Second))
	}
}

// besideProducer makes a change to a queue's consumers, and says so once that is durable.
func besideProducer(cmd *cobra.Command, dir string, change func(*mmapqueue.Queue) (string, error)) error {
	if err := requireKind(dir, format.Queue); err != nil {
		return err
	}
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: storage(cmd), ConsumeOnly: true})
	if err != nil {
		return err
	}
	news, err := change(q)
	if err = errors.Join(err, q.Close()); err == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), news)
	}
	return err
}

func seekConsumer(cmd *cobra.Command, args []string) error {
	name, place := args[1], args[2]
	seq, err := strconv.ParseUint(place, 10, 64)
	if err != nil && place != "oldest" && place != "end" {
		return wrongCallf(`%q is not an item's number, "oldest" or "end"`, place)
	}
	return besideProducer(cmd, args[0], func(q *mmapqueue.Queue) (string, error) {
		stats, err := q.Stats()
		if err != nil {
			return "", err
		}
		// Consumer would make one of a misspelt name, and that would hold the items back for ever.
		if name != "" && !slices.ContainsFunc(stats.Consumers, func(c mmapqueue.ConsumerStats) bool { return c.Name == name }) {
			return "", fmt.Errorf("consumer %q: %w", name, segment.ErrNotFound)
		}
		switch place {
		case "oldest":
			seq = stats.First
		case "end":
			seq = stats.First + stats.Items
		}
		c, err := q.Consumer(name)
		if err == nil {
			err = c.Seek(seq)
		}
		return fmt.Sprintf("consumer %q stands at %d", name, seq), err
	})
}
