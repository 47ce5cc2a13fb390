// Registry is a service registry in one process. Instances announce themselves with a ttl.Node, and
// a balancer keeps its list of addresses by one listing and a watch.
//
//	go run ./examples/registry
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"github.com/shale/shale/ttl"
)

const service = "/services/api"

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "registry")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := ttl.Open(dir, ttl.Options{})
	if err != nil {
		return err
	}
	defer store.Close()

	first, err := register(ctx, store, "first", "10.0.0.1:80")
	if err != nil {
		return err
	}
	defer first.Close()
	b, err := newBalancer(ctx, store)
	if err != nil {
		return err
	}
	defer b.events.Close()
	fmt.Println("at the start:", b)

	second, err := register(ctx, store, "second", "10.0.0.2:80")
	if err != nil {
		return err
	}
	defer second.Close()
	for _, step := range []func() error{
		func() error { return nil }, // The balancer has yet to hear of the second instance.
		func() error { return second.SetData(ctx, []byte("10.0.0.2:8080")) },
		first.Close, // To the registry this is a crash: the touches stop, and the ttl runs out.
		func() error { return second.Delete(ctx) },
	} {
		if err := step(); err != nil {
			return err
		}
		e, err := b.next(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("%s %v: %v\n", path.Base(e.Key), e.Op, b)
	}
	return nil
}

// register announces an instance for as long as its Node runs, and for at most a second more.
func register(ctx context.Context, registry ttl.Backend, name, address string) (*ttl.Node, error) {
	node, err := ttl.StartNode(registry, service+"/"+name, []byte(address), ttl.NodeOptions{TTL: time.Second})
	if err != nil {
		return nil, err
	}
	if err := node.WaitCreated(ctx); err != nil {
		return nil, errors.Join(err, node.Close())
	}
	return node, nil
}

// A balancer knows the address of each live instance.
type balancer struct {
	addresses map[string]string
	events    ttl.Stream
}

func newBalancer(ctx context.Context, registry ttl.Backend) (*balancer, error) {
	snapshot, events, err := registry.Observe(ctx, ttl.Query{Key: service + "/", Prefix: true})
	if err != nil {
		return nil, err
	}
	b := &balancer{addresses: map[string]string{}, events: events}
	for _, e := range snapshot.Entries {
		if isInstance(e.Key) {
			b.addresses[e.Key] = string(e.Value)
		}
	}
	return b, nil
}

// isInstance tells a node from the child that its owner touches.
func isInstance(key string) bool { return path.Dir(key) == service }

// next waits until an instance comes, moves or goes. After ttl.ErrLagged, make a new balancer.
func (b *balancer) next(ctx context.Context) (ttl.Event, error) {
	for {
		e, err := b.events.Next(ctx)
		switch {
		case err != nil:
			return e, err
		case !isInstance(e.Key):
			continue
		case e.Op.Gone():
			delete(b.addresses, e.Key)
		default:
			b.addresses[e.Key] = string(e.Value)
		}
		return e, nil
	}
}

func (b *balancer) String() string { return fmt.Sprint(slices.Sorted(maps.Values(b.addresses))) }
