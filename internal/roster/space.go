package roster

import (
	"errors"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// Release lets the log drop what no consumer needs, and returns the head. It is the producer's.
func (r *Roster) Release() (uint64, error) {
	head, err := r.Head()
	if err != nil {
		return head, err
	}
	return head, r.log.TruncateFront(head)
}

// Drop drops the items before next, whoever still needs them. It is the producer's.
func (r *Roster) Drop(next uint64) error {
	err := r.log.TruncateFront(next)
	if err == nil {
		r.noteDropped(next)
	}
	return err
}

func (r *Roster) noteDropped(next uint64) {
	for old := r.dropped.Load(); old < next && !r.dropped.CompareAndSwap(old, next); {
		old = r.dropped.Load()
	}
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
		err = errors.Join(truncateAsWriter(l, head), gate.Close())
	}
	if errors.Is(err, engine.ErrLocked) {
		return true, nil
	}
	return false, err
}

func truncateAsWriter(l *engine.Log, front uint64) error {
	opts := engine.Options{Sync: l.WriterMode(), Logger: l.Options().Logger}
	writer, err := engine.Open(l.Dir, opts, engine.Config{Kind: format.Queue, MustExist: true, Resume: resumeAside})
	if err != nil {
		return err
	}
	if writer.ID == l.ID { // Or else another queue has taken its place.
		err = writer.TruncateFront(front)
	}
	return errors.Join(err, writer.Close())
}

// Shared reports whether another process could move the head, now or once it starts.
func (r *Roster) Shared() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.owned) == 0 || r.refresh() != nil || r.slowest(0, r.others) != 0
}

// Overhead returns what the manifest and the notes take of the quota.
func (r *Roster) Overhead() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.charged + format.CellSize
}
