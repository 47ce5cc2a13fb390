package mmapqueue_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/shale/shale/mmapqueue"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func scratch() (dir string, remove func()) {
	dir = must(os.MkdirTemp("", "example"))
	return dir, func() { check(os.RemoveAll(dir)) }
}

func Example() {
	dir, remove := scratch()
	defer remove()
	q := must(mmapqueue.Open(dir, mmapqueue.Options{}))
	defer q.Close()

	must(q.Add([]byte("hello"))) // It is on the device when Add returns.

	item := must(q.Peek())
	fmt.Printf("%d %s\n", item.Seq, item.Data)
	check(q.Remove(item.Seq)) // Until now, a crash would have brought it back.

	_, err := q.Peek()
	fmt.Println(err)
	// Output:
	// 1 hello
	// queue is empty
}

func ExampleOptions() {
	dir, remove := scratch()
	defer remove()
	q := must(mmapqueue.Open(dir, mmapqueue.Options{MaxItems: 2, DropOldest: true}))
	defer q.Close()

	for _, reading := range []string{"18.5", "18.7", "19.0"} {
		must(q.Add([]byte(reading)))
	}
	for item, err := range q.Items(0) {
		fmt.Printf("%s\n", must(item, err).Data)
	}
	fmt.Println("dropped:", must(q.Stats()).Dropped)
	// Output:
	// 18.7
	// 19.0
	// dropped: 1
}

func ExampleQueue_Consumer() {
	dir, remove := scratch()
	defer remove()
	producer := must(mmapqueue.Open(dir, mmapqueue.Options{}))
	defer producer.Close()
	must(producer.Consumer("audit"))
	must(producer.AddBatch([][]byte{[]byte("a"), []byte("b"), []byte("c")}))

	// This could be another process.
	q := must(mmapqueue.Open(dir, mmapqueue.Options{ConsumeOnly: true}))
	defer q.Close()
	billing := must(q.Consumer("billing"))
	items := must(billing.Read(context.Background(), 0, mmapqueue.Limit{Items: 2}))
	check(billing.Remove(items[len(items)-1].Seq))

	for _, c := range must(producer.Stats()).Consumers {
		fmt.Println(c.Name, "lags by", c.Items)
	}
	// Output:
	// audit lags by 3
	// billing lags by 1
}

func ExampleQueue_Process() {
	dir, remove := scratch()
	defer remove()
	q := must(mmapqueue.Open(filepath.Join(dir, "mail"), mmapqueue.Options{}))
	defer q.Close()
	dead := must(mmapqueue.Open(filepath.Join(dir, "undeliverable"), mmapqueue.Options{}))
	defer dead.Close()
	must(q.AddBatch([][]byte{[]byte("nobody"), []byte("ann")}))

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err := q.Process(ctx, func(_ context.Context, items []mmapqueue.Item) error {
		if string(items[0].Data) == "nobody" {
			return errors.New("no such user")
		}
		fmt.Printf("sent to %s\n", items[0].Data)
		cancel()
		return nil
	}, mmapqueue.ProcessOptions{
		Batch:       mmapqueue.Limit{Items: 1},
		Backoff:     time.Millisecond,
		MaxAttempts: 2,
		DeadLetter:  dead,
		OnError:     func(_ []mmapqueue.Item, err error) { fmt.Println(err) },
	})
	fmt.Printf("%v: %d left, and %q is undeliverable\n", err, q.Len(), must(dead.Peek()).Data)
	// Output:
	// no such user
	// no such user
	// sent to ann
	// context canceled: 0 left, and "nobody" is undeliverable
}

func ExampleGroup() {
	dir, remove := scratch()
	defer remove()
	sent := make(chan string)
	g := must(mmapqueue.OpenGroup(dir, func(_ context.Context, id mmapqueue.ID, items []mmapqueue.Item) error {
		for _, item := range items {
			sent <- fmt.Sprintf("%s gets %s", id.Node, item.Data)
		}
		return nil
	}, mmapqueue.GroupOptions{Queues: 4}))
	defer g.Close()

	check(g.Join("replica-1"))
	must(g.Add("replica-1", "order 7", []byte("created")))
	must(g.Add("replica-1", "order 7", []byte("paid")))
	fmt.Println(<-sent)
	fmt.Println(<-sent)
	// Output:
	// replica-1 gets created
	// replica-1 gets paid
}
