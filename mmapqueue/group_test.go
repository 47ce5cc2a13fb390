package mmapqueue

import (
	"context"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

func openGroup(t *testing.T, dir string, queues int, handle NodeHandler) *Group {
	t.Helper()
	g, err := OpenGroup(dir, handle, GroupOptions{Queues: queues, Queue: Options{Storage: durable}})
	check(t, err)
	t.Cleanup(func() { check(t, g.Close()) })
	return g
}

func hang(ctx context.Context, _ ID, _ []Item) error {
	<-ctx.Done()
	return ctx.Err()
}

// An inbox is what the nodes have received, by node and key, of items of the form "key number".
type inbox struct {
	mu       sync.Mutex
	down     string
	received map[[2]string][]string
}

func (in *inbox) handle(_ context.Context, id ID, items []Item) error {
	time.Sleep(time.Duration(10-id.Number) * time.Millisecond) // Later queues overtake.
	in.mu.Lock()
	defer in.mu.Unlock()
	if id.Node == in.down {
		return errHandler
	}
	for _, item := range items {
		key, number, _ := strings.Cut(string(item.Data), " ")
		in.received[[2]string{id.Node, key}] = append(in.received[[2]string{id.Node, key}], number)
	}
	return nil
}

func (in *inbox) want(t *testing.T, node string, numbers ...string) {
	t.Helper()
	idle(time.Minute)
	in.mu.Lock()
	defer in.mu.Unlock()
	for key := range 20 {
		if got := in.received[[2]string{node, strconv.Itoa(key)}]; !slices.Equal(got, numbers) {
			t.Fatalf("node %s has %q for key %d, want %q", node, got, key, numbers)
		}
	}
}

func broadcast(t *testing.T, g *Group, number string) {
	for key := range 20 {
		check(t, g.Broadcast(strconv.Itoa(key), []byte(strconv.Itoa(key)+" "+number)))
	}
}

func TestAnotherNumberOfQueuesNeitherReordersNorStrands(t *testing.T) {
	for _, queues := range []int{2, 7} {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			in := &inbox{down: "b", received: map[[2]string][]string{}}
			g := openGroup(t, d.Path("g"), 4, in.handle)
			wantQueues := func(node string, want int) {
				t.Helper()
				if got, err := g.Queues(node); len(got) != want {
					t.Fatalf("node %s has %d queues, %v; want %d", node, len(got), err, want)
				}
			}
			check(t, g.Join("a"), g.Join("b"))
			broadcast(t, g, "1")
			in.want(t, "a", "1")
			in.want(t, "b")
			check(t, g.Close())

			in.down = ""
			g = openGroup(t, d.Path("g"), queues, in.handle)
			broadcast(t, g, "2")
			in.want(t, "a", "1", "2")
			in.want(t, "b", "1", "2")
			wantQueues("a", queues)
			wantQueues("b", 4)
			check(t, g.Close())

			g = openGroup(t, d.Path("g"), queues, in.handle)
			wantQueues("b", queues)
		})
	}
}

func TestAKeysQueueIsItsCRC(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		g := openGroup(t, d.Path("g"), 7, hang)
		check(t, g.Join("a"))
		for _, key := range []string{"", "k", "order 66", "\xff\x00"} {
			q, err := g.Queue("a", key)
			if want := (ID{"a", int(crc32.ChecksumIEEE([]byte(key)) % 7)}); err != nil || q.ID() != want {
				t.Errorf("%q goes to %v, %v; want %v", key, q.ID(), err, want)
			}
		}
	})
}

func TestANodeComesBackToItsBacklogUnlessItWasDropped(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		in := &inbox{received: map[[2]string][]string{}}
		g := openGroup(t, d.Path("g"), 2, in.handle)
		check(t, g.Join("a"), g.Join("a"), g.Join("b"), g.Leave("a"), g.Leave("b"))
		broadcast(t, g, "1")
		in.want(t, "a")
		check(t, g.Join("a"), g.Drop("b"))
		for name := range d.Snapshot().Files() {
			if !strings.HasPrefix(name, "g/node-a/") && name != "g/group.lock" {
				t.Errorf("%s is left", name)
			}
		}
		for _, err := range []error{errOf(g.Add("b", "k", nil)), g.Leave("b"), g.Drop("b")} {
			wantErr(t, err, segment.ErrNotFound)
		}
		check(t, g.Join("b"))
		broadcast(t, g, "2")
		in.want(t, "a", "1", "2")
		in.want(t, "b", "2")
		check(t, g.Close())
		for _, err := range []error{errOf(g.Add("a", "k", nil)), g.Broadcast("k", nil), g.Join("c"), g.Drop("a")} {
			wantErr(t, err, segment.ErrClosed)
		}
	})
}

func TestAQueueNeverHasTwoProcessors(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		calls := 0
		g := openGroup(t, d.Path("g"), 1, func(context.Context, ID, []Item) error {
			calls++
			time.Sleep(time.Minute)
			return nil
		})
		check(t, g.Join("a"), errOf(g.Add("a", "k", nil)))
		idle(time.Second)
		check(t, g.Leave("a"), g.Join("a"))
		if idle(time.Hour); calls != 1 {
			t.Errorf("the item was handled %d times", calls)
		}
	})
}

func TestAHandlerMayDropItsOwnNode(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		var g *Group
		g = openGroup(t, d.Path("g"), 2, func(_ context.Context, id ID, _ []Item) error { return g.Drop(id.Node) })
		check(t, g.Join("a"), g.Leave("a"), errOf(g.Add("a", "k", nil)), g.Join("a"))
		if idle(time.Second); len(g.Nodes()) > 0 {
			t.Errorf("%q are left", g.Nodes())
		}
	})
}

func TestAnyTextNamesANode(t *testing.T) {
	parent := crashtest.TempDir(t)
	dir, long := filepath.Join(parent, "g"), strings.Repeat("é", 400)
	names := []string{"", "\x00", ".", "..", "../../up", "/root", "10.0.0.1:80", "A", "CON", "a", "a+b", long + "1", long + "2"}
	g := openGroup(t, dir, 1, hang)
	for _, name := range names {
		check(t, g.Join(name), errOf(g.Add(name, "k", []byte(name))))
	}
	wantErr(t, g.Join(long+long), segment.ErrTooLarge)
	wantErr(t, errOf(OpenGroup(dir, hang, GroupOptions{})), segment.ErrLocked)
	check(t, g.Close())

	g = openGroup(t, dir, 1, hang)
	if !slices.Equal(g.Nodes(), names) {
		t.Fatalf("the nodes are %.20q", g.Nodes())
	}
	for _, name := range names {
		q, err := g.Queue(name, "k")
		check(t, err)
		if item, err := q.Peek(); err != nil || string(item.Data) != name || filepath.Dir(filepath.Dir(q.Path())) != dir {
			t.Errorf("node %.20q has %.20q, %v in %s", name, item.Data, err, q.Path())
		}
		check(t, g.Drop(name))
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("%v are left", left)
	}
}

func TestAGroupRefusesWhatMakesNoSense(t *testing.T) {
	q := open(t, t.TempDir(), Options{})
	wantErr(t, errOf(OpenGroup(q.Path(), hang, GroupOptions{})), segment.ErrFormat)
	for name, opts := range map[string]GroupOptions{
		"Queues": {Queues: -1}, "Workers": {Process: ProcessOptions{Workers: 2}}, "Queue:": {Queue: readOnly},
		"MaxItems": {Queue: Options{MaxItems: -1}}, "Backoff": {Process: ProcessOptions{Backoff: -1}},
	} {
		if _, err := OpenGroup(t.TempDir(), hang, opts); err == nil || !strings.Contains(err.Error(), "option "+name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
