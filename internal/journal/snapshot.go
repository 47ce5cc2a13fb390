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

// file returns a file that was dropped under the snapshot, or nil.
func (s *snapshot) file(id uint64) *engine.Pinned {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kept[id]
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
}
