package ttl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/shale/shale/ttl"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func temporaryStore() (store *ttl.Store, remove func()) {
	dir, err := os.MkdirTemp("", "ttl")
	check(err)
	store, err = ttl.Open(dir, ttl.Options{})
	check(err)
	return store, func() { check(errors.Join(store.Close(), os.RemoveAll(dir))) }
}

func Example() {
	store, remove := temporaryStore()
	defer remove()
	sessions := store.Watch("session/")
	defer sessions.Close()

	check(store.Set("session/ada", []byte("cart: 3 items"), 50*time.Millisecond))
	for range 2 {
		e, err := sessions.Next(context.Background())
		check(err)
		fmt.Println(e.Key, e.Op)
	}
	_, err := store.Get("session/ada")
	fmt.Println(err)
	// Output:
	// session/ada created
	// session/ada expired
	// key "session/ada": not found
}

// A lock that frees itself, whose revision is a fencing number.
func ExampleStore_Create() {
	store, remove := temporaryStore()
	defer remove()

	fence, err := store.Create("lock", []byte("first"), time.Minute)
	check(err)
	_, err = store.Create("lock", []byte("second"), time.Minute)
	fmt.Println("taken:", errors.Is(err, ttl.ErrConflict))

	// Release it only if it is still ours.
	_, err = store.Apply(context.Background(), ttl.Txn{
		If:   []ttl.Cond{{Key: "lock", Is: ttl.CreatedAt, Revision: fence}},
		Then: []ttl.Write{{Do: ttl.Remove, Key: "lock"}},
	})
	fmt.Println("released:", err == nil)
	// Output:
	// taken: true
	// released: true
}

func ExampleStore_Observe() {
	store, remove := temporaryStore()
	defer remove()
	ctx := context.Background()
	check(store.Set("flags/dark", []byte("on"), 0))

	snapshot, events, err := store.Observe(ctx, ttl.Query{Key: "flags/", Prefix: true})
	check(err)
	defer events.Close()
	for _, e := range snapshot.Entries {
		fmt.Printf("%s is %s\n", e.Key, e.Value)
	}

	check(store.Set("flags/dark", []byte("off"), 0))
	e, err := events.Next(ctx)
	check(err)
	fmt.Printf("%s %v to %s\n", e.Key, e.Op, e.Value)
	// Output:
	// flags/dark is on
	// flags/dark changed to off
}

func ExampleStartNode() {
	store, remove := temporaryStore()
	defer remove()

	node, err := ttl.StartNode(store, "/services/api/host1", []byte("10.0.0.1:80"), ttl.NodeOptions{TTL: 10 * time.Second})
	check(err)
	defer node.Close()
	check(node.WaitCreated(context.Background()))

	names, err := store.Children("/services/api")
	check(err)
	fmt.Println(names)
	// Output: [host1]
}
