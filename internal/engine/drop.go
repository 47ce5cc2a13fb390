package engine

import "github.com/shale/shale/internal/format"

// Front returns the first record and the first file, as of one moment.
func (l *Log) Front() (seq, file uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.Front, l.state.FirstFile
}

// DropBefore moves the front to the start of a file and gives back the files before it. It is for
// stores in which later records make earlier ones dead, so it first makes all that stays durable.
func (l *Log) DropBefore(file uint64) error {
	l.reclaimMu.Lock()
	defer l.reclaimMu.Unlock()
	if err := l.Refusal(); err != nil {
		return err
	}
	h, err := l.ReadHead(file)
	if err != nil {
		return err
	}
	if !h.Valid {
		return &CorruptError{File: l.SegmentPath(file)}
	}
	if err := l.leapOver(h.Prev); err != nil {
		return err
	}
	l.mu.Lock()
	err = l.leadUntilDurable(l.tail.Next)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	l.dropThrough(func() (format.Extent, bool) {
		l.state.Front = h.Prev.Next
		return h.Prev, true
	})
	return l.Refusal()
}

// leapOver spares the files through dead their flush, if the mark is still in one of them. It
// flushes the files behind them, and then moves the mark and the front in one step: with only the
// front moved, recovery would stop at a hole in a dead file and find nothing behind the front.
func (l *Log) leapOver(dead format.Extent) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opts.Sync == SyncAlways || l.state.Mark.ID > dead.ID {
		return nil
	}
	mark := l.tail
	for id := dead.ID + 1; id <= mark.ID; id++ {
		if err := l.flushFile(id, 0); err != nil {
			return l.fail(err)
		}
	}
	if l.failure != nil {
		return l.failure
	}
	before := l.state.Mark.Next
	l.state.Mark, l.state.Sealed, l.state.Front, l.state.FirstFile = mark, false, dead.Next, dead.ID+1
	defer l.group.flushed.broadcast()
	return l.proveMark(before)
}

// DropRecycled removes the dead file that is kept for reuse, if there is one.
func (l *Log) DropRecycled() {
	l.reclaimMu.Lock()
	defer l.reclaimMu.Unlock()
	if l.Refusal() == nil { // After Close the folder may be another's.
		l.dropRecycled()
	}
}

// RollSmall is Roll for a store that has shrunk: its files start small again. The next has room for
// need bytes, and is made first, so that a full disk does not cost the room that the tail has left.
func (l *Log) RollSmall(need int) error { return l.rollSmall(need, true) }

func (l *Log) rollSmall(need int, urgent bool) error {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	if err := l.Refusal(); err != nil {
		return err
	}
	l.dropSpare()
	l.DropRecycled()
	l.mu.Lock()
	l.supply.nextSize = 0
	l.mu.Unlock()
	spare, err := l.takeSpare(format.Start+need, urgent)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.supply.spare = spare
	l.retire()
	return nil
}
