package ttl_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// startNode starts a node with a ttl of 1000 ms, which is touched every 500.
func (f *fixture) startNode(b ttl.Backend, path, data string, opts ttl.NodeOptions) *ttl.Node {
	f.Helper()
	opts.TTL = time.Second
	n, err := ttl.StartNode(b, path, []byte(data), opts)
	f.must(err)
	f.Cleanup(func() { f.must(n.Close()) })
	synctest.Wait()
	return n
}

func (f *fixture) node(path, data string) *ttl.Node {
	f.Helper()
	n := f.startNode(f.s, path, data, ttl.NodeOptions{})
	f.must(n.WaitCreated(f.Context()))
	return n
}

// A link is a backend behind a connection that can break.
type link struct {
	ttl.Backend
	down   atomic.Bool
	stall  atomic.Int64 // how long Renew takes, whatever its context says
	stream atomic.Pointer[ttl.Stream]
}

var errDown = errors.New("the link is down")

func (l *link) Renew(ctx context.Context, key string) error {
	if l.down.Load() {
		return errDown
	}
	time.Sleep(time.Duration(l.stall.Load()))
	return l.Backend.Renew(context.WithoutCancel(ctx), key)
}

func (l *link) Observe(ctx context.Context, q ttl.Query) (ttl.Snapshot, ttl.Stream, error) {
	if l.down.Load() {
		return ttl.Snapshot{}, nil, errDown
	}
	snapshot, events, err := l.Backend.Observe(ctx, q)
	l.stream.Store(&events)
	return snapshot, linkStream{events}, err
}

func (l *link) dropStream() error { return (*l.stream.Load()).Close() }

type linkStream struct{ ttl.Stream }

func (s linkStream) Next(ctx context.Context) (ttl.Event, error) {
	e, err := s.Stream.Next(ctx)
	if errors.Is(err, segment.ErrClosed) {
		err = errDown
	}
	return e, err
}

// The scenarios of Curator's PersistentTtlNode. Here the child comes with the node, and what is due
// goes at once, so no scenario has a sweep.
func TestNodeScenarios(t *testing.T) {
	for name, scenario := range map[string]func(*fixture){
		"T1 touches fire no event": func(f *fixture) {
			f.node("/n", "a")
			f.wantEvents("created /n=a, created /n/touch=")
			for ms := 0; ms <= 5000; ms += 100 {
				f.at(ms).want("/n=a /n/touch=")
			}
			f.wantEvents("")
		},
		"T2 goes a ttl after the last touch": func(f *fixture) {
			n := f.node("/n", "a")
			f.at(1200).must(n.Close())
			f.at(1999).want("/n=a /n/touch=")
			f.events()
			f.at(2000).wantEvents("expired /n/touch, expired /n")
			f.want("")
		},
		"T3 an owner that dies before its first touch leaks nothing": func(f *fixture) {
			n := f.node("/n", "a")
			f.at(300).must(n.Close())
			f.at(999).want("/n=a /n/touch=")
			f.at(1000).want("")
		},
		"T4 a deleted child comes back": func(f *fixture) {
			f.node("/n", "a")
			f.at(600).events()
			f.must(f.s.Delete("/n/touch"))
			f.wantEvents("deleted /n/touch, expired /n, created /n=a, created /n/touch=")
		},
		"T4 and by the next touch, if another child holds the node": func(f *fixture) {
			f.node("/n", "a")
			f.set("/n/other", "", 0)
			f.at(600).must(f.s.Delete("/n/touch"))
			f.at(999).events()
			f.at(1000).wantEvents("created /n/touch=")
		},
		"T5 a deleted node comes back with the latest data": func(f *fixture) {
			n := f.node("/n", "a")
			f.at(600).must(n.SetData(f.Context(), []byte("b")))
			f.at(700).apply(ttl.Write{Do: ttl.Remove, Key: "/n/touch"}, ttl.Write{Do: ttl.Remove, Key: "/n"})
			f.at(700).want("/n=b /n/touch=")
		},
		"T6 ancestors are containers": func(f *fixture) {
			n := f.node("/a/b/c", "a")
			f.wantEvents("created /a=, created /a/b=, created /a/b/c=a, created /a/b/c/touch=")
			f.at(1200).must(n.Close())
			f.at(2000).wantEvents("expired /a/b/c/touch, expired /a/b/c, expired /a/b, expired /a")
		},
		"T6 but one that exists is left as it is": func(f *fixture) {
			f.set("/a", "mine", 0)
			f.must(f.node("/a/b/c", "a").Close())
			f.at(1000).want("/a=mine")
		},
		"T7 without parent creation": func(f *fixture) {
			n := f.startNode(f.s, "/a/b/c", "a", ttl.NodeOptions{NoParents: true})
			f.wantErr(n.WaitCreated(f.Context()), segment.ErrNotFound, `"/a/b"`)
			f.wantErr(n.SetData(f.Context(), nil), ttl.ErrNotCreated, `"/a/b/c"`)
			f.at(5000).wantEvents("")
		},
		"T8 two owners": func(f *fixture) {
			x := f.node("/n", "x")
			f.at(100).node("/n", "y")
			f.at(1200).must(x.Close())
			f.at(5000).want("/n=y /n/touch=")
			f.equal(string(x.Data()), "x")
		},
		"T9 the owner's data is back after a reconnect": func(f *fixture) {
			l := &link{Backend: f.s}
			n := f.startNode(l, "/n", "a", ttl.NodeOptions{})
			f.at(600).events()
			f.apply(ttl.Write{Do: ttl.Replace, Key: "/n", Value: []byte("z")})
			f.at(775).must(l.dropStream())
			f.at(899).wantEvents("changed /n=z")
			f.equal(string(n.Data()), "a")
			f.at(900).want("/n=a /n/touch=")
		},
		"T10 another child holds the node": func(f *fixture) {
			n := f.node("/n", "a")
			f.at(600).set("/n/other", "", 0)
			f.at(1200).must(n.Close())
			f.at(2000).want("/n=a /n/other=")
			f.at(9000).must(f.s.Delete("/n/other"))
			f.want("")
		},
	} {
		t.Run(name, func(t *testing.T) { onFakeTime(t, ttl.Options{}, scenario) })
	}
}

func TestNodeOptions(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		n := f.startNode(f.s, "/n", "a", ttl.NodeOptions{TouchFactor: 10, ChildName: "beat"})
		f.at(350).must(n.Close())
		f.at(1299).want("/n=a /n/beat=")
		f.at(1300).want("")
	})
}

func TestNodeRefusals(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		for _, path := range []string{"", "n", "/", "/n/", "//n", "/a/./b", "/a/..", "/a\x00", "/a\n", "/\xff"} {
			_, err := ttl.StartNode(f.s, path, nil, ttl.NodeOptions{TTL: time.Second})
			f.wantErr(err, ttl.ErrInvalid, "path")
		}
		for opts, name := range map[ttl.NodeOptions]string{
			{}:                                       "TTL",
			{TTL: -1}:                                "TTL",
			{TTL: ttl.MaxTTL + 1}:                    "TTL",
			{TTL: time.Second, TouchFactor: 1}:       "TouchFactor",
			{TTL: time.Second, TouchFactor: -2}:      "TouchFactor",
			{TTL: time.Second, TouchFactor: 1001}:    "TouchFactor",
			{TTL: time.Second, ChildName: "a/touch"}: "ChildName",
		} {
			_, err := ttl.StartNode(f.s, "/n", nil, opts)
			f.wantErr(err, ttl.ErrInvalid, name)
		}
		n := f.startNode(f.s, "/"+strings.Repeat("n", ttl.MaxKeyBytes), "", ttl.NodeOptions{})
		f.wantErr(n.WaitCreated(f.Context()), segment.ErrTooLarge, "key")
		f.want("")
	})
}

func TestOwnerLearnsThatTouchesFail(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		l := &link{Backend: f.s}
		n := f.startNode(l, "/n", "a", ttl.NodeOptions{})
		wantNews := func(ms int, want error) {
			f.Helper()
			changed, _ := n.Health()
			<-changed
			_, err := n.Health()
			f.wantErr(err, want, "")
			f.equal(time.Since(f.start).String(), (time.Duration(ms) * time.Millisecond).String())
		}
		l.down.Store(true)
		wantNews(500, errDown)
		f.at(1990).want("")
		l.down.Store(false)
		wantNews(2000, nil)
		f.want("/n=a /n/touch=")

		l.stall.Store(int64(400 * time.Millisecond))
		wantNews(2750, context.DeadlineExceeded)
		wantNews(2900, nil)
		f.must(f.s.Close())
		f.at(3100)
		_, err := n.Health()
		f.wantErr(err, segment.ErrClosed, `"/n"`)
	})
}

func TestNodeCloseWakesWaitCreated(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		l := &link{Backend: f.s}
		l.down.Store(true)
		n := f.startNode(l, "/n", "a", ttl.NodeOptions{})
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		f.wantErr(n.WaitCreated(ctx), context.DeadlineExceeded, errDown.Error())
		time.AfterFunc(time.Second, func() { _ = n.Close() })
		f.wantErr(n.WaitCreated(f.Context()), segment.ErrClosed, "")
		f.wantErr(n.SetData(f.Context(), nil), segment.ErrClosed, "")
	})
}
