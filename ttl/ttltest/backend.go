package ttltest

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

var backendChecks = []check{
	{"Revisions", revisions},
	{"Conditions", conditions},
	{"Queries", queries},
	{"Refusals", refusals},
	{"OwnBytes", ownBytes},
	{"NoLostUpdate", noLostUpdate},
	{"Events", events},
	{"NoGap", noGap},
	{"StreamClose", streamClose},
	{"Expiry", expiry},
	{"Renew", renew},
	{"ReplaceKeepsTheDeadline", replaceKeepsTheDeadline},
	{"Containers", containers},
}

func revisions(e *env) {
	wantEntry := func(value string, revision, created uint64) {
		e.Helper()
		want := []ttl.Entry{{Key: e.key("a"), Value: []byte(value), Revision: revision, Created: created}}
		if got := e.read(ttl.Query{Key: e.key("a")}); !reflect.DeepEqual(got.Entries, want) || got.Revision < revision {
			e.Fatalf("got %+v, want %+v", got, want)
		}
	}
	created := e.apply(e.put("a", "1", 0), e.put("b", "1", 0))
	wantEntry("1", created, created)
	changed := e.apply(e.put("a", "2", 0))
	wantEntry("2", changed, created)
	replaced := e.apply(e.replace("a", "3"))
	wantEntry("3", replaced, created)
	removed := e.apply(e.remove("a"))
	again := e.apply(e.put("a", "4", 0))
	wantEntry("4", again, again)
	if created == 0 || changed <= created || replaced <= changed || removed <= replaced || again <= removed {
		e.Fatalf("revisions do not ascend: %d %d %d %d %d", created, changed, replaced, removed, again)
	}
	if empty, idle := e.apply(), e.apply(e.remove("absent")); min(empty, idle) < again {
		e.Fatalf("a Txn that changes nothing gave revisions %d and %d after %d", empty, idle, again)
	}
}

func conditions(e *env) {
	created := e.apply(e.put("p/a", "", 0))
	written := e.apply(e.put("p/a", "", 0))
	e.apply(e.put("p/gone", "", 0))
	e.apply(e.remove("p/gone"))
	for i, c := range []struct {
		name     string
		is       ttl.Test
		revision uint64
		holds    bool
	}{
		{"p/a", ttl.Present, 0, true}, {"p/gone", ttl.Present, 0, false},
		{"p/a", ttl.Absent, 0, false}, {"p/gone", ttl.Absent, 0, true}, {"p/", ttl.Absent, 0, true},
		{"p/a", ttl.WrittenAt, written, true}, {"p/a", ttl.WrittenAt, created, false},
		{"p/a", ttl.WrittenAt, 0, false}, {"p/gone", ttl.WrittenAt, 0, true},
		{"p/a", ttl.CreatedAt, created, true}, {"p/a", ttl.CreatedAt, written, false},
		{"p/gone", ttl.CreatedAt, 0, true}, {"p/gone", ttl.CreatedAt, created, false},
	} {
		value := strconv.Itoa(i)
		e.apply(e.remove("x"), e.put("y", "", 0))
		_, err := e.b.Apply(e.ctx, ttl.Txn{
			If:   []ttl.Cond{{Key: e.key("y"), Is: ttl.Present}, {Key: e.key(c.name), Is: c.is, Revision: c.revision}},
			Then: []ttl.Write{e.put("x", value, 0), e.remove("y")},
		})
		if c.holds {
			e.wantErr("case "+value, err, nil)
			e.want("p/a= x=" + value)
		} else {
			e.wantErr("case "+value, err, ttl.ErrConflict)
			e.want("p/a= y=")
		}
	}
	_, err := e.b.Apply(e.ctx, ttl.Txn{Then: []ttl.Write{e.remove("p/a"), e.remove("x"), e.replace("absent", "")}})
	e.wantErr("Replace of an absent key", err, ttl.ErrConflict)
	if len(e.read(ttl.Query{Key: e.key("p/a")}).Entries) != 1 {
		e.Fatal("a Txn that failed made some of its writes")
	}
}

func queries(e *env) {
	for _, name := range []string{"q/c", "q/a", "q/\xff", "q/ab"} {
		e.apply(e.put(name, "1", 0))
	}
	e.apply(e.put("q/c", "2", 0), e.put("q", "1", 0), e.put("q0", "1", 0))
	q := e.key("q/")
	for query, want := range map[ttl.Query]string{
		{Key: q, Prefix: true}:          "q/c=2 q/a=1 q/\xff=1 q/ab=1",
		{Key: q + "a", Prefix: true}:    "q/a=1 q/ab=1",
		{Key: q + "\xff", Prefix: true}: "q/\xff=1",
		{Key: q + "a"}:                  "q/a=1",
		{Key: q}:                        "",
	} {
		if got := e.show(e.read(query).Entries); got != want {
			e.Errorf("%+v gave %q, want %q", query, got, want)
		}
	}
	if n := len(e.read(ttl.Query{Prefix: true}).Entries); n < 6 {
		e.Errorf("the empty prefix gave %d entries, want at least 6", n)
	}
}

func refusals(e *env) {
	ok := e.put("ok", "", 0)
	for what, txn := range map[string]ttl.Txn{
		"an empty key":        {Then: []ttl.Write{ok, {}}},
		"a negative ttl":      {Then: []ttl.Write{ok, e.put("a", "", -time.Second)}},
		"an absurd ttl":       {Then: []ttl.Write{ok, e.put("a", "", ttl.MaxTTL.Truncate(time.Second)+time.Second)}},
		"a ttl for Remove":    {Then: []ttl.Write{ok, {Do: ttl.Remove, Key: e.key("a"), TTL: e.TTL}}},
		"an unknown action":   {Then: []ttl.Write{ok, {Do: 99, Key: e.key("a")}}},
		"a key written twice": {Then: []ttl.Write{ok, ok}},
		"an unknown test":     {If: []ttl.Cond{{Key: e.key("a")}}, Then: []ttl.Write{ok}},
	} {
		_, err := e.b.Apply(e.ctx, txn)
		e.wantErr(what, err, ttl.ErrInvalid)
	}
	_, err := e.b.Read(e.ctx, ttl.Query{})
	e.wantErr("a Query for the empty key", err, ttl.ErrInvalid)
	_, _, err = e.b.Observe(e.ctx, ttl.Query{})
	e.wantErr("Observe of the empty key", err, ttl.ErrInvalid)
	ended, cancel := context.WithCancel(e.ctx)
	cancel()
	_, err = e.b.Apply(ended, ttl.Txn{Then: []ttl.Write{ok}})
	e.wantErr("a context that has ended", err, context.Canceled)
	e.want("")
}

func ownBytes(e *env) {
	_, first := e.observe(e.all())
	_, second := e.observe(e.all())
	w := e.put("a", "value", 0)
	e.apply(w)
	clear(w.Value)
	clear(e.read(e.all()).Entries[0].Value)
	clear(e.expect(first, ttl.Created, "a", "value").Value)
	e.expect(second, ttl.Created, "a", "value")
	e.want("a=value")
}

func noLostUpdate(e *env) {
	const writers, each = 4, 10
	e.apply(e.put("n", "0", 0))
	increment := func() error {
		s, err := e.b.Read(e.ctx, ttl.Query{Key: e.key("n")})
		if err != nil || len(s.Entries) != 1 {
			return errors.Join(err, errors.New("the counter cannot be read"))
		}
		n, _ := strconv.Atoi(string(s.Entries[0].Value)) // A wrong value shows in the sum.
		_, err = e.b.Apply(e.ctx, ttl.Txn{
			If:   []ttl.Cond{{Key: e.key("n"), Is: ttl.WrittenAt, Revision: s.Entries[0].Revision}},
			Then: []ttl.Write{e.put("n", strconv.Itoa(n+1), 0)},
		})
		return err
	}
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for done := 0; done < each; {
				if err := increment(); err == nil {
					done++
				} else if !errors.Is(err, ttl.ErrConflict) {
					e.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	e.want("n=" + strconv.Itoa(writers*each))
}

func events(e *env) {
	e.apply(e.put("p/old", "0", 0))
	_, prefix := e.observe(ttl.Query{Key: e.key("p/"), Prefix: true})
	_, exact := e.observe(ttl.Query{Key: e.key("p/a")})
	e.expectSilence(prefix, e.TTL/20)

	created := e.apply(e.put("p/ab", "1", 0), e.put("outside", "", 0), e.put("p/a", "1", 0))
	changed := e.apply(e.put("p/a", "1", 0))
	e.apply(e.remove("p/absent"))
	removed := e.apply(e.remove("p/a"))
	e.expect(prefix, ttl.Created, "p/ab", "1")
	for _, events := range []ttl.Stream{prefix, exact} {
		for _, want := range []ttl.Event{
			{Op: ttl.Created, Value: []byte("1"), Revision: created, Created: created},
			{Op: ttl.Changed, Value: []byte("1"), Revision: changed, Created: created},
			{Op: ttl.Deleted, Revision: removed},
		} {
			want.Key = e.key("p/a")
			if got := e.next(events, time.Now()); !reflect.DeepEqual(got, want) {
				e.Fatalf("got %+v, want %+v", got, want)
			}
		}
		e.expectSilence(events, e.TTL/20)
	}
}

// noGap observes while a writer counts: each stream must go on from its snapshot.
func noGap(e *env) {
	e.apply(e.put("n", "0", 0))
	counts := make(chan int)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(counts)
	wg.Go(func() {
		for count := range counts {
			if _, err := e.b.Apply(e.ctx, ttl.Txn{Then: []ttl.Write{e.put("n", strconv.Itoa(count), 0)}}); err != nil {
				e.Error(err)
			}
		}
	})
	for count := 1; count < 40; count += 2 {
		counts <- count
		s, events := e.observe(e.all())
		counts <- count + 1
		seen, err := strconv.Atoi(string(s.Entries[0].Value))
		e.must(err)
		for seen++; seen <= count+1; seen++ {
			if got := e.expect(events, ttl.Changed, "n", strconv.Itoa(seen)); got.Revision <= s.Revision {
				e.Fatalf("an event of revision %d follows a snapshot of revision %d", got.Revision, s.Revision)
			}
		}
		e.must(events.Close())
	}
}

func streamClose(e *env) {
	_, events := e.observe(e.all())
	woken := make(chan error)
	go func() {
		_, err := events.Next(e.ctx)
		woken <- err
	}()
	time.Sleep(e.TTL / 20)
	e.must(events.Close())
	e.wantErr("a Next that waited", <-woken, segment.ErrClosed)
	e.apply(e.put("a", "", 0))
	_, err := events.Next(e.ctx)
	e.wantErr("Next after Close", err, segment.ErrClosed)
}

func expiry(e *env) {
	e.apply(e.put("kept", "1", e.TTL))
	e.apply(e.put("kept", "2", 0))
	start := time.Now()
	written := e.apply(e.put("a", "1", e.TTL))
	end := time.Now()
	_, events := e.observe(e.all())
	if got := e.expectExpiry(events, "a", start.Add(e.TTL), end.Add(e.TTL)); got.Revision <= written {
		e.Fatalf("a key of revision %d expired at revision %d", written, got.Revision)
	}
	e.wantErr("Renew after expiry", e.b.Renew(e.ctx, e.key("a")), segment.ErrNotFound)
	e.must(e.b.Renew(e.ctx, e.key("kept")))
	e.expectSilence(events, e.TTL/2)
	e.want("kept=2")
}

// renew also shows that the keys of one Txn have a ttl each.
func renew(e *env) {
	start := time.Now()
	written := e.apply(e.put("a", "", e.TTL), e.put("left", "", e.TTL))
	_, events := e.observe(ttl.Query{Key: e.key("a")})
	var before, after time.Time
	for time.Since(start) <= e.TTL+e.Slack {
		e.expectSilence(events, e.TTL/4)
		before = time.Now()
		e.must(e.b.Renew(e.ctx, e.key("a")))
		after = time.Now()
	}
	if got := e.read(e.all()).Entries; len(got) != 1 || got[0].Key != e.key("a") || got[0].Revision != written {
		e.Fatalf("got %+v, want only the renewed key, at revision %d", got, written)
	}
	e.expectExpiry(events, "a", before.Add(e.TTL), after.Add(e.TTL))
}

func replaceKeepsTheDeadline(e *env) {
	start := time.Now()
	e.apply(e.put("a", "1", e.TTL))
	end := time.Now()
	time.Sleep(e.TTL / 2)
	e.apply(e.replace("a", "2"))
	_, events := e.observe(e.all())
	e.expectExpiry(events, "a", start.Add(e.TTL), end.Add(e.TTL))
}

func containers(e *env) {
	container := func(name string) ttl.Write { return ttl.Write{Do: ttl.PutContainer, Key: e.key(name)} }
	if !e.b.HasContainers() {
		_, err := e.b.Apply(e.ctx, ttl.Txn{Then: []ttl.Write{container("a")}})
		e.wantErr("PutContainer", err, ttl.ErrInvalid)
		return
	}
	e.apply(container("a"), container("a/b"), container("unused"), e.put("a/b/x", "", 0), e.put("a/b/y", "", 0), e.put("ab", "", 0))
	e.apply(e.remove("a/b/x"))
	e.apply(e.remove("a/b/y"), e.put("a/b/z", "", e.TTL))
	e.want("a= a/b= a/b/z= ab= unused=")
	time.Sleep(e.TTL + e.Slack)
	e.want("ab= unused=")
}
