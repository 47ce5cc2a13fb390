package engine

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/shale/shale/internal/disk"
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

// OpenQueue opens a queue's log and its roster.
func OpenQueue(dir string, opts Options, role Role, quota int64) (*Roster, error) {
	opts.ReadOnly = role != Producer
	cfg := Config{Kind: format.Queue, Quota: quota}
	l, err := Open(dir, opts, cfg)
	if errors.Is(err, ErrLocked) {
		// A consumer holds the log's lock only while it holds the gate.
		d, _ := folder.At(dir) // It has just succeeded.
		if gate, gateErr := awaitGate(&d); gateErr == nil {
			l, err = Open(dir, opts, cfg)
			_ = gate.Close() // It ends with its descriptor in any case.
		}
	}
	if err != nil {
		return nil, err
	}
	r := &Roster{log: l}
	if role != Observer {
		err = r.gated(func() error { return r.prepare(role) })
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
func awaitGate(d *folder.Folder) (io.Closer, error) {
	const patience = time.Minute // Its holder may be stopped.
	for pause, waited := minPoll, time.Duration(0); ; pause = min(2*pause, maxPoll) {
		gate, err := d.FS.Lock(d.Path(folder.GateName))
		if !errors.Is(err, ErrLocked) {
			return gate, err
		}
		if waited += pause; waited > patience {
			return nil, fmt.Errorf("%q has for a minute been %w", d.Path(folder.GateName), err)
		}
		time.Sleep(pause)
	}
}

// gated runs change under the gate and mu.
func (r *Roster) gated(change func() error) error {
	if err := r.log.Refusal(); err != nil && !errors.Is(err, ErrReadOnly) {
		return err
	}
	gate, err := awaitGate(&r.log.Folder)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err = ErrClosed; !r.closed {
		err = change()
	}
	return errors.Join(err, gate.Close())
}

// prepare makes the files that a consumer must find on a full disk. For a producer, it also mends
// what a power cut has left, before any number can be used again. It needs the gate and mu.
func (r *Roster) prepare(role Role) error {
	l := r.log
	claimed, err := r.claimed()
	if err != nil {
		return err
	}
	if _, end := l.written(); role == Producer && claimed > end {
		if err := l.Reset(claimed); err != nil {
			return err
		}
	}
	end, err := r.advanceHead()
	if err != nil {
		return err
	}
	var ahead []string
	for _, c := range r.cursors {
		if c.note == nil {
			l.opts.Logger.Warn("shale: a cursor is damaged, and its consumer starts again at the oldest item", "dir", l.Dir, "consumer", c.name)
		} else if role == Producer && c.next.Load() > end {
			ahead = append(ahead, c.name)
		}
	}
	if err := r.furnish(); err != nil {
		return err
	}
	for _, name := range ahead {
		l.opts.Logger.Warn("shale: a consumer had removed items that were never synced, and goes on at the end", "dir", l.Dir, "consumer", name, "next", end)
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
	if find(r.cursors, "") == nil {
		lock, err := r.log.enrol("", 0)
		if err != nil {
			return err
		}
		if err := errors.Join(r.log.removeConsumer(""), lock.Close()); err != nil {
			return err
		}
	} else if r.bell != nil {
		return nil
	}
	return r.ring()
}

// Release lets the log drop what no consumer needs, and returns the head. It is the producer's.
func (r *Roster) Release() (uint64, error) {
	head, err := r.Head()
	if err != nil {
		return head, err
	}
	return head, r.log.TruncateFront(head)
}

// Reclaimable reports whether moving the front to seq would give back a file worth the while.
func (l *Log) Reclaimable(seq uint64) bool {
	l.mu.Lock()
	chain := l.chain()
	l.mu.Unlock()
	if chain.first > chain.tail.ID {
		return false
	}
	if chain.first < chain.tail.ID {
		e, err := chain.find(seq, chain.first)
		return err == nil && e.ID > chain.first
	}
	size, err := l.FS.Size(l.SegmentPath(chain.tail.ID))
	return err == nil && seq >= chain.tail.Next && size > idleTail
}

// Reclaim is a consumer's way to give space back while no producer runs: for a moment it becomes
// the log's writer. It reports whether there is space that somebody has yet to give back.
func (r *Roster) Reclaim() (pending bool, err error) {
	l := r.log
	head, err := r.Head()
	if err != nil || !l.Reclaimable(head) {
		return false, err
	}
	gate, err := l.FS.Lock(l.Path(folder.GateName))
	if err == nil {
		err = errors.Join(l.truncateAsWriter(head), gate.Close())
	}
	if errors.Is(err, ErrLocked) {
		return true, nil
	}
	return false, err
}

func (l *Log) truncateAsWriter(front uint64) error {
	opts := Options{Sync: SyncNever, Logger: l.opts.Logger}
	l.mu.Lock()
	if l.state.SyncAlways {
		opts.Sync = SyncAlways
	}
	l.mu.Unlock()
	writer, err := Open(l.Dir, opts, Config{Kind: format.Queue, MustExist: true})
	if err != nil {
		return err
	}
	if writer.ID == l.ID { // Or else another queue has taken its place.
		err = writer.TruncateFront(front)
	}
	return errors.Join(err, writer.Close())
}

// Close makes the cursors durable, gives back what they have passed, and closes the log.
func (r *Roster) Close(role Role) error {
	r.mu.Lock()
	for _, c := range r.owned {
		c.refuse(ErrClosed)
	}
	r.mu.Unlock()
	err := r.Flush()
	if err == nil && role == Producer {
		_, err = r.Release()
	} else if err == nil && role == Consumer {
		_, err = r.Reclaim()
	}
	closeErr := r.log.Close()
	if errors.Is(closeErr, ErrFailed) {
		err = nil // It is the same failure.
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.owned {
		err = errors.Join(err, c.release(ErrClosed))
	}
	r.owned, r.closed = nil, true
	return errors.Join(err, closeErr, r.unwatch())
}

// BytesBefore returns the payload bytes that were appended before seq. It reads the headers from
// seq to the end of its file, and takes those that are damaged for earlier ones.
func (l *Log) BytesBefore(seq uint64) (bytes uint64, err error) {
	v, err := l.pinFrom(&seq)
	if damage, ok := errors.AsType[*CorruptError](err); ok && damage.Last >= seq {
		return l.BytesBefore(damage.Last + 1)
	}
	if err != nil || v.file == nil {
		return v.Bytes, err
	}
	defer l.unpin(v.file)
	bytes = v.Bytes
	data := v.data[:min(v.End, len(v.data))]
	_ = disk.Guard(data, func() { // What cannot be read is damaged.
		_, at, _, _ := v.locate(data, seq)
		for off := at.off; ; {
			h, found, ok := format.FindRecord(data, off, len(data), v.Salt)
			if !ok {
				return
			}
			bytes, off = bytes-uint64(h.Length), found+h.Size()
		}
	})
	return bytes, nil
}

// pinFrom moves seq up to the front and pins its file. Behind the end, the view is only the tail's extent.
func (l *Log) pinFrom(seq *uint64) (view, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed {
		if *seq = max(*seq, l.state.Front); *seq >= l.tail.Next {
			return view{Extent: l.tail}, nil
		}
		if f, err := l.pinSeq(*seq); err == nil {
			return view{file: f, Extent: *l.extentOf(f)}, nil
		} else if !errors.Is(err, errMoved) {
			return view{}, err
		}
	}
	return view{}, ErrClosed
}

// QueueBytes is DiskBytes with the queue's notes.
func (l *Log) QueueBytes() (int64, error) {
	total, err := l.DiskBytes()
	if err != nil {
		return 0, err
	}
	names, err := l.FS.List(l.Dir)
	for _, name := range names {
		if folder.IsNote(name) {
			total += format.CellSize
		}
	}
	return total, err
}
