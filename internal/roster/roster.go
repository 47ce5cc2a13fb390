package roster

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Roster is one process's knowledge of a queue's consumers, which may be in any process.
//
// The folder says who they are: each has a cursor file. Whoever changes that, under the gate, then
// rings the bell, a note that the others watch, so that they need not list the folder to be sure.
// The bell's value is the head, which would otherwise fall back when the last consumer is deleted.
type Roster struct {
	log     *engine.Log
	role    Role
	dropped atomic.Uint64 // how far the producer has moved the front past cursors
	moving  *aside        // a move that could not be finished; SetAside's own

	mu      sync.Mutex // taken after the gate, and before the locks of notes and of the log
	closed  bool
	bell    Note      // watched; not open while there is none
	stale   bool      // the bell has rung since the folder was listed
	others  []*Cursor // watched
	owned   []*Cursor
	seeking *Cursor // one whose lock is held along with mu
	head    uint64  // never falls
	told    uint64  // the bell's last value, which can lie behind the log's end
	charged int64   // what the notes take of the quota
}

// A Place is where a consumer stands.
type Place struct {
	Consumer string
	Next     uint64
}

// Log returns the queue's log. Close closes it.
func (r *Roster) Log() *engine.Log { return r.log }

// refresh brings the cursors of other processes up to date. It needs mu.
func (r *Roster) refresh() error {
	if r.closed {
		return engine.ErrClosed
	}
	if r.stale || r.bell.cell == nil || r.rung() {
		return r.relist()
	}
	for _, c := range r.others {
		if c.note.cell != nil {
			c.note.reload()
			c.next = c.note.number()
		}
	}
	return nil
}

// rung reports whether the bell has rung since the folder was listed. It needs mu.
func (r *Roster) rung() bool {
	if r.bell.cell == nil {
		r.stale = r.bell.open(r.log, folder.RosterName, false) == nil
	} else {
		r.stale = r.bell.reload()
	}
	return r.stale
}

// Doubt makes the next look list the folder, in case a file was replaced or removed by hand.
func (r *Roster) Doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stale = true
}

// relist opens the bell and the cursors anew, since any of them may have been replaced.
func (r *Roster) relist() error {
	l := r.log
	if err := r.unwatch(); err != nil {
		return err
	}
	if err := r.bell.open(l, folder.RosterName, false); err != nil && !isLost(err) {
		return err
	}
	files, err := l.FS.List(l.Dir)
	if err != nil {
		return err
	}
	owned := map[string]bool{}
	for _, c := range r.owned {
		owned[c.name] = true
	}
	for _, file := range folder.WithLostCursors(files) {
		name, isCursor := folder.ConsumerOf(file, folder.CursorSuffix)
		if !isCursor || owned[name] {
			continue
		}
		c := &Cursor{roster: r, name: name}
		switch err := c.note.open(l, file, false); {
		case err == nil:
			c.next = c.note.number()
		case errors.Is(err, engine.ErrCorrupt):
			c.next = 1 // It may still need any item.
		case errors.Is(err, fs.ErrNotExist):
			continue
		default:
			return err
		}
		r.others = append(r.others, c)
	}
	const more = 2 + 4 // the ledger and the bell, and room for new consumers when the queue is full
	charge := int64(len(r.others)+len(r.owned)+more) * format.CellSize
	l.Charge(charge - r.charged)
	r.charged, r.stale = charge, false
	return nil
}

func (r *Roster) unwatch() error {
	err := r.bell.Close()
	for _, c := range r.others {
		err = errors.Join(err, c.note.Close())
	}
	r.others, r.stale = nil, true
	return err
}

func find(cursors []*Cursor, name string) *Cursor {
	if i := slices.IndexFunc(cursors, func(c *Cursor) bool { return c.name == name }); i >= 0 {
		return cursors[i]
	}
	return nil
}

// claimed returns the head as the cursors and the bell have it, which after a power cut may lie
// behind the log's end. It needs mu.
func (r *Roster) claimed() (head uint64, err error) {
	// A consumer that comes or goes back rings afterwards, so a look between two rings has missed none
	// that could count on being seen.
	for again := true; again; again = r.rung() {
		if err := r.refresh(); err != nil {
			return 0, err
		}
		head = r.slowest(r.slowest(0, r.owned), r.others)
	}
	if r.bell.cell != nil {
		r.told = r.bell.number()
	}
	return max(head, r.told), nil
}

// at returns a cursor's place. It needs mu.
func (r *Roster) at(c *Cursor) uint64 {
	if c.lock == nil || c == r.seeking {
		return c.next
	}
	next, _ := c.state()
	return next
}

// slowest returns the least of next and the cursors' places, where 0 stands for none. It needs mu.
func (r *Roster) slowest(next uint64, cursors []*Cursor) uint64 {
	for _, c := range cursors {
		if at := r.at(c); at != 0 {
			next = min(cmp.Or(next, at), at)
		}
	}
	return next
}

// Head returns the first item that some consumer still needs. With an error, it may be too early.
func (r *Roster) Head() (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := r.advanceHead()
	return r.head, err
}

// advanceHead needs mu. It also returns the log's end.
func (r *Roster) advanceHead() (end uint64, err error) {
	reach, _ := r.log.Reach() // The last known numbers stand; a read reports the cause.
	claimed, err := r.claimed()
	r.head = max(r.head, reach.Front, min(claimed, reach.End))
	return reach.End, err
}

// Places returns the head, and the consumers by name.
func (r *Roster) Places() (head uint64, places []Place, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	end, err := r.advanceHead()
	for _, c := range slices.Concat(r.owned, r.others) {
		if next := r.at(c); next != 0 {
			places = append(places, Place{c.name, max(min(next, end), r.head)})
		}
	}
	slices.SortFunc(places, func(a, b Place) int { return strings.Compare(a.Consumer, b.Consumer) })
	return r.head, places, err
}

// Find returns where a consumer stands, or the head if it is not in use.
func (r *Roster) Find(consumer string) (next uint64, found bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	end, err := r.advanceHead()
	if c := r.inUse(consumer); c != nil {
		return max(min(r.at(c), end), r.head), true, err
	}
	return r.head, false, err
}

// ring tells the other processes to look again. It needs the gate and mu.
func (r *Roster) ring() error {
	r.stale = true
	return r.storeHead(false)
}

// storeHead needs the gate, mu and a look at the bell under them. It never lowers a bell that lies behind the log's
// end: a producer would use the numbers before it again, and a power cut could bring it back over those items.
func (r *Roster) storeHead(durably bool) error {
	return overwrite(r.log, folder.RosterName, max(r.head, r.told), durably)
}

// Flush makes the cursors that this process owns durable.
func (r *Roster) Flush() (err error) {
	r.mu.Lock()
	owned := slices.Clone(r.owned)
	r.mu.Unlock()
	for _, c := range owned {
		err = cmp.Or(err, c.note.Flush())
	}
	return err
}
