package ttltest

import (
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

var nodeChecks = []check{
	{"NodeLivesAndGoes", nodeLivesAndGoes},
	{"NodeComesBack", nodeComesBack},
	{"NodeWithTwoOwners", nodeWithTwoOwners},
	{"NodeWithoutParents", nodeWithoutParents},
	{"NodeDelete", nodeDelete},
}

func (e *env) start(name, data string, noParents bool) *ttl.Node {
	e.Helper()
	n, err := ttl.StartNode(e.b, e.key(name), []byte(data), ttl.NodeOptions{TTL: e.TTL, NoParents: noParents})
	e.must(err)
	e.Cleanup(func() { e.must(n.Close()) })
	return n
}

func (e *env) node(name, data string) *ttl.Node {
	e.Helper()
	n := e.start(name, data, false)
	e.must(n.WaitCreated(e.ctx))
	return n
}

func nodeLivesAndGoes(e *env) {
	n := e.node("n", "data")
	e.want("n=data n/touch=")
	_, events := e.observe(ttl.Query{Key: e.key("n")})
	e.expectSilence(events, e.TTL*5/4+e.Slack)
	e.must(n.Close())
	closed := time.Now()
	e.want("n=data n/touch=")
	e.expectExpiry(events, "n", closed, closed.Add(e.TTL))
	time.Sleep(e.Slack)
	e.want("")
}

func nodeComesBack(e *env) {
	n := e.node("n", "old")
	_, events := e.observe(ttl.Query{Key: e.key("n")})
	e.must(n.SetData(e.ctx, []byte("new")))
	e.expect(events, ttl.Changed, "n", "new")
	e.apply(e.remove("n/touch"), e.remove("n"))
	e.expect(events, ttl.Deleted, "n", "")
	e.expect(events, ttl.Created, "n", "new")
	e.want("n=new n/touch=")
}

func nodeWithTwoOwners(e *env) {
	x, y := e.node("n", "x"), e.node("n", "y")
	_, events := e.observe(ttl.Query{Key: e.key("n")})
	e.must(x.Close())
	e.expectSilence(events, e.TTL*5/4+e.Slack)
	e.want("n=y n/touch=")
	if got := string(x.Data()); got != "x" {
		e.Fatalf("the first owner's Data is %q, want its own", got)
	}
	e.must(y.Close())
	e.expectExpiry(events, "n", time.Now(), time.Now().Add(e.TTL))
}

func nodeWithoutParents(e *env) {
	n := e.start("a/n", "data", true)
	e.wantErr("WaitCreated", n.WaitCreated(e.ctx), segment.ErrNotFound)
	e.wantErr("SetData", n.SetData(e.ctx, nil), ttl.ErrNotCreated)
	e.want("")

	_, events := e.observe(ttl.Query{Key: e.key("a/n")})
	e.apply(ttl.Write{Key: e.root}, e.put("a", "", 0))
	e.next(events, time.Now().Add(e.TTL/2))
	e.want("a= a/n=data a/n/touch=")
}

func nodeDelete(e *env) {
	n := e.node("a/n", "data")
	e.must(n.Delete(e.ctx))
	e.want("")
	e.wantErr("SetData after Delete", n.SetData(e.ctx, nil), segment.ErrClosed)
	time.Sleep(e.TTL * 3 / 4)
	e.want("")
}
