package journal

import (
	"errors"
	"sync"

	"github.com/shale/shale/internal/engine"
)

// A snapshot is the records of one moment. It holds up neither writers nor compaction: a file that
// is dropped under it loses its name, and keeps its space until the snapshot is released.
type snapshot struct {
	log         *engine.Log
	root        *node
	first, last uint64 // the files that it may need

	// recent is the reader's own pins, by file id modulo their number. It saves a lock for each record.
	recent [4]*engine.Pinned

	mu   sync.Mutex
	kept map[uint64]*engine.Pinned // the files that may be dropped
}

// snapshots is the set of those that are open.
type snapshots struct {
	mu   sync.Mutex
	open map[*snapshot]bool
}

func (j *Journal) snapshot() (*snapshot, error) {
	for {
		if err := j.Refresh(); err != nil {
			return nil, err
		}
		s := &snapshot{log: j.log, kept: map[uint64]*engine.Pinned{}}
		j.mu.Lock()
		s.root, s.first, s.last = j.index.snapshot(), j.first, j.tail
		j.snapshots.add(s)
		j.mu.Unlock()
		var err error
		if j.closed.Load() {
			err = engine.ErrClosed
		} else if j.cfg.Storage.ReadOnly {
			err = s.keepBefore(s.last + 1) // Its writer gives no warning.
		}
		if err == nil {
			return s, nil
		}
		if j.snapshots.release(s); !errors.Is(err, engine.ErrNotFound) {
			return nil, err
		}
	}
}

// file returns a pin that is good until the next call.
func (s *snapshot) file(id uint64) (*engine.Pinned, error) {
	slot := &s.recent[id%uint64(len(s.recent))]
	if *slot != nil && (*slot).Extent().ID == id {
		return *slot, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.kept[id]; f != nil {
		return f, nil
	}
	f, err := s.log.Pin(id)
	if err != nil {
		return nil, err
	}
	if *slot != nil {
		(*slot).Release()
	}
	*slot = f
	return f, nil
}

// keepBefore pins those of the snapshot's files that lie before the given one.
func (s *snapshot) keepBefore(file uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.first < file && s.first <= s.last; s.first++ {
		f, err := s.log.Pin(s.first)
		switch {
		case errors.Is(err, engine.ErrCorrupt):
			continue // It is for the reader to report, if it needs the file.
		case errors.Is(err, engine.ErrNotFound) && !s.log.Options().ReadOnly:
			continue // It was dead, and on its way out, when the snapshot was taken.
		}
		if err != nil {
			return err
		}
		s.kept[s.first] = f
	}
	return nil
}

func (all *snapshots) add(s *snapshot) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open == nil {
		all.open = map[*snapshot]bool{}
	}
	all.open[s] = true
}

// hold reports whether a snapshot may need the file.
func (all *snapshots) hold(file uint64) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	for s := range all.open {
		if file <= s.last {
			return true
		}
	}
	return false
}

func (all *snapshots) keepBefore(file uint64) (err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for s := range all.open {
		err = errors.Join(err, s.keepBefore(file))
	}
	return err
}

func (all *snapshots) release(s *snapshot) {
	all.mu.Lock()
	delete(all.open, s)
	all.mu.Unlock()
	for _, f := range s.kept {
		f.Release()
	}
	for _, f := range s.recent {
		if f != nil {
			f.Release()
		}
	}
}
