package roster

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// The changes that are made under the gate: taking a consumer, moving it back, and deleting it.

// Own makes this process the one that moves a consumer's cursor, until Close.
// A new consumer starts at the head.
func (r *Roster) Own(name string) (c *Cursor, err error) {
	if len(name) > folder.MaxConsumerName {
		return nil, fmt.Errorf("the name is %w: the limit is %d bytes", engine.ErrTooLarge, folder.MaxConsumerName)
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
	if _, err := r.advanceHead(); err != nil {
		return nil, err
	}
	isNew := r.inUse(name) == nil
	c = &Cursor{roster: r, name: name}
	if c.lock, err = r.enrol(name, r.head); errors.Is(err, engine.ErrLocked) {
		return nil, err
	}
	if err == nil {
		err = c.note.own(r.log, folder.ConsumerFile(name, folder.CursorSuffix), format.AppendNumber(nil, r.head))
	}
	if err == nil {
		err = r.resume(c)
	}
	if err == nil {
		err = cmp.Or(r.ring(), syncNames(r.log)) // The cursor may have been made anew.
	}
	if err == nil && isNew {
		err = r.catchUp(c)
	}
	if err == nil {
		r.owned = append(r.owned, c)
		return c, nil
	}
	r.stale = true
	_, sizeErr := r.log.FS.Size(r.log.Path(folder.ConsumerFile(name, folder.CursorSuffix)))
	begun := c.lock != nil || name != "" && !errors.Is(sizeErr, fs.ErrNotExist)
	if err = errors.Join(err, c.release(err)); isNew && begun { // Or it would hold items back for nobody.
		err = errors.Join(err, r.complete(func() error { return errors.Join(r.removeConsumer(name), syncNames(r.log)) }))
	}
	return nil, err
}

// resume puts a cursor that was just taken within the log. A power cut can keep a cursor and lose the
// items before it, whose numbers come again.
func (r *Roster) resume(c *Cursor) error {
	reach, err := r.log.ReachFor(c.note.number()) // Only now, since its last owner may have gone on until a moment ago.
	if err != nil {
		return err
	}
	return c.place(min(max(c.note.number(), r.head), reach.End), nil)
}

// catchUp follows the ring for a new consumer. Until then the others could go on in another process,
// which may have taken their place for the head, and would later release items from under this one.
func (r *Roster) catchUp(c *Cursor) error {
	r.owned = append(r.owned, &Cursor{name: c.name}) // It is not in use, so c's file does not count.
	_, err := r.advanceHead()
	if r.owned, r.stale = r.owned[:len(r.owned)-1], true; err != nil || r.head <= c.next {
		return err
	}
	return c.place(r.head, nil)
}

// complete runs the rest of a change that is made in part, and that can be repeated. It fails the log
// with the change, unless only a descriptor is lacking, for which it waits a moment.
func (r *Roster) complete(rest func() error) (err error) {
	persist(time.Second, func() bool {
		err = rest()
		return !disk.LacksDescriptor(err)
	})
	if disk.LacksDescriptor(err) {
		return err
	}
	return r.log.Fail(err)
}

// inUse returns a consumer's cursor, or nil. It needs mu.
func (r *Roster) inUse(name string) *Cursor {
	if c := cmp.Or(find(r.owned, name), find(r.others, name)); c != nil && r.at(c) != 0 {
		return c
	}
	return nil
}

var errConsumerLocked = fmt.Errorf("its cursor is %w", engine.ErrLocked)

// enrol takes a consumer's lock. It first gives a new consumer its cursor, at next. It needs the gate.
func (r *Roster) enrol(name string, next uint64) (io.Closer, error) {
	if locked, err := r.log.HasLock(name); err != nil {
		return nil, err
	} else if !locked {
		var n Note
		if err := n.own(r.log, folder.ConsumerFile(name, folder.CursorSuffix), format.AppendNumber(nil, next)); err != nil {
			return nil, err
		}
		if err := errors.Join(n.Close(), syncNames(r.log)); err != nil {
			return nil, err
		}
	}
	return lockConsumer(&r.log.Folder, name)
}

func lockConsumer(d *folder.Folder, name string) (io.Closer, error) {
	lock, err := d.FS.Lock(d.Path(folder.ConsumerFile(name, folder.LockSuffix)))
	if errors.Is(err, engine.ErrLocked) {
		err = errConsumerLocked
	}
	return lock, err
}

// checkUnowned returns errConsumerLocked if some process owns the consumer.
func checkUnowned(d *folder.Folder, name string) error {
	lock, err := lockConsumer(d, name)
	if err != nil {
		return err
	}
	return lock.Close()
}

// Seek durably moves a cursor that this process owns, to the head or behind it.
func (r *Roster) Seek(c *Cursor, next uint64) error {
	check := func() error {
		end, err := r.advanceHead()
		if err == nil && (next < r.head || next > end) {
			err = fmt.Errorf("item %d: %w: a cursor can stand from %d to %d", next, engine.ErrNotFound, r.head, end)
		}
		return err
	}
	return r.gated(func() error {
		if err := check(); err != nil {
			return err
		}
		// Meanwhile the slowest consumer may go on in another process, and its items be released.
		// If it is still at next or before it after the ring, all who look later see this cursor.
		return c.place(next, func() error {
			r.seeking = c
			defer func() { r.seeking = nil }()
			return cmp.Or(r.ring(), check())
		})
	})
}

// Delete durably deletes a consumer that no other process owns.
func (r *Roster) Delete(name string) error {
	return r.gated(func() error {
		if _, err := r.advanceHead(); err != nil {
			return err
		}
		c := r.inUse(name)
		if c == nil {
			return engine.ErrNotFound
		}
		if c.lock == nil {
			if err := checkUnowned(&r.log.Folder, name); err != nil { // The gate keeps others from taking it.
				return err
			}
		}
		if err := r.saveHead(); err != nil {
			return err
		}
		if err := errors.Join(r.disown(c), r.unwatch()); err != nil {
			return err
		}
		return r.complete(func() error {
			if err := r.removeConsumer(name); err != nil {
				return err
			}
			return cmp.Or(r.ring(), syncNames(r.log))
		})
	})
}

// saveHead comes before a deletion, or a crash would bring back what that consumer alone had removed.
func (r *Roster) saveHead() error {
	if _, err := r.advanceHead(); err != nil {
		return err
	}
	if err := r.storeHead(true); err != nil {
		return err
	}
	return syncNames(r.log) // The bell may have been made anew.
}

func (r *Roster) disown(c *Cursor) error {
	i := slices.Index(r.owned, c)
	if i < 0 {
		return nil
	}
	r.owned, r.stale = slices.Delete(r.owned, i, i+1), true
	return c.release(fmt.Errorf("consumer %q: %w: it was deleted", c.name, engine.ErrNotFound))
}

// removeConsumer keeps the files of the unnamed consumer, so that it can begin on a full disk.
func (r *Roster) removeConsumer(name string) error {
	l, cursor := r.log, folder.ConsumerFile(name, folder.CursorSuffix)
	if name == "" {
		return overwrite(l, cursor, 0, true)
	}
	if err := folder.UnlessAbsent(l.FS.Remove(l.Path(folder.ConsumerFile(name, folder.LockSuffix)))); err != nil {
		return err
	}
	if err := syncNames(l); err != nil { // A lock that outlived its cursor would look like damage.
		return err
	}
	return folder.UnlessAbsent(l.FS.Remove(l.Path(cursor)))
}
