package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/shale/shale/mmapqueue"
)

// send reads events, one a line and each beginning with its key, and sends them to all servers.
// It answers each line once no crash can lose it.
func send(dir string, servers []string, events io.Reader, answers io.Writer) error {
	outbox, err := mmapqueue.OpenGroup(dir, post, mmapqueue.GroupOptions{
		Queues: 4, // so that four requests to a server can be under way
		Queue:  mmapqueue.Options{MaxDiskBytes: 256 << 20},
		Process: mmapqueue.ProcessOptions{
			MaxBackoff: 200 * time.Millisecond,
			OnError:    func([]mmapqueue.Item, error) {}, // Here, failures are part of the show.
		},
	})
	if err != nil {
		return err
	}
	defer outbox.Close()
	for _, server := range servers {
		if err := outbox.Join(server); err != nil {
			return err
		}
	}
	lines := bufio.NewScanner(events)
	for lines.Scan() {
		key, _, _ := strings.Cut(lines.Text(), " ")
		if err := outbox.Broadcast(key, lines.Bytes()); err != nil {
			return err
		}
		fmt.Fprintln(answers, "accepted")
	}
	return lines.Err()
}

var client = &http.Client{Timeout: 10 * time.Second}

// post sends one batch. Until it returns nil, the group keeps the batch and calls it again.
func post(ctx context.Context, queue mmapqueue.ID, items []mmapqueue.Item) error {
	var body bytes.Buffer
	for _, item := range items {
		fmt.Fprintf(&body, "%s\n", item.Data)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+queue.Node+"/events", &body)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("%s answered %s", queue.Node, response.Status)
	}
	return nil
}
