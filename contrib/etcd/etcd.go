// Package etcd is a [ttl.Backend] on an etcd cluster, so that a [ttl.Node] and a shared lease queue
// work across machines.
//
// A key with a ttl has an etcd lease of its own, and revisions are etcd's. What etcd cannot do is
// refused: a ttl that is not whole seconds or is below the cluster's minimum, and a container, with
// [ttl.ErrInvalid]; a request past the cluster's limits with [segment.ErrTooLarge].
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// Options configure a [Backend]. The zero value suits a cluster with etcd's defaults.
type Options struct {
	// Prefix is put before every key, to keep them apart from the cluster's other keys.
	Prefix string
	// MaxTxnOps is the cluster's --max-txn-ops. The default is etcd's, 128.
	MaxTxnOps int
}

// A Backend keeps its keys in etcd. It is safe for concurrent use. It has nothing to close: once its
// client is closed, every call and every stream ends with [segment.ErrClosed].
type Backend struct {
	client *clientv3.Client
	opts   Options
}

var _ ttl.Backend = (*Backend)(nil)

// New returns a backend that uses client. It makes no request.
func New(client *clientv3.Client, opts Options) (*Backend, error) {
	if client == nil {
		return nil, fmt.Errorf("%w: the client is nil", ttl.ErrInvalid)
	}
	if opts.MaxTxnOps < 0 {
		return nil, fmt.Errorf("%w: option MaxTxnOps: %d is negative", ttl.ErrInvalid, opts.MaxTxnOps)
	}
	opts.MaxTxnOps = cmp.Or(opts.MaxTxnOps, 128)
	return &Backend{client: client, opts: opts}, nil
}

// HasContainers returns false: etcd has none.
func (b *Backend) HasContainers() bool { return false }

// Read returns the entries that match q, as of a moment during the call.
func (b *Backend) Read(ctx context.Context, q ttl.Query) (ttl.Snapshot, error) {
	if err := cmp.Or(b.closed(), q.Validate()); err != nil {
		return ttl.Snapshot{}, err
	}
	resp, err := b.client.Get(clientv3.WithRequireLeader(ctx), b.opts.Prefix+q.Key, scope(q)...)
	if err != nil {
		return ttl.Snapshot{}, b.translate(err)
	}
	snapshot := ttl.Snapshot{Revision: uint64(resp.Header.Revision)}
	for _, kv := range resp.Kvs {
		snapshot.Entries = append(snapshot.Entries, ttl.Entry{
			Key:      string(kv.Key[len(b.opts.Prefix):]),
			Value:    kv.Value,
			Revision: uint64(kv.ModRevision),
			Created:  uint64(kv.CreateRevision),
		})
	}
	slices.SortFunc(snapshot.Entries, func(a, b ttl.Entry) int { return cmp.Compare(a.Created, b.Created) })
	return snapshot, nil
}

// scope returns the options that select q's keys.
func scope(q ttl.Query) []clientv3.OpOption {
	if q.Prefix {
		return []clientv3.OpOption{clientv3.WithPrefix()}
	}
	return nil
}

// signed returns a revision as etcd takes it. None that high is ever reached.
func signed(revision uint64) int64 { return int64(min(revision, math.MaxInt64)) }

// closed returns an error once the client is closed. The client itself would try again for seconds.
func (b *Backend) closed() error {
	if b.client.Ctx().Err() != nil {
		return fmt.Errorf("etcd client: %w", segment.ErrClosed)
	}
	return nil
}

// translate gives one of the client's errors the name that it has in shale, if it has one.
func (b *Backend) translate(err error) error {
	var name error
	switch {
	case b.closed() != nil:
		return b.closed()
	case errors.Is(err, rpctypes.ErrNoSpace):
		name = segment.ErrNoSpace
	case errors.Is(err, rpctypes.ErrCompacted):
		name = ttl.ErrLagged
	case errors.Is(err, rpctypes.ErrKeyNotFound):
		name = ttl.ErrConflict // only a Replace can meet it
	case errors.Is(err, rpctypes.ErrTooManyOps), errors.Is(err, rpctypes.ErrRequestTooLarge),
		status.Code(err) == codes.ResourceExhausted: // gRPC's own limit on a message, at either end
		name = segment.ErrTooLarge
	default:
		return fmt.Errorf("etcd: %w", err)
	}
	return fmt.Errorf("%w: %w", name, err)
}
