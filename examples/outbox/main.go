// Outbox sends events to three HTTP servers on loopback through a mmapqueue.Group. One server is
// down for a while, and the sender is killed and started again. Every event still reaches every
// server, in order for its key.
//
// sender.go is the part to copy. This file stages the trouble, and server.go checks the result.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	keys   = 10
	events = 3000

	// The program starts itself as the sender, with these set.
	envDir     = "OUTBOX_DIR"
	envServers = "OUTBOX_SERVERS"
)

func main() {
	var err error
	if dir := os.Getenv(envDir); dir != "" {
		err = send(dir, strings.Fields(os.Getenv(envServers)), os.Stdin, os.Stdout)
	} else {
		err = stage(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func stage(out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "outbox-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	var servers [3]server
	var addresses []string
	for i := range servers {
		if err := servers[i].start(); err != nil {
			return err
		}
		defer servers[i].stop()
		addresses = append(addresses, servers[i].address)
	}
	flaky := &servers[2]

	err = withSender(ctx, dir, addresses, func(submit func(from, to int) error) error {
		if err := submit(0, events/3); err != nil {
			return err
		}
		flaky.stop()
		fmt.Fprintf(out, "%d events are accepted, and %s goes down.\n", events/3, flaky.address)
		return submit(events/3, events*2/3)
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d events are accepted, and the sender is killed.\n", events*2/3)

	return withSender(ctx, dir, addresses, func(submit func(from, to int) error) error {
		if err := errors.Join(submit(events*2/3, events), flaky.start()); err != nil {
			return err
		}
		fmt.Fprintf(out, "A new sender has accepted the rest, and %s is back.\n", flaky.address)
		for i := range servers {
			repeats, err := servers[i].await(ctx, events)
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "%s has all %d events, in order for each key; %d came twice.\n", addresses[i], events, repeats)
		}
		return nil
	})
}

// withSender starts a sender, lets use submit events to it, and kills it.
func withSender(ctx context.Context, dir string, addresses []string, use func(submit func(from, to int) error) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	sender := exec.CommandContext(ctx, self)
	sender.Env = append(os.Environ(), envDir+"="+dir, envServers+"="+strings.Join(addresses, " "))
	sender.Stderr = os.Stderr
	in, inErr := sender.StdinPipe()
	out, outErr := sender.StdoutPipe()
	if err := errors.Join(inErr, outErr, sender.Start()); err != nil {
		return err
	}
	answers := bufio.NewScanner(out)
	err = use(func(from, to int) error {
		for n := from; n < to; n++ {
			if fmt.Fprintf(in, "key%d %d\n", n%keys, n/keys); !answers.Scan() {
				return fmt.Errorf("the sender has ended at event %d", n)
			}
		}
		return nil
	})
	kill()
	_ = sender.Wait() // It reports the kill.
	return err
}
