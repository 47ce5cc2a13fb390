package main

import (
	"bytes"
	"os"
	"slices"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/mmapqueue"
)

const linesPerCheckpoint = 200

// send adds a file to its queue in batches, each of some lines and a barrier, and then an End.
// Every run makes the same batches, so the queue's next number says which an earlier run has added.
func send(q *mmapqueue.Queue, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	added, sent := q.Durable()-1, uint64(0)
	add := func(lines [][]byte, marker barrier.Item) error {
		if sent += uint64(len(lines) + 1); sent <= added {
			return nil
		}
		var batch [][]byte
		for _, line := range lines {
			batch = append(batch, barrier.Encode(nil, barrier.Item{Data: line}))
		}
		_, err := q.AddBatch(append(batch, barrier.Encode(nil, marker)))
		return err
	}
	id := int64(0)
	for lines := range slices.Chunk(bytes.Split(text, []byte("\n")), linesPerCheckpoint) {
		id++
		if err := add(lines, barrier.Item{Kind: barrier.Barrier, Checkpoint: id}); err != nil {
			return err
		}
	}
	return add(nil, barrier.Item{Kind: barrier.End})
}
