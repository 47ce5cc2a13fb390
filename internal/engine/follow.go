package engine

import (
	"errors"

	"github.com/shale/shale/internal/disk"
)

// A follower is a log that was opened read-only. It takes no lock and is told of nothing: it
// learns what the writer has done from the manifest and from the records themselves.

// startFollowing finds the log's end as recovery would.
func (l *Log) startFollowing() error {
	ids, err := l.Segments()
	if err != nil {
		return err
	}
	mark := l.state.Mark
	if err := l.findEnd(ids); err != nil && !errors.Is(err, disk.ErrFault) {
		return err
	}
	if !l.state.SyncAlways {
		return nil
	}
	// After a power cut, acknowledged records can lie behind the mark. They must not be missed, and
	// must not be shown before they are durable, so the follower flushes them itself.
	if err := l.settle(mark); err != nil {
		return err
	}
	if err := l.reload(); err != nil || !l.state.Failed {
		return err
	}
	return l.enter(l.state.Mark, l.state.Sealed)
}

// following reports whether the log looks for what a writer has done. It needs mu.
func (l *Log) following() bool { return l.opts.ReadOnly && !l.closed && !l.frozen }

// refreshFor brings a follower up to date, as far as the records before end. It needs mu.
func (l *Log) refreshFor(end uint64) error {
	if !l.following() {
		return nil
	}
	if err := l.reload(); err != nil || end <= l.tail.Next {
		return err
	}
	return l.refresh()
}

// refresh brings a follower up to date. It needs mu.
func (l *Log) refresh() error {
	if !l.following() {
		return nil
	}
	if err := l.reload(); err != nil || l.state.SyncAlways {
		return err
	}
	var err error
	if l.unchased {
		err = l.chase()
		l.unchased = err != nil
	} else if l.active != nil {
		err = l.extendTail(l.active)
	}
	// A fault means that a new writer has trimmed the tail; the manifest then says how to go on.
	if errors.Is(err, disk.ErrFault) {
		return nil
	}
	return err
}

// reload takes over what the manifest says. It needs mu.
func (l *Log) reload() error {
	if !l.following() {
		return nil
	}
	if changed, err := l.manifest.Reload(); !changed {
		return err
	}
	m, err := l.loadManifest()
	if err != nil {
		return err
	}
	switch m.Truncations - l.state.Truncations {
	case 0:
	case 1:
		l.publishCut(m.TruncatedAt, errTruncated)
	default: // Where the earlier ones cut is not known.
		l.publishCut(0, errTruncated)
	}
	wasCut := m.Epoch != l.state.Epoch
	l.state, l.unchased = m, true
	err = unpinAll(l.cache.evict(func(f *file) bool { return wasCut || f.extent.ID < m.FirstFile }))
	switch {
	case wasCut || m.Mark.ID > l.tail.ID || m.Mark.ID == l.tail.ID && m.Sealed:
		return errors.Join(err, l.enter(m.Mark, m.Sealed))
	case m.Mark.ID == l.tail.ID && m.Mark.Next > l.tail.Next:
		l.tail = m.Mark
	}
	return err
}
