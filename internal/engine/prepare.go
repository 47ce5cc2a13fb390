package engine

import (
	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

const (
	// largeFlush is the size from which a flush's time goes into its data, not into metadata.
	largeFlush = 256 << 10

	// How far pages are prepared ahead of the writer. The window starts small, so that a program
	// that adds one record dirties little, and doubles as it is used.
	minWindow          = 32 << 10
	smallFlushesWindow = 2 << 20
	maxWindow          = 8 << 20
)

// startPreparing chooses how to prepare what lies ahead, and starts it. It needs mu.
func (l *Log) startPreparing() {
	s := &l.supply
	if use := l.expectedUse(); use != s.use {
		s.use, s.useSince = use, l.tail.ID+1
	}
	limit := maxWindow
	if s.use == disk.SmallFlushes {
		limit = smallFlushesWindow
	}
	s.window = min(max(2*s.window, minWindow), limit)
	s.prepareAt = l.tail.End + s.window/2
	l.start(&l.preparer, l.prepare)
}

// expectedUse goes by the flushes so far: what makes a burst fast makes a small flush slow.
func (l *Log) expectedUse() disk.Use {
	large := max(l.group.typicalSize, l.unsynced()) >= largeFlush
	switch {
	case l.opts.Sync != SyncAlways && (large || l.group.syncs == 0):
		return disk.Burst
	case large:
		return disk.LargeFlushes
	}
	return disk.SmallFlushes
}

// prepare takes page faults and the making of files off the writer's path.
func (l *Log) prepare() {
	l.mu.Lock()
	f, tail, use, window := l.active.pin(), l.tail, l.supply.use, l.supply.window
	// The file before the tail stays, for the flush and the readers that are just behind the writer.
	cold := l.cache.evict(func(f *file) bool { return f.extent.ID+1 < tail.ID && !f.read && f.unused() })
	cold = append(cold, l.cache.evictExcess()...)
	l.mu.Unlock()
	defer l.unpin(append(cold, f)...)
	if f == nil {
		return
	}
	room := len(f.data) - tail.End
	var spare *file
	if room <= max(tail.End, window) {
		spare = l.pinSpare(tail.ID + 1)
		defer l.unpin(spare)
	}
	l.ready(f, tail.End, tail.End+min(window, room), use)
	if spare != nil && room < window {
		l.ready(spare, 0, window-room, use)
	}
}

func (l *Log) ready(f *file, from, to int, use disk.Use) {
	from = max(from, f.ready)
	// A reused file has the small pages and the written blocks of its earlier life.
	if from >= to || f.reused && use == disk.SmallFlushes {
		return
	}
	if use == disk.Burst && len(f.data) > disk.HugePage {
		from, to = from&^(disk.HugePage-1), int(roundUp(int64(to), disk.HugePage))
	}
	f.ready = to
	if err := f.Prepare(from, to, use); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		_ = l.fail(err) // Each later write reports it.
	}
}

// pinSpare returns the spare with the given id, which it tries once to make. If there is no room
// for it, the writer that needs it will say so.
func (l *Log) pinSpare(id uint64) *file {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.supply
	if s.spare == nil && s.askedFor != id && l.tail.ID+1 == id && l.refusal == nil {
		s.askedFor = id
		l.mu.Unlock()
		var spare *file
		if l.restoreReserve() == nil {
			spare, _ = l.makeSpare(format.Start)
		}
		l.mu.Lock()
		s.spare = spare
	}
	return s.spare.pin()
}
