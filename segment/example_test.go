package segment_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/shale/shale/segment"
)

// scratch returns a folder for an example, and a function that removes it.
func scratch() (dir string, remove func()) {
	dir, err := os.MkdirTemp("", "shale-example")
	if err != nil {
		log.Fatal(err)
	}
	return dir, func() { _ = os.RemoveAll(dir) }
}

func Example() {
	dir, remove := scratch()
	defer remove()

	events, err := segment.Open(dir, segment.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	// When this returns, both records survive a power cut.
	first, err := events.AppendBatch([][]byte{[]byte("ordered"), []byte("paid")})
	if err != nil {
		log.Fatal(err)
	}
	for record, err := range events.Records(first) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s\n", record.Seq, record.Data)
	}
	// Output:
	// 1 ordered
	// 2 paid
}

// One goroutine can keep the device busy: it goes on writing while earlier records are flushed.
func ExampleLog_AppendAsync() {
	dir, remove := scratch()
	defer remove()

	events, err := segment.Open(dir, segment.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer events.Close()

	var last uint64
	for i := range 1000 {
		if last, err = events.AppendAsync(fmt.Append(nil, "reading ", i)); err != nil {
			log.Fatal(err)
		}
	}
	if err := events.WaitDurable(context.Background(), last); err != nil {
		log.Fatal(err)
	}
	fmt.Println(last, "records are durable")
	// Output: 1000 records are durable
}

// A write-ahead log drops what a snapshot has made needless, and replays the rest without a copy.
func ExampleLog_View() {
	dir, remove := scratch()
	defer remove()

	wal, err := segment.Open(dir, segment.Options{Sync: segment.SyncInterval})
	if err != nil {
		log.Fatal(err)
	}
	defer wal.Close()

	if _, err := wal.AppendBatch([][]byte{[]byte("a=1"), []byte("b=2"), []byte("a=3")}); err != nil {
		log.Fatal(err)
	}
	if err := wal.TruncateFront(3); err != nil {
		log.Fatal(err)
	}
	first, _ := wal.Bounds()
	err = wal.View(first, func(r segment.Record) bool {
		fmt.Printf("%d %s\n", r.Seq, r.Data)
		return true
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 3 a=3
}
