package engine

import (
	"errors"
	"math"
	"slices"

	"github.com/shale/shale/internal/format"
)

// maxReuseAge is how many files behind the tail a dead file may be and still be reused. An older
// one has likely left the page cache, and each write to it would first read the disk.
const maxReuseAge = 8

// reclaimIfDue needs mu.
func (l *Log) reclaimIfDue() {
	if l.state.Front >= l.reclaimAt {
		l.reclaimAt = math.MaxUint64
		l.start(&l.reclaimer, l.Reclaim)
	}
}

// Reclaim gives back the files before the front now, instead of in the background.
func (l *Log) Reclaim() {
	l.reclaimMu.Lock()
	defer l.reclaimMu.Unlock()
	if l.Refusal() == nil {
		l.reclaim()
	}
}

// reclaim needs reclaimMu.
func (l *Log) reclaim() {
	l.mu.Lock()
	chain := l.chain()
	l.reclaimAt = math.MaxUint64 // A roll meanwhile lowers it.
	l.mu.Unlock()
	prev, keepUntil, err := chain.lastDead()
	if err != nil {
		l.opts.Logger.Warn("shale: cannot find the files to reclaim", "dir", l.Dir, "cause", err)
	}
	if prev.ID >= chain.first {
		l.dropThrough(func() (format.Extent, bool) { return prev, true })
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reclaimAt = min(l.reclaimAt, keepUntil)
	l.reclaimIfDue()
}

// lastDead returns the last file that lies before the front and is not the tail, and the front at
// which there will be another. Of that file, only the id is sure to be known.
func (c chain) lastDead() (prev format.Extent, until uint64, err error) {
	if c.first >= c.tail.ID {
		return prev, math.MaxUint64, nil
	}
	e, err := c.find(c.front)
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		return prev, damage.Last + 1, nil
	}
	if err != nil {
		return prev, c.front + 1, err
	}
	if until = e.Next; e.ID == c.tail.ID {
		until = math.MaxUint64
	}
	h, err := c.ReadHead(e.ID)
	switch {
	case err != nil: // A mark that the next header does not agree with would end recovery there.
		return prev, c.front + 1, err
	case h.Begins(e):
		return h.Prev, until, nil
	}
	return noFile(e.ID-1, e.First), until, nil
}

// dropThrough drops the file that last names under mu, and all before it. It needs reclaimMu.
func (l *Log) dropThrough(last func() (format.Extent, bool)) {
	var dead []*file
	var reusable uint64
	err := l.commitIf(func() bool {
		e, ok := last()
		if !ok {
			return false
		}
		l.state.FirstFile = e.ID + 1
		if l.state.Mark.ID <= e.ID { // Dead records are never flushed: the mark steps over them.
			l.state.Mark, l.state.Sealed = e, true
			l.group.flushed.broadcast()
		}
		dead = l.cache.evict(func(f *file) bool { return f.extent.ID <= e.ID })
		reusable = e.ID
		if n := len(dead); n > 0 && dead[n-1].extent.ID == e.ID && !dead[n-1].unused() ||
			e.ID < l.supply.useSince || e.ID+maxReuseAge < l.tail.ID {
			reusable = 0
		}
		return true
	})
	l.unpin(dead...)
	if err != nil {
		return // The files stay, since the manifest on disk may still name them.
	}
	l.sweepBut(reusable)
}

// sweep removes the files before the first. It needs reclaimMu.
func (l *Log) sweep() { l.sweepBut(0) }

// sweepBut is sweep, except that it keeps one file for reuse if none is kept yet.
func (l *Log) sweepBut(reusable uint64) {
	l.mu.Lock()
	first := l.state.FirstFile
	if l.supply.recycled != 0 || l.active == nil {
		reusable = 0
	}
	if reusable != 0 {
		l.supply.recycled = reusable
	}
	l.mu.Unlock()
	for _, id := range l.PresentAmong(l.swept, first) {
		if id != reusable && !l.remove(id) {
			l.unswept = append(l.unswept, id)
		}
	}
	l.swept = first
}

// shrink gives back all that holds no record: the dead files, the one that is kept for reuse, and
// the tail of an empty log, with the spare, if it is larger than keep. It needs rollMu.
func (l *Log) shrink(keep int) {
	l.reclaimMu.Lock()
	defer l.reclaimMu.Unlock()
	l.reclaim()
	emptied := false
	l.dropThrough(func() (format.Extent, bool) {
		emptied = l.state.Front == l.tail.Next && l.state.FirstFile <= l.tail.ID &&
			(l.active == nil || len(l.active.data) > keep)
		if emptied {
			l.retire()
			l.supply.nextSize = 0
		}
		return l.tail, emptied
	})
	if emptied {
		l.dropSpare()
	}
	l.dropRecycled()
}

// dropRecycled needs reclaimMu.
func (l *Log) dropRecycled() {
	l.mu.Lock()
	if l.supply.recycled != 0 {
		l.unswept = append(l.unswept, l.supply.recycled)
	}
	l.supply.recycled = 0
	l.mu.Unlock()
	l.sweepAgain()
}

// sweepAgain removes the dead files that are left over. It needs reclaimMu.
func (l *Log) sweepAgain() { l.unswept = slices.DeleteFunc(l.unswept, l.remove) }
