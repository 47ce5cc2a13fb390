package etcd_test

import (
	"context"
	"fmt"
	"log"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shale/shale/contrib/etcd"
	"github.com/shale/shale/lease"
	"github.com/shale/shale/ttl"
)

// Each machine that runs this announces itself, and at most two of them run a report at a time.
func Example() {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{common.address()}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	backend, err := etcd.New(client, etcd.Options{Prefix: "/example"})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	node, err := ttl.StartNode(backend, "/workers/1", []byte("ready"), ttl.NodeOptions{TTL: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	if err := node.WaitCreated(ctx); err != nil {
		log.Fatal(err)
	}

	queue, err := lease.New(lease.Options{Backend: backend, Pools: []lease.Pool{{Name: "reports", Slots: 2}}})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()
	slot, err := queue.Enqueue(ctx, "monthly", 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("admitted to", slot.Pool())
	if err := slot.Release(); err != nil {
		log.Fatal(err)
	}
	// Output: admitted to reports
}
