package etcd_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/shale/shale/contrib/etcd"
	"github.com/shale/shale/lease"
)

const (
	// life is the ttl of the tests, long enough for a busy machine to renew in time.
	life = 4 * time.Second
	// patience bounds the wait for what must happen.
	patience = 20 * time.Second
)

// common is the server of the tests that do not stop or compact it.
var common *server

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVar); role != "" {
		log.Fatal(play(role, os.Args[1], os.Args[2]))
	}
	// The tests mostly wait for a ttl, so more can run at once than there are CPUs.
	if err := flag.Set("test.parallel", "32"); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	dir, err := os.MkdirTemp("", "shale-etcd")
	if err != nil {
		log.Fatal(err)
	}
	// Only the benchmarks wait for the disk.
	common = &server{dir: dir, sync: flag.Lookup("test.bench").Value.String() != ""}
	if err := common.start(); err != nil {
		log.Fatal(err)
	}
	m.Run()
	common.stop()
	if err := os.RemoveAll(dir); err != nil {
		log.Fatal(err)
	}
}

// A server is a member of an etcd cluster, on loopback.
type server struct {
	name  string
	peers map[string]string // the address of each member by name; nil if it is the only one
	dir   string
	sync  bool
	quota int64
	etcd  *embed.Etcd
	addr  atomic.Pointer[string] // another at each start
}

func (s *server) start() error {
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg := embed.NewConfig()
	cfg.Dir, cfg.UnsafeNoFsync, cfg.QuotaBackendBytes = s.dir, !s.sync, s.quota
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = anyPort, anyPort
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = anyPort, anyPort
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	if s.peers != nil {
		own := []url.URL{{Scheme: "http", Host: s.peers[s.name]}}
		cfg.Name, cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = s.name, own, own
		var members []string
		for name, address := range s.peers {
			members = append(members, name+"=http://"+address)
		}
		cfg.InitialCluster = strings.Join(members, ",")
	}
	cfg.EnableGRPCGateway = false
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	e, err := embed.StartEtcd(cfg)
	if err != nil {
		return err
	}
	select {
	case <-e.Server.ReadyNotify():
	case <-time.After(patience):
		e.Close()
		return errors.New("etcd did not start")
	}
	s.etcd = e
	s.addr.Store(new(e.Clients[0].Addr().String()))
	return nil
}

func (s *server) stop() { s.etcd.Close() }

func (s *server) address() string { return *s.addr.Load() }

// ownServer starts a server for one test.
func ownServer(t *testing.T, quota int64) *server {
	s := &server{dir: t.TempDir(), quota: quota}
	must(t, s.start())
	t.Cleanup(s.stop)
	return s
}

// ownCluster starts three members for one test.
func ownCluster(t *testing.T) []*server {
	peers := map[string]string{}
	var servers []*server
	var ports []net.Listener
	for _, name := range []string{"a", "b", "c"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		peers[name], ports = l.Addr().String(), append(ports, l)
		servers = append(servers, &server{name: name, peers: peers, dir: t.TempDir()})
	}
	errs := make([]error, len(servers))
	var wg sync.WaitGroup
	for i, s := range servers {
		wg.Go(func() {
			if errs[i] = errors.Join(ports[i].Close(), s.start()); errs[i] == nil {
				t.Cleanup(s.stop)
			}
		})
	}
	wg.Wait()
	must(t, errors.Join(errs...))
	return servers
}

// A link carries a client's connections to a server, wherever that listens now, and can be cut.
type link struct {
	net.Listener
	mu    sync.Mutex
	isCut bool
	conns []net.Conn
}

func newLink(t *testing.T, to *server) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &link{Listener: listener}
	var wg sync.WaitGroup
	carry := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from) // It ends with the connection.
	}
	wg.Go(func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			l.mu.Lock()
			var far net.Conn
			if !l.isCut {
				far, _ = net.Dial("tcp", to.address()) // A failure is passed on by closing near.
			}
			if far == nil {
				_ = near.Close()
			} else {
				l.conns = append(l.conns, near, far)
				wg.Go(func() { carry(near, far) })
				wg.Go(func() { carry(far, near) })
			}
			l.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		must(t, l.Close())
		l.cut()
		wg.Wait()
	})
	return l
}

func (l *link) address() string { return l.Addr().String() }

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isCut = true
	for _, c := range l.conns {
		_ = c.Close() // It may be closed already.
	}
	l.conns = nil
}

func (l *link) mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isCut = false
}

func dial(address string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
}

func newClient(t testing.TB, address string) *clientv3.Client {
	client, err := dial(address)
	must(t, err)
	t.Cleanup(func() { _ = client.Close() }) // The test may have closed it.
	return client
}

var prefixes atomic.Int64

// newPrefix returns a prefix that no other test has, however often they are run.
func newPrefix() string { return "/test" + strconv.FormatInt(prefixes.Add(1), 10) + ":" }

func newBackend(t testing.TB, client *clientv3.Client, prefix string) *etcd.Backend {
	b, err := etcd.New(client, etcd.Options{Prefix: prefix})
	must(t, err)
	return b
}

func queueOptions(b *etcd.Backend, slots int) lease.Options {
	return lease.Options{Backend: b, TTL: life, Pools: []lease.Pool{{Slots: slots}}, Logger: slog.New(slog.DiscardHandler)}
}

// newQueue returns a queue with a client of its own.
func newQueue(t testing.TB, address, prefix string, slots int) *lease.Queue {
	q, err := lease.New(queueOptions(newBackend(t, newClient(t, address), prefix), slots))
	must(t, err)
	t.Cleanup(func() { _ = q.Close() }) // The test may have cut it off.
	return q
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got error %v, want %v", what, err, want)
	}
}
