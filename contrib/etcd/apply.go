package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// Apply makes txn's writes in one etcd transaction, after it has taken a lease for each that has a ttl.
func (b *Backend) Apply(ctx context.Context, txn ttl.Txn) (revision uint64, err error) {
	if err := cmp.Or(b.closed(), b.validate(txn)); err != nil {
		return 0, err
	}
	ctx = clientv3.WithRequireLeader(ctx)
	ops, leases, err := b.operations(ctx, txn.Then)
	if err != nil {
		b.revoke(ctx, leases...)
		return 0, err
	}
	resp, err := b.client.Txn(ctx).If(b.comparisons(txn.If)...).Then(ops...).Else(linearize(b.opts.Prefix, ops)...).Commit()
	if err != nil {
		// After any other error the write may have been made, and to revoke would undo it.
		err = b.translate(err)
		if errors.Is(err, ttl.ErrConflict) || errors.Is(err, segment.ErrTooLarge) || errors.Is(err, segment.ErrNoSpace) {
			b.revoke(ctx, leases...)
		}
		return 0, err
	}
	if !resp.Succeeded {
		b.revoke(ctx, leases...)
		return 0, ttl.ErrConflict
	}
	b.revokeReplaced(ctx, resp)
	return uint64(resp.Header.Revision), nil
}

func (b *Backend) validate(txn ttl.Txn) error {
	if err := txn.Validate(); err != nil {
		return err
	}
	if n := max(len(txn.If), len(txn.Then)); n > b.opts.MaxTxnOps {
		return fmt.Errorf("%w: a Txn of %d operations, where MaxTxnOps is %d", segment.ErrTooLarge, n, b.opts.MaxTxnOps)
	}
	for _, w := range txn.Then {
		if w.Do == ttl.PutContainer {
			return fmt.Errorf("%w: key %q: etcd has no containers", ttl.ErrInvalid, w.Key)
		}
		if w.TTL%time.Second != 0 {
			return fmt.Errorf("%w: ttl %v of key %q: etcd takes only whole seconds", ttl.ErrInvalid, w.TTL, w.Key)
		}
	}
	return nil
}

// linearize returns a read to add to a transaction that has no operation. Without one, the member that
// is asked answers from its own state, which may be old.
func linearize(prefix string, ops []clientv3.Op) []clientv3.Op {
	if len(ops) > 0 {
		return nil
	}
	return []clientv3.Op{clientv3.OpGet(prefix+"/", clientv3.WithCountOnly())}
}

func (b *Backend) comparisons(conds []ttl.Cond) []clientv3.Cmp {
	cmps := make([]clientv3.Cmp, len(conds))
	for i, c := range conds {
		key, revision := b.opts.Prefix+c.Key, signed(c.Revision)
		switch c.Is {
		case ttl.Absent:
			cmps[i] = clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
		case ttl.Present:
			cmps[i] = clientv3.Compare(clientv3.CreateRevision(key), ">", 0)
		case ttl.WrittenAt:
			cmps[i] = clientv3.Compare(clientv3.ModRevision(key), "=", revision)
		case ttl.CreatedAt:
			cmps[i] = clientv3.Compare(clientv3.CreateRevision(key), "=", revision)
		}
	}
	return cmps
}

// operations returns the writes as etcd takes them, and the leases granted for them, also after an error.
func (b *Backend) operations(ctx context.Context, writes []ttl.Write) (ops []clientv3.Op, leases []clientv3.LeaseID, err error) {
	for _, w := range writes {
		key := b.opts.Prefix + w.Key
		switch {
		case w.Do == ttl.Remove:
			ops = append(ops, clientv3.OpDelete(key, clientv3.WithPrevKV()))
		case w.Do == ttl.Replace:
			ops = append(ops, clientv3.OpPut(key, string(w.Value), clientv3.WithIgnoreLease()))
		case w.TTL == 0:
			ops = append(ops, clientv3.OpPut(key, string(w.Value), clientv3.WithPrevKV()))
		default:
			lease, err := b.client.Grant(ctx, int64(w.TTL/time.Second))
			if err != nil {
				return nil, leases, b.translate(err)
			}
			leases = append(leases, lease.ID)
			// etcd raises a short ttl without a word.
			if granted := time.Duration(lease.TTL) * time.Second; granted != w.TTL {
				return nil, leases, fmt.Errorf("%w: ttl %v of key %q is below this cluster's minimum, %v", ttl.ErrInvalid, w.TTL, w.Key, granted)
			}
			ops = append(ops, clientv3.OpPut(key, string(w.Value), clientv3.WithPrevKV(), clientv3.WithLease(lease.ID)))
		}
	}
	return ops, leases, nil
}

// revoke ends leases that hold no key, so that long ones do not pile up in the cluster.
// It gives up at the first failure: they then end with their ttl.
func (b *Backend) revoke(ctx context.Context, leases ...clientv3.LeaseID) {
	for _, id := range leases {
		if _, err := b.client.Revoke(ctx, id); err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return
		}
	}
}

// revokeReplaced ends the leases of the keys that a transaction has overwritten or removed.
func (b *Backend) revokeReplaced(ctx context.Context, resp *clientv3.TxnResponse) {
	for _, r := range resp.Responses {
		for _, old := range append(r.GetResponseDeleteRange().GetPrevKvs(), r.GetResponsePut().GetPrevKv()) {
			id := clientv3.LeaseID(old.GetLease())
			if id == clientv3.NoLease {
				continue
			}
			// Another program may have written the key, under a lease that it has other keys on.
			if lease, err := b.client.TimeToLive(ctx, id, clientv3.WithAttachedKeys()); err == nil && len(lease.Keys) == 0 {
				b.revoke(ctx, id)
			}
		}
	}
}

// Renew starts the ttl of a key's lease again.
func (b *Backend) Renew(ctx context.Context, key string) error {
	if err := cmp.Or(b.closed(), ttl.Query{Key: key}.Validate()); err != nil {
		return err
	}
	notFound := fmt.Errorf("key %q: %w", key, segment.ErrNotFound)
	for ended := clientv3.NoLease; ; {
		resp, err := b.client.Get(clientv3.WithRequireLeader(ctx), b.opts.Prefix+key)
		if err != nil {
			return b.translate(err)
		}
		if len(resp.Kvs) == 0 {
			return notFound
		}
		id := clientv3.LeaseID(resp.Kvs[0].Lease)
		switch id {
		case clientv3.NoLease:
			return nil
		case ended:
			return notFound
		}
		_, err = b.client.KeepAliveOnce(ctx, id)
		if err == nil {
			return nil
		}
		if !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return b.translate(err)
		}
		ended = id // The key has expired, or has just been written again under another lease.
	}
}
