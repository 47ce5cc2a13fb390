// Package roster is the files that make a queue of a log: the consumers' cursors, the notes beside
// them, a move aside, and the folder of a group. Package mmapqueue adds limits and delivery.
// docs/queue.md specifies the files.
package roster

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Role is what a process may do with a queue.
type Role int

// The roles. All but the Producer follow the log.
const (
	Producer Role = iota // adds, and may consume too
	Consumer             // moves cursors, and reclaims space while there is no producer
	Observer             // changes nothing
)

// Open opens a queue's log and its roster.
func Open(dir string, opts engine.Options, role Role, quota int64) (*Roster, error) {
	opts.ReadOnly = role != Producer
	cfg := engine.Config{Kind: format.Queue, Quota: quota, Resume: resumeAside}
	l, err := engine.Open(dir, opts, cfg)
	if errors.Is(err, engine.ErrLocked) {
		// A consumer holds the log's lock only while it holds the gate.
		d, _ := folder.At(dir) // It has just succeeded.
		if gate, gateErr := awaitGate(&d); gateErr == nil {
			l, err = engine.Open(dir, opts, cfg)
			_ = gate.Close() // It ends with its descriptor in any case.
		}
	}
	if err != nil {
		return nil, err
	}
	r := &Roster{log: l, role: role}
	if role != Observer {
		err = r.gated(r.prepare)
	}
	if err == nil {
		_, err = r.Head()
	}
	if err != nil {
		return nil, fmt.Errorf("open queue %q: %w", dir, errors.Join(err, r.unwatch(), l.Close()))
	}
	return r, nil
}

// awaitGate takes the lock that is held briefly for each change to who owns what.
func awaitGate(d *folder.Folder) (gate io.Closer, err error) {
	path := d.Path(folder.GateName)
	persist(time.Minute, func() bool { // Its holder may be stopped.
		gate, err = d.FS.Lock(path)
		return !errors.Is(err, engine.ErrLocked)
	})
	if errors.Is(err, engine.ErrLocked) {
		return nil, fmt.Errorf("%q has for a minute been %w", path, err)
	}
	return gate, err
}

// persist calls try, with growing pauses, until it says that it is done or the patience is spent.
func persist(patience time.Duration, try func() (done bool)) {
	for pause := 50 * time.Microsecond; !try() && patience > 0; pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
		patience -= pause
	}
}

// gated runs change under the gate and mu.
func (r *Roster) gated(change func() error) error {
	if err := r.log.Refusal(); err != nil && !errors.Is(err, engine.ErrReadOnly) {
		return err
	}
	gate, err := awaitGate(&r.log.Folder)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err = engine.ErrClosed; !r.closed {
		err = change()
	}
	return errors.Join(err, gate.Close())
}

// prepare makes the files that a consumer must find on a full disk. For a producer, it also mends
// what a power cut has left, before any number can be used again. It needs the gate and mu.
func (r *Roster) prepare() error {
	l, logger := r.log, r.log.Options().Logger
	claimed, err := r.claimed()
	if err != nil {
		return err
	}
	if r.role == Producer && claimed > l.Stats().Tail.Next {
		if err := l.Reset(claimed); err != nil {
			return err
		}
	}
	end, err := r.advanceHead()
	if err != nil {
		return err
	}
	var ahead []string
	for _, c := range r.others {
		switch {
		case c.note.cell == nil:
			logger.Warn("shale: a cursor is damaged, and its consumer starts again at the oldest item", "dir", l.Dir, "consumer", c.name)
		case r.role != Producer:
		case c.next > end:
			ahead = append(ahead, c.name)
		default: // Whoever brought it back from behind the end may have died before its flush.
			if err := c.note.cell.Flush(); err != nil {
				return l.Fail(err)
			}
		}
	}
	if err := r.furnish(); err != nil {
		return err
	}
	for _, name := range ahead {
		logger.Warn("shale: a consumer had removed items that were never synced, and goes on at the end", "dir", l.Dir, "consumer", name, "next", end)
		c, err := r.own(name)
		if err == nil {
			err = r.disown(c)
		}
		if err != nil && !errors.Is(err, errConsumerLocked) { // Its owner has done the same.
			return err
		}
	}
	return nil
}

func (r *Roster) furnish() error {
	if find(r.others, "") == nil {
		lock, err := r.enrol("", 0)
		if err != nil {
			return err
		}
		if err := lock.Close(); err != nil {
			return err
		}
	} else if r.bell.cell != nil {
		return nil
	}
	return r.ring()
}

// OwnLedger opens the producer's ledger, and makes it with the given value if need be.
func (r *Roster) OwnLedger(fresh []byte) (*Note, error) {
	n := new(Note)
	if err := n.own(r.log, folder.LedgerName, fresh); err != nil {
		return nil, err
	}
	return n, nil
}

// Close makes the cursors durable, gives back what they have passed, and closes the log.
func (r *Roster) Close() error {
	r.mu.Lock()
	for _, c := range r.owned {
		c.refuse(engine.ErrClosed)
	}
	r.mu.Unlock()
	err := r.Flush()
	if err == nil && r.role == Producer {
		_, err = r.Release()
	} else if err == nil && r.role == Consumer {
		_, err = r.Reclaim()
	}
	closeErr := r.log.Close()
	if errors.Is(closeErr, engine.ErrFailed) {
		err = nil // It is the same failure.
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.owned {
		err = errors.Join(err, c.release(engine.ErrClosed))
	}
	r.owned, r.closed = nil, true
	return errors.Join(err, closeErr, r.unwatch())
}
