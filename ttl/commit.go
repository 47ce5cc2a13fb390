package ttl

import (
	"cmp"
	"slices"
	"time"

	"github.com/shale/shale/internal/journal"
)

// A draft is the write that is being made. Its buffers serve one write after another, so that
// none allocates. It is empty whenever Store.mu is free.
type draft struct {
	changes []change
	ops     []journal.Op
	buf     []byte // the data of ops
}

// A change is what a write does to one item. For Created, the item is not yet in the index.
type change struct {
	op        Op
	item      *item
	value     []byte
	ttl       time.Duration
	deadline  instant
	container bool
}

// add takes buf with an operation's data appended.
func (d *draft) add(kind journal.Kind, id uint64, grown []byte) {
	d.ops = append(d.ops, journal.Op{Kind: kind, ID: id, Data: grown[len(d.buf):]})
	d.buf = grown
}

func (d *draft) reset() {
	if cap(d.buf) > 256<<10 || cap(d.ops) > 8*reapBatch {
		*d = draft{}
	}
	clear(d.changes)
	clear(d.ops)
	d.changes, d.ops, d.buf = d.changes[:0], d.ops[:0], d.buf[:0]
}

// commit writes the draft's changes as the next revision, and applies them. After an error nothing
// has changed.
func (s *Store) commit(now moment) error {
	d := &s.draft
	defer d.reset()
	if len(d.changes) == 0 {
		return nil
	}
	revision := s.revision + 1
	if err := s.reserve(revision); err != nil {
		return err
	}
	s.planContainers()
	var cause Op
	onlyRemoves := true
	for i := range d.changes {
		c := &d.changes[i]
		if !c.op.Gone() {
			h := c.header(revision, now)
			d.add(journal.Put, c.item.id, h.appendTo(d.buf, c.item.key, c.value))
			onlyRemoves = false
			continue
		}
		if c.op != cause {
			cause = c.op
			d.add(journal.Put, counterID, counter{revision, s.ceiling, cause}.appendTo(d.buf))
		}
		if c.item.touched {
			d.add(journal.Delete, c.item.id+1, d.buf)
		}
		d.add(journal.Delete, c.item.id, d.buf)
	}
	if err := s.submit(d.ops, onlyRemoves); err != nil {
		return err
	}
	s.revision = revision
	for i := range d.changes {
		c := &d.changes[i]
		s.apply(c, c.header(revision, now))
	}
	s.arm()
	return nil
}

func (c *change) header(revision uint64, now moment) valueHeader {
	return valueHeader{revision, cmp.Or(c.item.created, revision), c.ttl, now.toWall(c.deadline), c.container}
}

// submit gives operations their place in the journal. Urgent ones work on a full disk.
func (s *Store) submit(ops []journal.Op, urgent bool) error {
	ticket, err := s.journal.Submit(ops, urgent)
	if err == nil {
		s.ticket = uint64(ticket)
	}
	return err
}

// revisionBlock is how many revisions one sync reserves. A restart skips those that are left.
const revisionBlock = 1 << 24

// reserve makes a ceiling durable before a revision above the old one is given out. In any sync
// mode, then, a power cut cannot make the store repeat a fencing number.
func (s *Store) reserve(revision uint64) error {
	if revision <= s.ceiling {
		return nil
	}
	c := counter{revision: s.revision, ceiling: s.revision + revisionBlock}
	if _, err := s.journal.Submit([]journal.Op{{Kind: journal.Put, ID: counterID, Data: c.appendTo(nil)}}, true); err != nil {
		return err
	}
	if err := s.journal.Sync(); err != nil {
		return err
	}
	s.ceiling = c.ceiling
	return nil
}

// planContainers adds the expiry of each container that the changes leave empty. It is part of the
// same write, so no crash can leave one behind.
func (s *Store) planContainers() {
	d := &s.draft
	if s.index.containers == 0 {
		return
	}
	var above []*item
	for _, c := range d.changes {
		if c.op.Gone() {
			for key := range ancestors(c.item.key) {
				if it := s.index.byKey[key]; it != nil && it.container {
					above = append(above, it)
				}
			}
		}
	}
	if len(above) == 0 {
		return
	}
	gone, held := map[*item]bool{}, map[string]bool{}
	for _, c := range d.changes {
		if gone[c.item] = c.op.Gone(); !c.op.Gone() {
			held[c.item.key] = true
			for key := range ancestors(c.item.key) {
				held[key] = true
			}
		}
	}
	// Backwards by key, each container comes after all that lies beneath it.
	slices.SortFunc(above, func(a, b *item) int { return cmp.Compare(b.key, a.key) })
	for _, it := range slices.Compact(above) {
		if !gone[it] && !held[it.key] && s.index.emptied(it.key, func(child *item) bool { return gone[child] }) {
			gone[it] = true
			d.changes = append(d.changes, change{op: Expired, item: it})
		}
	}
}

// apply makes a change in memory, whether it was just written or heard by a follower.
func (s *Store) apply(c *change, h valueHeader) {
	it := c.item
	if c.op.Gone() {
		s.schedule.setDeadline(it, never)
		s.index.remove(it)
		s.removal = s.ticket
		if c.op == Expired {
			s.stats.Expiries++
		} else {
			s.stats.Deletes++
		}
		s.notify(Event{Op: c.op, Key: it.key, Revision: h.revision}, nil)
		return
	}
	if c.op == Created {
		s.index.insert(it)
	}
	it.revision, it.created, it.ttl, it.ticket = h.revision, h.created, h.ttl, s.ticket
	s.index.setContainer(it, h.container)
	s.schedule.setDeadline(it, c.deadline)
	s.stats.Puts++
	s.notify(Event{Op: c.op, Key: it.key, Revision: it.revision, Created: it.created}, c.value)
}
