package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Roster is one process's knowledge of a queue's consumers, which may be in any process.
//
// The folder says who they are: each has a cursor file. Whoever changes that, under the gate, then
// rings the bell, a note that the others watch, so that they need not list the folder to be sure.
// The bell's value is the head, which would otherwise fall back when the last consumer is deleted.
type Roster struct {
	log *Log

	mu      sync.Mutex // taken after the gate and before Log.mu
	closed  bool
	bell    *Note     // watched; nil while there is none
	stale   bool      // the bell has rung since the folder was listed
	cursors []*Cursor // those that this process does not own
	owned   []*Cursor
	head    uint64 // never falls
	charged int64  // what the notes take of the quota
}

// A Place is where a consumer stands.
type Place struct {
	Consumer string
	Next     uint64
}

// Log returns the queue's log. Close closes it.
func (r *Roster) Log() *Log { return r.log }

// refresh brings the cursors of other processes up to date. It needs mu.
func (r *Roster) refresh() error {
	if r.closed {
		return ErrClosed
	}
	if r.stale = r.stale || r.bell == nil || r.bell.reload(); r.stale {
		return r.relist()
	}
	for _, c := range r.cursors {
		if c.note != nil && c.note.reload() {
			c.next.Store(format.ParseNumber(c.note.Value()))
		}
	}
	return nil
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
	var err error
	if r.bell, err = l.watchNote(folder.RosterName); err != nil && !isLost(err) {
		return err
	}
	files, err := l.FS.List(l.Dir)
	if err != nil {
		return err
	}
	for _, file := range folder.WithLostCursors(files) {
		name, isCursor := folder.ConsumerOf(file, folder.CursorSuffix)
		if !isCursor || find(r.owned, name) != nil {
			continue
		}
		c := &Cursor{log: l, name: name}
		switch c.note, err = l.watchNote(file); {
		case err == nil:
			c.next.Store(format.ParseNumber(c.note.Value()))
		case errors.Is(err, ErrCorrupt):
			c.next.Store(1) // It may still need any item.
		case errors.Is(err, fs.ErrNotExist):
			continue
		default:
			return err
		}
		r.cursors = append(r.cursors, c)
	}
	const others = 2 + 4 // the ledger and the bell, and room for new consumers when the queue is full
	charge := int64(len(r.cursors)+len(r.owned)+others) * format.CellSize
	l.supply.used.Add(charge - r.charged)
	r.charged, r.stale = charge, false
	return nil
}

func (r *Roster) unwatch() error {
	err := r.bell.Close()
	for _, c := range r.cursors {
		err = errors.Join(err, c.note.Close())
	}
	r.bell, r.cursors, r.stale = nil, nil, true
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
	// A consumer that comes, or goes back, between the looks at two others is seen the second time.
	for range 2 {
		if err := r.refresh(); err != nil {
			return 0, err
		}
		head = slowest(slowest(head, r.owned), r.cursors)
	}
	if r.bell != nil {
		head = max(head, format.ParseNumber(r.bell.Value()))
	}
	return head, nil
}

// slowest returns the least of next and the cursors' places, where 0 stands for none.
func slowest(next uint64, cursors []*Cursor) uint64 {
	for _, c := range cursors {
		if at := c.next.Load(); at != 0 {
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
	front, end := r.log.written()
	claimed, err := r.claimed()
	r.head = max(r.head, front, min(claimed, end))
	return end, err
}

// written is Bounds, with the records that cannot be read yet.
func (l *Log) written() (front, end uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.refresh() // The last known bounds stand; a read reports the cause.
	return l.state.Front, max(l.state.Front, l.tail.Next)
}

// Places returns the head, and the consumers by name.
func (r *Roster) Places() (head uint64, places []Place, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	end, err := r.advanceHead()
	for _, c := range slices.Concat(r.owned, r.cursors) {
		if next := c.next.Load(); next != 0 {
			places = append(places, Place{c.name, max(min(next, end), r.head)})
		}
	}
	slices.SortFunc(places, func(a, b Place) int { return strings.Compare(a.Consumer, b.Consumer) })
	return r.head, places, err
}

// Shared reports whether another process could move the head, now or once it starts.
func (r *Roster) Shared() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.owned) == 0 || r.refresh() != nil || slowest(0, r.cursors) != 0
}

// Overhead returns what the manifest and the notes take of the quota.
func (r *Roster) Overhead() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.charged + format.CellSize
}

// Own makes this process the one that moves a consumer's cursor, until Close.
// A new consumer starts at the head.
func (r *Roster) Own(name string) (c *Cursor, err error) {
	if len(name) > folder.MaxConsumerName {
		return nil, fmt.Errorf("the name is %w: the limit is %d bytes", ErrTooLarge, folder.MaxConsumerName)
	}
	err = r.gated(func() error {
		c, err = r.own(name)
		return err
	})
	return c, err
}

// own needs the gate and mu.
func (r *Roster) own(name string) (c *Cursor, err error) {
	if c := find(r.owned, name); c != nil {
		return c, nil
	}
	l := r.log
	end, err := r.advanceHead()
	if err != nil {
		return nil, err
	}
	isNew := r.inUse(name) == nil
	c = &Cursor{log: l, name: name}
	if c.lock, err = l.enrol(name, r.head); errors.Is(err, ErrLocked) {
		return nil, err
	}
	if err == nil {
		c.note, err = l.OwnNote(folder.ConsumerFile(name, folder.CursorSuffix), format.AppendNumber(nil, r.head))
	}
	if err == nil {
		// A power cut can keep a cursor and lose the items before it. Their numbers come again.
		err = c.place(min(max(format.ParseNumber(c.note.Value()), r.head), end))
	}
	if err == nil {
		err = r.ring()
	}
	if err == nil {
		r.owned = append(r.owned, c)
		return c, nil
	}
	r.stale = true
	if err = errors.Join(err, c.release(err)); isNew { // Or it would hold items back for nobody.
		err = errors.Join(err, l.failOn(l.removeConsumer(name)), l.failOn(l.FS.SyncDir(l.Dir)))
	}
	return nil, err
}

// inUse returns a consumer's cursor, or nil. It needs mu.
func (r *Roster) inUse(name string) *Cursor {
	if c := cmp.Or(find(r.owned, name), find(r.cursors, name)); c != nil && c.next.Load() != 0 {
		return c
	}
	return nil
}

var errConsumerLocked = fmt.Errorf("its cursor is %w", ErrLocked)

// enrol takes a consumer's lock. It first gives a new consumer its cursor, at next. It needs the gate.
func (l *Log) enrol(name string, next uint64) (io.Closer, error) {
	if !l.HasLock(name) {
		note, err := l.OwnNote(folder.ConsumerFile(name, folder.CursorSuffix), format.AppendNumber(nil, next))
		if err != nil {
			return nil, err
		}
		if err := errors.Join(note.Close(), l.failOn(l.FS.SyncDir(l.Dir))); err != nil {
			return nil, err
		}
	}
	return lockConsumer(&l.Folder, name)
}

func lockConsumer(d *folder.Folder, name string) (io.Closer, error) {
	lock, err := d.FS.Lock(d.Path(folder.ConsumerFile(name, folder.LockSuffix)))
	if errors.Is(err, ErrLocked) {
		err = errConsumerLocked
	}
	return lock, err
}

// ring tells the other processes to list the folder again, and makes its names durable.
// It needs the gate and mu.
func (r *Roster) ring() error {
	r.stale = true
	head := format.AppendNumber(nil, r.head)
	bell, err := r.log.OwnNote(folder.RosterName, head)
	if err != nil {
		return err
	}
	if err = bell.Store(head); err == nil {
		err = bell.Flush()
	}
	if err = errors.Join(err, bell.Close()); err != nil {
		return err
	}
	return r.log.failOn(r.log.FS.SyncDir(r.log.Dir))
}

// Seek durably moves a cursor that this process owns, to the head or behind it.
func (r *Roster) Seek(c *Cursor, next uint64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	end, err := r.advanceHead()
	if err != nil {
		return err
	}
	if next < r.head || next > end {
		return fmt.Errorf("item %d: %w: a cursor can stand from %d to %d", next, ErrNotFound, r.head, end)
	}
	return c.place(next)
}

// Delete durably deletes a consumer that no other process owns.
func (r *Roster) Delete(name string) error {
	return r.gated(func() error {
		if err := r.refresh(); err != nil {
			return err
		}
		c := r.inUse(name)
		if c == nil {
			return ErrNotFound
		}
		if c.lock == nil {
			lock, err := lockConsumer(&r.log.Folder, name)
			if err != nil {
				return err
			}
			if err := lock.Close(); err != nil { // The gate keeps others from taking it.
				return err
			}
		}
		// The head is saved first, or a crash would bring back what this consumer alone had removed.
		if _, err := r.advanceHead(); err != nil {
			return err
		}
		if err := errors.Join(r.ring(), r.disown(c), r.unwatch()); err != nil {
			return err
		}
		if err := r.log.failOn(r.log.removeConsumer(name)); err != nil {
			return err
		}
		return r.log.failOn(r.ring())
	})
}

func (r *Roster) disown(c *Cursor) error {
	i := slices.Index(r.owned, c)
	if i < 0 {
		return nil
	}
	r.owned, r.stale = slices.Delete(r.owned, i, i+1), true
	return c.release(fmt.Errorf("consumer %q: %w: it was deleted", c.name, ErrNotFound))
}

// removeConsumer keeps the files of the unnamed consumer, so that it can begin on a full disk.
func (l *Log) removeConsumer(name string) error {
	cursor := folder.ConsumerFile(name, folder.CursorSuffix)
	if name != "" {
		err := folder.UnlessAbsent(l.FS.Remove(l.Path(folder.ConsumerFile(name, folder.LockSuffix))))
		if err == nil {
			err = l.FS.SyncDir(l.Dir) // A lock that outlived its cursor would look like damage.
		}
		if err == nil {
			err = folder.UnlessAbsent(l.FS.Remove(l.Path(cursor)))
		}
		return err
	}
	unused := format.AppendNumber(nil, 0)
	note, err := l.OwnNote(cursor, unused)
	if err != nil {
		return err
	}
	return errors.Join(note.Store(unused), note.Flush(), note.Close())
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
