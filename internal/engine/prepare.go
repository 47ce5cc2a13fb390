package engine

import (
	"errors"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// How far pages are prepared ahead of the writer. The window starts small, so that a program that
// adds one record dirties little, and doubles as it is used.
const (
	minWindow     = 32 << 10
	flushesWindow = 1 << 20
	burstWindow   = 8 << 20
)

// startPreparing takes page faults and the making of files off the writer's path. It needs mu.
func (l *Log) startPreparing() {
	s := &l.supply
	// What makes a burst fast makes a small flush slow, so this goes by the flushes so far.
	use, limit := disk.Flushes, flushesWindow
	if l.opts.Sync != SyncAlways && (l.group.syncs == 0 || l.flushSize() >= disk.LargeFlush) {
		use, limit = disk.Burst, burstWindow
	}
	if use != s.use {
		s.use, s.useSince = use, l.tail.ID+1
	}
	s.window = min(max(2*s.window, minWindow), limit)
	s.prepareAt = l.tail.End + s.window/2
	l.start(&s.pager, l.preparePages)
	if s.askedFor != l.tail.ID+1 && l.tail.End+s.window >= len(l.active.data)/4+minWindow {
		l.start(&s.maker, l.prepareSpare)
	}
}

// flushSize returns about how much the next flushes will write. It needs mu.
func (l *Log) flushSize() int {
	size := l.group.typicalSize
	if l.opts.Sync != SyncAlways || l.group.syncs == 0 {
		size = max(size, l.unsynced())
	}
	return int(min(size, MaxSegmentSize))
}

// preparePages maps the window ahead of the writer, and unmaps the files behind it.
func (l *Log) preparePages() {
	l.mu.Lock()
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
	f.prepare(tail.End, tail.End+min(window, room), use)
	if spare != nil && room < window {
		spare.prepare(0, window-room, use)
	}
}

func (f *file) prepare(from, to int, use disk.Use) {
	if from = max(from, f.ready); from >= to {
		return
	}
	if use == disk.Burst && len(f.data) > disk.HugePage {
		from, to = from&^(disk.HugePage-1), int(roundUp(int64(to), disk.HugePage))
	}
	f.Prepare(from, to, use)
	f.ready = to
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

// blank readies a new file for frequent flushes. It works in small steps, so that it does not hold
// up the writers' own flushes, and stops early if somebody needs the file. It needs rollMu.
func (l *Log) blank(f *file) error {
	const step = 512 << 10
	for from := 0; from < len(f.data); from += min(step, len(f.data)-from) {
		l.mu.Lock()
		flushSize := l.flushSize()
		stop := l.supply.use == disk.Burst || l.refusal != nil || from > 0 && l.supply.waiting > 0
		l.mu.Unlock()
		if stop {
			break
		}
		err := f.Blank(from, from+min(step, len(f.data)-from), flushSize)
		if errors.Is(err, ErrNoSpace) { // A copy-on-write file system reserves nothing.
			return err
		}
		if err != nil {
			return l.failOn(err)
		}
	}
	return nil
}
