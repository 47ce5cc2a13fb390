package barrier_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/mmapqueue"
)

// sent returns a closed channel that holds the items.
func sent(items ...barrier.Item) barrier.Source {
	c := make(chan barrier.Item, len(items))
	for _, it := range items {
		c <- it
	}
	close(c)
	return barrier.FromChannel(c)
}

func word(s string) barrier.Item { return barrier.Item{Data: []byte(s)} }

func printAll(h barrier.Handler) {
	for {
		it, err := h.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if it.Kind == barrier.Data {
			fmt.Printf("%s\n", it.Data)
		}
	}
}

func printCheckpoint(c barrier.Checkpoint) error {
	fmt.Println("checkpoint", c.ID)
	return nil
}

// The first sender is early, so what follows its barrier waits for the second.
func ExampleAligner() {
	mark := barrier.Item{Kind: barrier.Barrier, Checkpoint: 1}
	gate := barrier.Merge(
		sent(mark, word("after")),
		sent(word("before"), word("also before"), mark),
	)
	defer gate.Close()
	aligner, err := barrier.NewAligner(gate, barrier.Options{OnCheckpoint: printCheckpoint})
	if err != nil {
		log.Fatal(err)
	}
	defer aligner.Close()
	printAll(aligner)
	// Output:
	// before
	// also before
	// checkpoint 1
	// after
}

// A Tracker lets what follows an early barrier through.
func ExampleTracker() {
	mark := barrier.Item{Kind: barrier.Barrier, Checkpoint: 1}
	gate := barrier.Merge(
		sent(mark, word("after")),
		sent(word("before"), word("also before"), mark),
	)
	defer gate.Close()
	tracker, err := barrier.NewTracker(gate, barrier.Options{OnCheckpoint: printCheckpoint})
	if err != nil {
		log.Fatal(err)
	}
	defer tracker.Close()
	printAll(tracker)
	// Output:
	// before
	// after
	// also before
	// checkpoint 1
}

// A program that has restored checkpoint 1 reads on behind its barrier.
func ExampleFromQueue() {
	dir, err := os.MkdirTemp("", "queue")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	q, err := mmapqueue.Open(dir, mmapqueue.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()
	for _, it := range []barrier.Item{word("counted"), {Kind: barrier.Barrier, Checkpoint: 1}, word("new"), {Kind: barrier.End}} {
		if _, err := q.Add(barrier.Encode(nil, it)); err != nil {
			log.Fatal(err)
		}
	}

	restored := barrier.Checkpoint{ID: 1, Resume: []uint64{3}}
	gate := barrier.Merge(barrier.FromQueue(q, restored.Resume[0]))
	defer gate.Close()
	aligner, err := barrier.NewAligner(gate, barrier.Options{ResumeFrom: &restored})
	if err != nil {
		log.Fatal(err)
	}
	defer aligner.Close()
	printAll(aligner)
	// Output: new
}
