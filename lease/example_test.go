package lease_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/shale/shale/lease"
	"github.com/shale/shale/ttl"
)

func Example() {
	queue, err := lease.New(lease.Options{
		Memory:  1000 << 20,
		Reserve: 0.2,
		Pools: []lease.Pool{
			{Name: "small", Slots: 6},
			{Name: "large", Slots: 1, MinCost: 1000, Weight: 10},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()

	for _, cost := range []float64{3, 25_000} {
		slot, err := queue.Enqueue(context.Background(), "a query", cost)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s, with %d MiB\n", slot.Pool(), slot.Memory()>>20)
		if err := slot.Release(); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// small, with 50 MiB
	// large, with 500 MiB
}

func ExampleTimeoutError() {
	queue, err := lease.New(lease.Options{Pools: []lease.Pool{{Name: "reports", Slots: 1}}, Timeout: time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()

	for _, id := range []string{"daily", "monthly"} {
		_, err := queue.Enqueue(context.Background(), id, 0)
		if timeout, ok := errors.AsType[*lease.TimeoutError](err); ok {
			fmt.Println(timeout.ID, "gave up in", timeout.Pool, "behind", queue.Stats().Pools[0].Running[0].ID)
		}
	}
	// Output: monthly gave up in reports behind daily
}

// The holder of a shared lease stops its work when the lease may be lost.
func ExampleLease_Lost() {
	dir, err := os.MkdirTemp("", "lease")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	store, err := ttl.Open(dir, ttl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	queue, err := lease.New(lease.Options{Backend: store})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()
	slot, err := queue.Enqueue(context.Background(), "nightly", 0)
	if err != nil {
		log.Fatal(err)
	}

	// Without its backend the queue cannot renew the lease.
	if err := store.Close(); err != nil {
		log.Fatal(err)
	}
	select {
	case <-time.After(time.Hour):
		fmt.Println("the work is done")
	case <-slot.Lost():
		fmt.Println(slot.Err())
	}
	if err := slot.Release(); err != nil {
		log.Fatal(err)
	}
	// Output: the lease may be lost
}
