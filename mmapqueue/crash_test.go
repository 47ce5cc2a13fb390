package mmapqueue

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/segment"
)

func number(n uint64) string { return strconv.FormatUint(n, 10) }

// readItems notes a queue's items in state, each under prefix and its number.
func readItems(q *Queue, prefix string, state crashtest.State) error {
	for item, err := range q.Items(0) {
		if err != nil {
			return err
		}
		state[prefix+number(item.Seq)] = crashtest.Digest(item.Data)
	}
	return nil
}

func addOne(q *Queue, prefix string, r *crashtest.Run) error {
	data := r.Bytes(r.IntN(30 << 10))
	change := crashtest.State{prefix + number(q.end()): crashtest.Digest(data)}
	return r.Do(change, crashtest.Durable, func() error { return errOf(q.Add(data)) })
}

// A pair is a producer, and a consumer that stands for another process.
type pair struct{ near, far *Queue }

// openPair takes over the consumers that exist, since Sync and Close cover only the cursors that a
// Queue owns. Unless they are apart, producer and consumer are one Queue.
func openPair(dir string, apart bool) (p pair, err error) {
	if p.near, err = Open(dir, Options{Storage: durable}); err != nil {
		return p, err
	}
	if p.far = p.near; apart {
		if p.far, err = Open(dir, consumeOnly); err != nil {
			return p, errors.Join(err, p.near.Close())
		}
	}
	_, places, err := p.near.roster.Places()
	for _, place := range places {
		if p.owner(place.Consumer) == nil {
			return p, errors.Join(fmt.Errorf("nobody has made the consumer %q", place.Consumer), p.Close())
		}
		err = errors.Join(err, errOf(p.owner(place.Consumer).Consumer(place.Consumer)))
	}
	if err != nil {
		err = errors.Join(err, p.Close())
	}
	return p, err
}

func (p pair) Close() error { return errors.Join(p.far.Close(), p.near.Close()) }

func (p pair) owner(consumer string) *Queue {
	return map[string]*Queue{"near": p.near, "far": p.far}[consumer]
}

// cursorSubject has each consumer's place under "@" and its name, in a lane of its own.
// The consumer "far" is never deleted, and so decides which items must be there.
func cursorSubject(apart bool) crashtest.Subject[pair] {
	return crashtest.Subject[pair]{
		Steps: 60,
		Open:  func(dir string) (pair, error) { return openPair(dir, apart) },
		Read: func(p pair) (crashtest.State, error) {
			s, err := p.near.Stats()
			state := crashtest.State{}
			for _, c := range s.Consumers {
				state["@"+c.Name] = number(c.First)
			}
			return state, errors.Join(err, readItems(p.near, "", state))
		},
		Lane: func(key string) string { return strings.TrimLeft(key, "0123456789") },
		Hidden: func(found crashtest.State, key string) bool {
			seq, err := strconv.ParseUint(key, 10, 64)
			first, _ := strconv.ParseUint(found["@far"], 10, 64)
			return err == nil && seq < first
		},
		Step: stepWithCursors,
	}
}

func stepWithCursors(p pair, r *crashtest.Run) error {
	name := "far"
	if r.Get("@far") != "" && r.IntN(2) == 0 {
		name = "near"
	}
	q := p.owner(name)
	s, err := p.near.Stats()
	if err != nil {
		return err
	}
	at := func(seq uint64) crashtest.State { return crashtest.State{"@" + name: number(seq)} }
	first, _ := strconv.ParseUint(r.Get("@"+name), 10, 64)
	with := func(call func(*Consumer) error) func() error {
		return func() error {
			c, err := q.Consumer(name)
			if err != nil {
				return err
			}
			return call(c)
		}
	}
	switch op := r.IntN(20); {
	case first == 0:
		return r.Do(at(s.First), crashtest.Durable, with(func(*Consumer) error { return nil }))
	case op < 8 && first <= s.Added:
		return r.Do(at(first+1), crashtest.Cached, with(func(c *Consumer) error { return c.Remove(first) }))
	case op == 8:
		// A leap forward that is cut short can leave the cursor part of the way, at the head.
		to := min(s.First+r.Uint64N(s.Items+1), first+1)
		return r.Do(at(to), crashtest.Durable, with(func(c *Consumer) error { return c.Seek(to) }))
	case op == 9 && name == "near":
		return r.Do(crashtest.State{"@near": ""}, crashtest.Durable, func() error { return q.DeleteConsumer(name) })
	case op == 10:
		return r.Sync(func() error { return errors.Join(p.near.Sync(), p.far.Sync()) })
	}
	return addOne(p.near, "", r)
}

func TestCursorsSurviveCrashes(t *testing.T) {
	cursorSubject(false).Failures(t) // A failure ends the writes of one Queue only.
	s := cursorSubject(true)
	s.Cuts(t)
	s.Kills(t)
	s.PowerCuts(t)
}

// droppingSubject counts a drop as a change of its own, which an add that is cut short may leave.
func droppingSubject() crashtest.Subject[*Queue] {
	const maxItems = 6
	return crashtest.Subject[*Queue]{
		Open: func(dir string) (*Queue, error) {
			return Open(dir, Options{Storage: durable, MaxItems: maxItems, DropOldest: true})
		},
		Read: func(q *Queue) (crashtest.State, error) {
			s, err := q.Stats()
			state := crashtest.State{}
			if s.First > 1 {
				state["gone"] = number(s.First - 1)
			}
			if err == nil && s.Added != s.Removed+s.Dropped+s.Items {
				err = fmt.Errorf("the totals are off: %+v", s)
			}
			return state, errors.Join(err, readItems(q, "", state))
		},
		Lane: func(key string) string { return strings.TrimLeft(key, "0123456789") },
		Hidden: func(found crashtest.State, key string) bool {
			seq, err := strconv.ParseUint(key, 10, 64)
			gone, _ := strconv.ParseUint(found["gone"], 10, 64)
			return err == nil && seq <= gone
		},
		Step: func(q *Queue, r *crashtest.Run) error {
			add := func() error { return addOne(q, "", r) }
			switch {
			case r.IntN(8) == 0:
				return r.Sync(q.Sync)
			case q.Len() < maxItems:
				return add()
			}
			return r.Do(crashtest.State{"gone": number(q.end() - maxItems)}, crashtest.Cached, add)
		},
	}
}

func TestDroppingSurvivesCrashes(t *testing.T) {
	s := droppingSubject()
	s.Cuts(t)
	s.Kills(t)
}

// asideSubject has one lane, so each item must be in exactly one of the two queues.
func asideSubject() crashtest.Subject[*Queue] {
	read := func(q *Queue) (crashtest.State, error) {
		state := crashtest.State{}
		aside, err := Open(filepath.Join(filepath.Dir(q.Path()), "old_"+q.Name()), readOnly)
		if err == nil {
			err = errors.Join(readItems(aside, "aside ", state), aside.Close())
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return state, errors.Join(err, readItems(q, "", state))
	}
	return crashtest.Subject[*Queue]{
		Steps: 25,
		Open:  func(dir string) (*Queue, error) { return Open(dir, Options{Storage: durable}) },
		Read:  read,
		Step: func(q *Queue, r *crashtest.Run) error {
			if r.IntN(5) > 0 {
				return addOne(q, "", r)
			}
			change := crashtest.State{}
			for seq := range q.end() {
				if key := number(seq); r.Get(key)+r.Get("aside "+key) != "" {
					change[key], change["aside "+key] = "", r.Get(key)
				}
			}
			return r.Do(change, crashtest.Durable, func() error { return errOf(q.SetAside("old")) })
		},
	}
}

func TestSetAsideSurvivesCrashes(t *testing.T) {
	s := asideSubject()
	s.Cuts(t)
	s.Failures(t)
	s.Kills(t)
	s.PowerCuts(t)
}

// groupSubject adds to nodes and drops them, which must take all of a node's items or none.
func groupSubject() crashtest.Subject[*Group] {
	prefix := func(q *Queue) string { return q.id.Node[:1] }
	return crashtest.Subject[*Group]{
		Steps: 12,
		Open: func(dir string) (*Group, error) {
			return OpenGroup(dir, hang, GroupOptions{Queue: Options{Storage: durable}})
		},
		Read: func(g *Group) (state crashtest.State, err error) {
			state = crashtest.State{}
			for _, n := range g.nodes {
				for _, q := range n.queues {
					err = errors.Join(err, readItems(q, prefix(q), state))
				}
			}
			return state, err
		},
		Step: func(g *Group, r *crashtest.Run) error {
			name := []string{"a", strings.Repeat("b", 200)}[r.IntN(2)]
			if err := g.Join(name); err != nil {
				return err
			}
			q := g.nodes[name].queues[0]
			if r.IntN(3) > 0 {
				return addOne(q, prefix(q), r)
			}
			change := crashtest.State{}
			for seq := range q.end() {
				change[prefix(q)+number(seq)] = ""
			}
			return r.Do(change, crashtest.Durable, func() error { return g.Drop(name) })
		},
	}
}

func TestAGroupSurvivesCrashes(t *testing.T) {
	s := groupSubject()
	s.Cuts(t)
	s.Kills(t)
}

func TestEachSyncOfACursorOrAMoveIsNeeded(t *testing.T) {
	elsewhere := []string{
		"(*Log).", "MakeDir", "(*Cell).Own", // Package promises tests the log's.
		"in mmapqueue.", "saveHead", "(*Roster).own", "(*Roster).resume", "(*Roster).enrol", "(*Roster).removeConsumer", // See syncs_test.go.
		"(*Roster).prepare", // See handover_test.go.
	}
	t.Run("cursors", func(t *testing.T) { crashtest.Teeth(t, []crashtest.Tester{cursorSubject(true)}, elsewhere...) })
	t.Run("aside", func(t *testing.T) { crashtest.Teeth(t, []crashtest.Tester{asideSubject()}, elsewhere...) })
}

func TestCloseRacesWithEachCall(t *testing.T) {
	ctx, data := context.Background(), make([]byte, 9000)
	s := asideSubject()
	s.Open = func(dir string) (*Queue, error) { return Open(dir, Options{Storage: unsynced, MaxDiskBytes: 1 << 20}) }
	s.CloseRaces(t,
		func(q *Queue) error { return errOf(q.AddWait(ctx, data)) },
		func(q *Queue) error { return errOf(q.Stats()) },
		func(q *Queue) error { return errOf(q.SetAside("old")) },
		func(q *Queue) error { return q.View(0, func(Item) bool { return true }) },
		func(q *Queue) error { return q.Process(ctx, failOn(0), ProcessOptions{Workers: 2}) },
		func(q *Queue) error {
			c, err := q.Consumer("a")
			if err == nil {
				if err = c.Seek(q.end()); errors.Is(err, segment.ErrNotFound) { // It was set aside meanwhile.
					err = nil
				}
			}
			return errors.Join(err, q.DeleteConsumer("a"))
		})
}
