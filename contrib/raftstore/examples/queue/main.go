// Command queue runs a replicated queue in three processes on this machine. It adds items, kills the
// leader, adds more, starts it again, and checks that every item comes out once and in order.
//
//	go -C contrib/raftstore run ./examples/queue
//
// node.go is the part to copy: the queue as a raft.FSM, and a Raft node on a raftstore.Store.
// cluster.go starts the processes and plays the client.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
)

func main() {
	log.SetFlags(0)
	items := flag.Int("items", 900, "how many items to add")
	flag.Parse()
	var err error
	if dir := os.Getenv(nodeEnv); dir != "" {
		err = serveNode(dir)
	} else {
		err = demo(os.Stdout, *items)
	}
	if err != nil {
		log.Fatal("queue: ", err)
	}
}

func demo(out io.Writer, items int) error {
	dir, err := os.MkdirTemp("", "shale-raft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	c, err := startCluster(dir)
	if err != nil {
		return err
	}
	defer c.killAll()
	fmt.Fprintln(out, "started the nodes", strings.Join(names, ", "))

	added := 0
	addUpTo := func(n int) error {
		for ; added < n; added++ {
			if err := c.add(item(added)); err != nil {
				return err
			}
		}
		fmt.Fprintf(out, "%d items acknowledged; %s leads\n", added, c.leader)
		return nil
	}
	if err := addUpTo(items / 3); err != nil {
		return err
	}

	victim := c.leader
	c.kill(victim)
	fmt.Fprintf(out, "killed %s with no warning\n", victim)
	if err := addUpTo(items * 2 / 3); err != nil {
		return err
	}

	if err := c.start(victim); err != nil {
		return err
	}
	fmt.Fprintf(out, "started %s again on its folder\n", victim)
	if err := addUpTo(items); err != nil {
		return err
	}
	if _, err := c.agreed(); err != nil {
		return err
	}
	fmt.Fprintln(out, "all three nodes hold the same queue")

	for i := range items {
		if got, err := c.take(); err != nil {
			return err
		} else if got != item(i) {
			return fmt.Errorf("took %q in place of %q", got, item(i))
		}
	}
	fmt.Fprintf(out, "took %d items, each once and in order\n", items)
	return nil
}

func item(i int) string { return fmt.Sprint("job ", i) }
