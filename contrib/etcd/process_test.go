package etcd_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/shale/shale/contrib/etcd"
	"github.com/shale/shale/lease"
	"github.com/shale/shale/ttl"
)

// roleVar makes the test binary play a client process.
const roleVar = "SHALE_ETCD_ROLE"

const workSlots, workers, rounds = 3, 3, 10

// play is a client process. It reports on standard output, and ends when its input does.
func play(role, address, prefix string) error {
	client, err := dial(address)
	if err != nil {
		return err
	}
	b, err := etcd.New(client, etcd.Options{Prefix: prefix})
	if err != nil {
		return err
	}
	failed := make(chan error)
	go func() {
		if err := map[string]func(*etcd.Backend) error{"hold": hold, "work": work}[role](b); err != nil {
			failed <- err
		}
	}()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		failed <- errors.Join(err, errors.New("the test has ended"))
	}()
	return <-failed
}

// hold keeps a node and the only slot.
func hold(b *etcd.Backend) error {
	node, err := ttl.StartNode(b, "/holder", nil, ttl.NodeOptions{TTL: life})
	if err != nil {
		return err
	}
	if err := node.WaitCreated(context.Background()); err != nil {
		return err
	}
	q, err := lease.New(queueOptions(b, 1))
	if err != nil {
		return err
	}
	l, err := q.Enqueue(context.Background(), "holder", 0)
	if err != nil {
		return err
	}
	fmt.Println("held", l.Fence())
	<-l.Lost()
	fmt.Println("lost", time.Now().UnixNano())
	return nil
}

// work takes slots over and over, and says so while it holds them.
func work(b *etcd.Backend) error {
	opts := queueOptions(b, workSlots)
	opts.TTL = time.Minute
	q, err := lease.New(opts)
	if err != nil {
		return err
	}
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			for round := 0; round < rounds && errs[i] == nil; round++ {
				var l *lease.Lease
				if l, errs[i] = q.Enqueue(context.Background(), "worker", 0); errs[i] == nil {
					fmt.Println("in", l.Fence())
					time.Sleep(30 * time.Millisecond)
					fmt.Println("out", l.Fence())
					errs[i] = l.Release()
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// A report is one pipe that client processes write their lines to, so it has them in their true order.
type report struct {
	t     *testing.T
	pipe  *os.File
	lines chan string
}

func newReport(t *testing.T) *report {
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	lines := make(chan string, 1000)
	go func() {
		defer r.Close()
		for scanner := bufio.NewScanner(r); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	return &report{t, w, lines}
}

func (r *report) spawn(role, address, prefix string) *os.Process {
	cmd := exec.CommandContext(r.t.Context(), os.Args[0], address, prefix)
	cmd.Env = append(os.Environ(), roleVar+"="+role)
	cmd.Stdout, cmd.Stderr = r.pipe, r.pipe
	_, err := cmd.StdinPipe()
	must(r.t, err)
	must(r.t, cmd.Start())
	r.t.Cleanup(func() { _ = cmd.Wait() }) // It was killed.
	return cmd.Process
}

func (r *report) next() (word string, number uint64) {
	r.t.Helper()
	select {
	case line := <-r.lines:
		if _, err := fmt.Sscan(line, &word, &number); err != nil {
			r.t.Fatalf("a client said %q", line)
		}
	case <-time.After(patience):
		r.t.Fatal("the clients are silent")
	}
	return word, number
}

func TestProcessesNeverExceedTheSlots(t *testing.T) {
	t.Parallel()
	const processes = 3
	r, prefix := newReport(t), newPrefix()
	for range processes {
		r.spawn("work", common.address(), prefix)
	}
	running, most, fences := 0, 0, map[uint64]bool{}
	for range 2 * processes * workers * rounds {
		if word, fence := r.next(); word == "in" {
			running++
			fences[fence] = true
		} else {
			running--
		}
		most = max(most, running)
	}
	if most != workSlots || len(fences) != processes*workers*rounds {
		t.Fatalf("at most %d ran at once in %d slots, with %d different fences", most, workSlots, len(fences))
	}
}

func TestAKilledHoldersSlotAndNodeGoAfterTheirTTL(t *testing.T) {
	t.Parallel()
	r, prefix := newReport(t), newPrefix()
	holder := r.spawn("hold", common.address(), prefix)
	_, fence := r.next()
	b := newBackend(t, newClient(t, common.address()), prefix)
	waiter := enqueue(t, newQueue(t, common.address(), prefix, 1), "waiter")

	time.Sleep(life + life/4)
	if len(waiter) > 0 || len(read(t, b, "/holder")) != 2 {
		t.Fatal("the living holder lost its slot or its node")
	}
	killed := time.Now()
	must(t, holder.Kill())
	a := <-waiter
	must(t, a.err)
	if after := a.at.Sub(killed); after < life/4 || a.Fence() <= fence {
		t.Fatalf("admitted %v after the kill, with fence %d after %d", after, a.Fence(), fence)
	}
	must(t, a.Release())
	eventually(t, "only the waiter's member is left", func() bool { return len(read(t, b, "")) == 1 })
}

func TestAHolderThatIsCutOffLearnsItFirst(t *testing.T) {
	t.Parallel()
	r, prefix, link := newReport(t), newPrefix(), newLink(t, common)
	r.spawn("hold", link.address(), prefix)
	r.next()
	waiter := enqueue(t, newQueue(t, common.address(), prefix, 1), "waiter")

	link.cut()
	a := <-waiter
	must(t, a.err)
	if _, lost := r.next(); int64(lost) >= a.at.UnixNano() {
		t.Fatalf("the holder learned it %v after another was admitted", time.Unix(0, int64(lost)).Sub(a.at))
	}
	must(t, a.Release())
}
