package etcd_test

import (
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shale/shale/contrib/etcd"
	"github.com/shale/shale/lease"
)

// The code of docs/cluster.md, for the compiler to check.

func _(endpoints []string, pools []lease.Pool) error {
	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints})
	if err != nil {
		return err
	}
	defer client.Close() // After the queues and nodes.
	backend, err := etcd.New(client, etcd.Options{Prefix: "/myapp"})
	if err != nil {
		return err
	}
	queue, err := lease.New(lease.Options{Backend: backend, Pools: pools})
	return errors.Join(err, queue.Close())
}
