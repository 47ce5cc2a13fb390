package engine

import (
	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// How far pages are prepared ahead of the writer. The window starts small, so that a program that
// adds one record dirties little, and doubles as it is used.
const (
	minWindow     = 32 << 10
	flushesWindow = 1 << 20 // or more, for flushes that would use it up in fewer than windowFlushes
	windowFlushes = 64
	maxWindow     = 8 << 20
)

// startPreparing takes page faults and the making of files off the writer's path. It needs mu.
func (l *Log) startPreparing(staged bool) {
	s := &l.supply
	use, limit := disk.Flushes, min(max(flushesWindow, windowFlushes*l.flushSize()), maxWindow)
	if staged {
		use = disk.Writes
	} else if l.bursts() {
		use, limit = disk.Burst, maxWindow
	}
	if (use == disk.Burst) != (s.use == disk.Burst) {
		s.useSince = l.tail.ID + 1
	}
	s.use, s.window = use, min(max(2*s.window, minWindow), limit)
	s.prepareAt = l.tail.End + s.window/2
	l.start(&s.pager, l.preparePages)
	if s.askedFor != l.tail.ID+1 && l.tail.End+s.window >= len(l.active.data)/4+minWindow {
		l.start(&s.maker, l.prepareSpare)
	}
}

// bursts reports whether the flushes so far were rare or large enough for huge pages, which make a
// burst fast and a small flush slow. It needs mu.
func (l *Log) bursts() bool {
	if l.opts.Sync == SyncAlways {
		return l.flushSize() >= disk.HugePage/2
	}
	return l.group.syncs == 0 || l.flushSize() >= disk.LargeFlush
}

// flushSize returns about how much the next flushes will write. It needs mu.
func (l *Log) flushSize() int {
	size := l.group.typicalSize
	if l.opts.Sync != SyncAlways || l.group.syncs == 0 {
		size = max(size, l.unsynced())
	}
	return int(min(size, maxWindow))
}

// noteFlush leaves a file with huge pages once a burst has turned into a trickle. Each small flush
// writes such a page whole, and it can take hours to get past those that are ready. It needs mu.
func (l *Log) noteFlush(size uint64) {
	const patience, small = 64, disk.HugePage / 64
	s := &l.supply
	if s.smallFlushes++; size > small {
		s.smallFlushes = 0
	}
	if s.smallFlushes == patience && l.active != nil && l.tail.End < l.active.huge {
		room := int64(len(l.active.data) - l.tail.End)
		l.start(&s.shrinker, func() {
			// It only makes flushes quicker, so it gives up no room that the disk or the quota cannot replace.
			if size, err := l.affordable(room, 0); err == nil && size == room {
				_ = l.rollSmall(0, false)
			}
		})
	}
}

// preparePages readies the window ahead of the writer, and unmaps the files behind it.
func (l *Log) preparePages() {
	l.mu.Lock()
	if l.supply.use != disk.Burst {
		l.mu.Unlock()
		l.blankAhead()
		l.mu.Lock()
	}
	f, spare, tail, use, window := l.active.pin(), l.supply.spare.pin(), l.tail, l.supply.use, l.supply.window
	// The file before the tail stays, for the flush and the readers that are just behind the writer.
	cold := l.cache.evict(func(f *file) bool { return f.extent.ID+1 < tail.ID && !f.read && f.unused() })
	cold = append(cold, l.cache.evictExcess()...)
	l.mu.Unlock()
	l.unpin(cold...) // At once: one that is reclaimed meanwhile keeps its space until then.
	defer l.unpin(f, spare)
	if f == nil {
		return
	}
	room := len(f.data) - tail.End
	l.prepare(f, tail.End, tail.End+min(window, room), use)
	if spare != nil && room < window {
		l.prepare(spare, 0, min(window-room, len(spare.data)), use)
	}
}

func (l *Log) prepare(f *file, from, to int, use disk.Use) {
	if from = max(from, f.ready); from >= to {
		return
	}
	if use == disk.Burst && len(f.data) > disk.HugePage {
		from, to = from&^(disk.HugePage-1), int(roundUp(int64(to), disk.HugePage))
		l.mu.Lock()
		f.huge = to
		l.mu.Unlock()
	}
	f.Prepare(from, to, use)
	f.ready = to
}

// blankAhead readies the window ahead of the writer for small flushes. It pins nothing while it waits
// for rollMu, whose holder may need the space of a file that it has dropped.
func (l *Log) blankAhead() {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.active == nil {
		return
	}
	s, end := &l.supply, l.tail.End
	window, room := s.window, len(l.active.data)-end
	l.blank(l.active, int(roundUp(int64(end), 4<<10)), end+min(window, room))
	if s.spare != nil && room < window {
		l.blank(s.spare, 0, min(window-room, len(s.spare.data)))
	}
}

// blank may write zeros into an unused part of a new file, so it keeps appends out of there meanwhile:
// one that does not fit waits for rollMu. It needs rollMu and mu, and lets go of mu.
func (l *Log) blank(f *file, from, to int) {
	from, flushSize := max(from, f.blanked, f.huge), l.flushSize()
	// Large flushes gain only larger pages, and a large write makes its own.
	if from >= to || f.writer == nil || flushSize >= disk.LargeFlush && l.supply.use == disk.Writes {
		return
	}
	f.limit, f.blanked = from, to
	f.pin()
	l.mu.Unlock()
	f.writer.Blank(from, to, flushSize)
	l.unpin(f)
	l.mu.Lock()
	f.limit = len(f.data)
}

// prepareSpare tries once to make the next file. If there is no room for it, the writer that needs
// it will say so.
func (l *Log) prepareSpare() {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	s := &l.supply
	l.mu.Lock()
	due := s.spare == nil && s.askedFor != l.tail.ID+1 && l.active != nil && l.refusal == nil
	s.askedFor = l.tail.ID + 1
	l.mu.Unlock()
	if !due || l.restoreReserve() != nil {
		return
	}
	if spare, err := l.makeSpare(format.Start); err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.spare = spare
		l.start(&s.pager, l.preparePages)
	}
}
