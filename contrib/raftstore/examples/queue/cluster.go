package main

import (
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// nodeEnv makes this program a node, and names its folder.
const nodeEnv = "SHALE_RAFT_NODE"

// A cluster is the three processes and their one client.
type cluster struct {
	dir    string
	nodes  map[string]process // those that run
	leader string             // the last to accept a request
	lastID uint64
}

// A process takes calls on its standard input, and so ends with its parent.
type process struct {
	cmd *exec.Cmd
	*rpc.Client
}

type pipe struct {
	io.Reader
	io.WriteCloser
}

func startCluster(dir string) (*cluster, error) {
	c := &cluster{dir: dir, nodes: map[string]process{}, leader: names[0]}
	for _, name := range names {
		if err := c.start(name); err != nil {
			c.killAll()
			return nil, err
		}
	}
	return c, nil
}

func (c *cluster) start(name string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), nodeEnv+"="+filepath.Join(c.dir, name)), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.nodes[name] = process{cmd, rpc.NewClient(pipe{out, in})}
	return nil
}

// kill is kill -9.
func (c *cluster) kill(name string) {
	_ = c.nodes[name].cmd.Process.Kill()
	_ = c.nodes[name].cmd.Wait() // Reports the kill.
	delete(c.nodes, name)
}

func (c *cluster) killAll() {
	for name := range c.nodes {
		c.kill(name)
	}
}

func (c *cluster) add(item string) error {
	_, err := c.do(Request{Item: item})
	return err
}

// take returns "" if the queue is empty.
func (c *cluster) take() (string, error) { return c.do(Request{Take: true}) }

// do tries the nodes in turn until one accepts the request.
func (c *cluster) do(r Request) (taken string, err error) {
	c.lastID++
	r.ID = c.lastID
	err = retry(func() error {
		err := fmt.Errorf("%s is down", c.leader)
		if node, up := c.nodes[c.leader]; up {
			err = node.Call("Node.Do", r, &taken)
		}
		if err != nil {
			c.leader = names[(slices.Index(names, c.leader)+1)%len(names)]
		}
		return err
	})
	return taken, err
}

// agreed waits until every node has applied the last request and holds the same items.
func (c *cluster) agreed() (items []string, err error) {
	err = retry(func() error {
		for i, name := range names {
			var s State
			if err := c.nodes[name].Call("Node.State", struct{}{}, &s); err != nil {
				return err
			}
			if s.LastID != c.lastID || i > 0 && !slices.Equal(s.Items, items) {
				return fmt.Errorf("%s differs, with %d items after request %d of %d", name, len(s.Items), s.LastID, c.lastID)
			}
			items = s.Items
		}
		return nil
	})
	return items, err
}

// retry outlasts an election.
func retry(try func() error) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
