// Command wordcount counts the words of several files exactly once, however often it is killed.
//
//	go run ./examples/wordcount /tmp/counts docs/*.md
//
// A sender for each file adds its lines to a queue, with a barrier now and then. One reader counts
// the words from all queues, and at each checkpoint commits the counts and the queues' positions to
// a journal in one transaction. Kill it, and run it again with the same arguments: it goes on from
// the last checkpoint. For other files, or changed ones, name a new folder.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/mmapqueue"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: wordcount FOLDER FILE...")
	}
	counts, err := run(os.Args[1], os.Args[2:])
	if err != nil {
		log.Fatal("wordcount: ", err)
	}
	for _, word := range slices.Sorted(maps.Keys(counts)) {
		fmt.Println(counts[word], word)
	}
}

func run(dir string, files []string) (map[string]uint64, error) {
	s, err := openState(filepath.Join(dir, "state"))
	if err != nil {
		return nil, err
	}
	defer s.journal.Close()
	resume := make([]uint64, len(files))
	if s.restored != nil {
		copy(resume, s.restored.Resume)
	}

	var senders sync.WaitGroup
	defer senders.Wait() // They end when their queues are closed.
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	var queues []*mmapqueue.Queue
	var sources []barrier.Source
	for i := range files {
		q, err := mmapqueue.Open(filepath.Join(dir, fmt.Sprint("queue-", i)), mmapqueue.Options{})
		if err != nil {
			return nil, err
		}
		defer q.Close()
		queues, sources = append(queues, q), append(sources, barrier.FromQueue(q, resume[i]))
	}

	gate := barrier.Merge(sources...)
	defer gate.Close()
	aligner, err := barrier.NewAligner(gate, barrier.Options{
		Dir:        dir,
		ResumeFrom: s.restored,
		OnCheckpoint: func(c barrier.Checkpoint) error {
			// Only what a durable checkpoint covers may leave the queues.
			err := s.commit(c)
			for i := 0; i < len(queues) && err == nil; i++ {
				err = queues[i].Remove(c.Resume[i] - 1)
			}
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	defer aligner.Close()

	for i, file := range files {
		senders.Go(func() {
			if err := send(queues[i], file); err != nil {
				fail(err)
			}
		})
	}
	for {
		item, err := aligner.Next(ctx)
		switch {
		case errors.Is(err, io.EOF):
			return s.counts(), nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			return nil, err
		}
		s.count(item.Data)
	}
}
