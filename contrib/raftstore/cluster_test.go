package raftstore_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shale/shale/contrib/raftstore"
)

// A history is the state machine: the set of commands, in the order of their first commit.
type history struct {
	mu       sync.Mutex
	commands []string
	restores int
}

func (h *history) Apply(e *raft.Log) any {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.commands, string(e.Data)) {
		h.commands = append(h.commands, string(e.Data))
	}
	return nil
}

func (h *history) read() (commands []string, restores int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.commands), h.restores
}

func (h *history) Snapshot() (raft.FSMSnapshot, error) {
	commands, _ := h.read()
	return frozen(commands), nil
}

func (h *history) Restore(r io.ReadCloser) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.restores++
	return json.NewDecoder(r).Decode(&h.commands)
}

type frozen []string

func (f frozen) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(f) }
func (frozen) Release()                               {}

// A watchedStore counts the shapes of DeleteRange that raft asks for. It also stages the node's commit
// index before each write, as raft does itself from v1.8 on.
type watchedStore struct {
	*raftstore.Store
	prefixes, suffixes, wholes atomic.Int32
	skipWhole                  atomic.Bool // as if the node died just before the call
	node                       atomic.Pointer[raft.Raft]
}

func (s *watchedStore) StoreLogs(entries []*raft.Log) error {
	if node := s.node.Load(); node != nil {
		if err := s.StageCommitIndex(node.CommitIndex()); err != nil {
			return err
		}
	}
	return s.Store.StoreLogs(entries)
}

func (s *watchedStore) DeleteRange(from, to uint64) error {
	first, _ := s.FirstIndex()
	last, _ := s.LastIndex()
	switch {
	case from > first:
		s.suffixes.Add(1)
	case to < last:
		s.prefixes.Add(1)
	default:
		if s.wholes.Add(1); s.skipWhole.Load() {
			return nil
		}
	}
	return s.Store.DeleteRange(from, to)
}

type node struct {
	*raft.Raft
	id        raft.ServerID
	dir       string
	address   atomic.Value // a raft.ServerAddress, new at each start
	cut       atomic.Bool  // from both of the others
	store     *watchedStore
	history   *history
	transport *raft.NetworkTransport
}

// A cluster is three real nodes in this process, which talk over loopback TCP.
type cluster struct {
	t            *testing.T
	nodes        []*node
	acknowledged []string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t}
	var members raft.Configuration
	for _, id := range []raft.ServerID{"a", "b", "c"} {
		c.nodes = append(c.nodes, &node{id: id, dir: t.TempDir()})
		members.Servers = append(members.Servers, raft.Server{ID: id, Address: raft.ServerAddress(id)})
	}
	for _, n := range c.nodes {
		c.start(n)
		t.Cleanup(func() { c.stop(n) })
	}
	require.NoError(t, c.nodes[0].BootstrapCluster(members).Error())
	return c
}

func (c *cluster) start(n *node) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(c.t, err)
	n.address.Store(listener.Addr().String())
	n.transport = raft.NewNetworkTransportWithLogger(network{listener, c, n}, 3, 5*time.Second, hclog.NewNullLogger())
	n.store, n.history = &watchedStore{Store: open(c.t, filepath.Join(n.dir, "raft"))}, new(history)
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(n.dir, 1, hclog.NewNullLogger())
	require.NoError(c.t, err)

	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.TrailingLogs = n.id, hclog.NewNullLogger(), 5
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 300*time.Millisecond, 300*time.Millisecond, 300*time.Millisecond
	n.Raft, err = raft.NewRaft(config, n.history, n.store, n.store, snapshots, n.transport)
	require.NoError(c.t, err)
	n.store.node.Store(n.Raft)
}

func (c *cluster) stop(n *node) {
	require.NoError(c.t, n.Shutdown().Error())
	require.NoError(c.t, n.store.Close())
}

// A network is one node's raft.StreamLayer. Its addresses are the nodes' ids.
type network struct {
	net.Listener
	c    *cluster
	self *node
}

func (w network) Dial(to raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	peer := w.c.nodes[to[0]-'a']
	address, _ := peer.address.Load().(string)
	conn, err := net.DialTimeout("tcp", address, timeout)
	if err != nil {
		return nil, err
	}
	return link{conn, w.self, peer}, nil
}

type link struct {
	net.Conn
	from, to *node
}

func (l link) Write(b []byte) (int, error) {
	if l.from.cut.Load() || l.to.cut.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	return l.Conn.Write(b)
}

func (c *cluster) eventually(check func(*assert.CollectT)) {
	c.t.Helper()
	require.EventuallyWithT(c.t, check, 30*time.Second, 5*time.Millisecond)
}

// leader returns the leader of the majority.
func (c *cluster) leader() *node {
	var i int
	c.eventually(func(t *assert.CollectT) {
		i = slices.IndexFunc(c.nodes, func(n *node) bool { return !n.cut.Load() && n.State() == raft.Leader })
		require.NotEqual(t, -1, i, "nobody leads")
	})
	return c.nodes[i]
}

func (c *cluster) follower() *node {
	return c.nodes[(slices.Index(c.nodes, c.leader())+1)%len(c.nodes)]
}

// commit has n more commands acknowledged. They are large enough to fill several files.
func (c *cluster) commit(n int) {
	for range n {
		command := fmt.Sprintf("%d%1000s", len(c.acknowledged), "")
		for tries := 0; ; tries++ {
			err := c.leader().Apply([]byte(command), 0).Error()
			if err == nil {
				break
			}
			require.Less(c.t, tries, 20, err)
		}
		c.acknowledged = append(c.acknowledged, command)
	}
}

// snapshot makes each node that is in touch take a snapshot and drop the front of its log.
func (c *cluster) snapshot() {
	for _, n := range c.nodes {
		if !n.cut.Load() {
			c.requireAcknowledged(n)
			require.NoError(c.t, n.Snapshot().Error())
			require.Positive(c.t, n.store.prefixes.Load())
		}
	}
}

func (c *cluster) requireAcknowledged(n *node) {
	c.eventually(func(t *assert.CollectT) {
		commands, _ := n.history.read()
		require.True(t, slices.Equal(c.acknowledged, commands), "%s has %d commands of %d", n.id, len(commands), len(c.acknowledged))
	})
}

// requireEqual checks that each node holds just what was acknowledged, also after all have restarted.
func (c *cluster) requireEqual() {
	check := func() {
		c.commit(1)
		for _, n := range c.nodes {
			c.requireAcknowledged(n)
		}
	}
	check()
	for _, n := range c.nodes {
		c.stop(n)
	}
	for _, n := range c.nodes {
		c.start(n)
	}
	check()
}

func TestDeposedLeaderDropsItsTail(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for dropped, rounds := 0, 0; dropped < 2; rounds++ {
		require.Less(t, rounds, 10, "no node was asked to drop a suffix")
		c.commit(50)
		old := c.leader()
		before := old.store.suffixes.Load()
		old.cut.Store(true)
		var lost []raft.ApplyFuture
		for i := range 100 {
			lost = append(lost, old.Apply(fmt.Appendf(nil, "never committed %d%1000s", i, ""), 0))
		}
		c.commit(20)
		for _, f := range lost {
			require.Error(t, f.Error())
		}
		old.cut.Store(false)
		c.requireAcknowledged(old)
		if old.store.suffixes.Load() > before { // On a busy machine it may have lost its lead too early.
			dropped++
		}
	}
	c.requireEqual()
}

func TestTheSavedCommitIndexCoversOnlyWhatWasCommitted(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.commit(50)
	deposed := c.leader()
	c.requireAcknowledged(deposed)
	deposed.cut.Store(true)
	require.Error(t, deposed.Apply([]byte("never committed"), 0).Error())
	c.commit(20)
	for _, n := range c.nodes {
		c.stop(n)
	}
	var most int
	for _, n := range c.nodes {
		store, replayed := open(t, filepath.Join(n.dir, "raft")), new(history)
		commit, err := store.GetCommitIndex()
		require.NoError(t, err)
		for i := range commit {
			var e raft.Log
			if require.NoError(t, store.GetLog(i+1, &e)); e.Type == raft.LogCommand {
				replayed.Apply(&e)
			}
		}
		require.True(t, slices.Equal(replayed.commands, c.acknowledged[:len(replayed.commands)]), "node %s", n.id)
		most = max(most, len(replayed.commands))
	}
	require.GreaterOrEqual(t, most, len(c.acknowledged)-1, "the last write knew of all before it")
}

// leaveBehind cuts a follower off until the others have dropped the entries that it lacks.
func (c *cluster) leaveBehind() *node {
	c.commit(20)
	lagging := c.follower()
	c.requireAcknowledged(lagging)
	lagging.cut.Store(true)
	c.commit(150)
	c.snapshot()
	return lagging
}

func TestLaggingFollowerIsRestoredFromASnapshot(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	lagging := c.leaveBehind()
	c.commit(20)
	lagging.cut.Store(false)
	c.requireAcknowledged(lagging)

	_, restores := lagging.history.read()
	require.Positive(t, restores)
	require.Positive(t, lagging.store.wholes.Load())
	first, err := lagging.store.FirstIndex()
	require.NoError(t, err)
	require.Greater(t, first, uint64(170))
	c.requireEqual()
}

// Raft saves a snapshot before it clears the log. A node that dies between the two comes back with
// a log that ends before its snapshot, and is then sent entries that would leave a gap.
func TestFollowerThatDiedDuringARestoreCatchesUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	lagging := c.leaveBehind()
	lagging.store.skipWhole.Store(true)
	lagging.cut.Store(false)
	c.eventually(func(t *assert.CollectT) { require.Positive(t, lagging.store.wholes.Load()) })
	c.stop(lagging)
	c.start(lagging)
	c.requireEqual()
}

func TestRecoverClusterEmptiesTheLog(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.commit(20)
	survivor := c.leader()
	for _, n := range c.nodes {
		c.stop(n)
	}

	store := open(t, filepath.Join(survivor.dir, "raft"))
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(survivor.dir, 1, hclog.NewNullLogger())
	require.NoError(t, err)
	config := raft.DefaultConfig()
	config.LocalID = survivor.id
	alone := raft.Configuration{Servers: []raft.Server{{ID: survivor.id, Address: raft.ServerAddress(survivor.id)}}}
	require.NoError(t, raft.RecoverCluster(config, new(history), store, store, snapshots, survivor.transport, alone))
	requireBounds(t, store, 0, 0)
	require.NoError(t, store.Close())

	c.start(survivor)
	c.commit(5)
	c.requireAcknowledged(survivor)
}
