package expiry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// A model is a TTL store in its plainest form.
type model map[string]entry

type entry struct {
	value             string
	revision, created uint64
	ttl, deadline     time.Duration
	container         bool
}

func (m model) String() string {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(m)) {
		e := m[key]
		fmt.Fprintln(&b, key, e.value[:min(1, len(e.value))], len(e.value), e.revision, e.created, e.ttl, e.deadline, e.container)
	}
	return b.String()
}

func (m model) holds(c ttl.Cond) bool {
	e, present := m[c.Key]
	switch c.Is {
	case ttl.Absent:
		return !present
	case ttl.Present:
		return present
	case ttl.WrittenAt:
		return e.revision == c.Revision
	}
	return e.created == c.Revision
}

func (m model) apply(txn ttl.Txn, revision uint64, now time.Duration) (changed bool, err error) {
	if slices.ContainsFunc(txn.If, func(c ttl.Cond) bool { return !m.holds(c) }) ||
		slices.ContainsFunc(txn.Then, func(w ttl.Write) bool { return w.Do == ttl.Replace && m[w.Key].revision == 0 }) {
		return false, ttl.ErrConflict
	}
	before := maps.Clone(m)
	for _, w := range txn.Then {
		e, present := m[w.Key]
		changed = changed || present || w.Do != ttl.Remove
		if e.value, e.revision = string(w.Value), revision; !present {
			e.created = revision
		}
		if w.Do != ttl.Replace {
			e.ttl, e.deadline, e.container = w.TTL, 0, w.Do == ttl.PutContainer
			if w.TTL != 0 {
				e.deadline = now + w.TTL
			}
		}
		if m[w.Key] = e; w.Do == ttl.Remove {
			delete(m, w.Key)
		}
	}
	m.dropEmptied(before)
	return changed, nil
}

func (m model) touch(key string, now time.Duration) error {
	e, present := m[key]
	if !present {
		return segment.ErrNotFound
	}
	if e.ttl != 0 {
		e.deadline = now + e.ttl
		m[key] = e
	}
	return nil
}

func (m model) delete(key string) error {
	if changed, _ := m.apply(ttl.Txn{Then: []ttl.Write{{Do: ttl.Remove, Key: key}}}, 0, 0); !changed {
		return segment.ErrNotFound
	}
	return nil
}

func (m model) expire(now time.Duration) {
	before := maps.Clone(m)
	maps.DeleteFunc(m, func(_ string, e entry) bool { return e.ttl != 0 && e.deadline <= now })
	m.dropEmptied(before)
}

// dropEmptied removes each container that had children before and has none, unless it was written since.
func (m model) dropEmptied(before model) {
	for size := -1; size != len(m); {
		size = len(m)
		maps.DeleteFunc(m, func(key string, e entry) bool {
			return e.container && e == before[key] && before.hasChild(key) && !m.hasChild(key)
		})
	}
}

func (m model) hasChild(parent string) bool {
	for key := range m {
		if strings.HasPrefix(key, parent+"/") {
			return true
		}
	}
	return false
}

// A mirror is a copy of a store that is kept by one listing and its events.
type mirror struct {
	store    *ttl.Store
	mayLag   bool
	events   ttl.Stream
	entries  model
	revision uint64
}

func (m *mirror) compare(want model) error {
	if err := m.catchUp(); err != nil {
		return err
	}
	if !maps.EqualFunc(m.entries, want, func(a, b entry) bool {
		return a.value == b.value && a.revision == b.revision && a.created == b.created
	}) {
		return fmt.Errorf("they add up to\n%v\nand the model holds\n%v", m.entries, want)
	}
	return nil
}

func (m *mirror) catchUp() error {
	if m.events == nil {
		return m.observe()
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for known := m.revision; ; {
		e, err := m.events.Next(ended)
		_, present := m.entries[e.Key]
		switch {
		case errors.Is(err, context.Canceled):
			return nil
		case errors.Is(err, ttl.ErrLagged) && m.mayLag:
			return m.observe()
		case err != nil:
			return err
		case e.Revision <= known || e.Revision < m.revision || present == (e.Op == ttl.Created):
			return fmt.Errorf("%q was %v at revision %d, after %d; present: %v", e.Key, e.Op, e.Revision, m.revision, present)
		case e.Op.Gone():
			delete(m.entries, e.Key)
		default:
			m.entries[e.Key] = entry{value: string(e.Value), revision: e.Revision, created: e.Created}
		}
		m.revision = e.Revision
	}
}

func (m *mirror) observe() error {
	snapshot, events, err := m.store.Observe(context.Background(), ttl.Query{Prefix: true})
	m.events, m.entries, m.revision = events, model{}, snapshot.Revision
	for _, e := range snapshot.Entries {
		m.entries[e.Key] = entry{value: string(e.Value), revision: e.Revision, created: e.Created}
	}
	return err
}
