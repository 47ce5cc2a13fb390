package engine

import (
	"runtime"
	"slices"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A stage holds the last records of the active file while their writers wait for a flush, which then
// puts them into the file with one system call. In the mapping they would cost page faults, and their
// flush would interrupt every core that runs the process. It is under Log.mu.
type stage struct {
	bytes  []byte        // they end at the tail's end
	before format.Extent // the tail without them
}

// maxStaged bounds the stage. A larger batch goes through the mapping.
const maxStaged = 2 * disk.HugePage

// stages reports whether a batch can wait on the stage for its flush.
func (l *Log) stages(b *batch) bool {
	return l.opts.Sync == SyncAlways && (!b.Async || b.Awaited) && l.active.writer != nil &&
		len(l.stage.bytes)+b.size <= maxStaged
}

// putOnStage returns only the error of a fault.
func (l *Log) putOnStage(b *batch) error {
	s, data := &l.stage, l.active.data
	used := len(s.bytes)
	if used == 0 {
		// A write would not notice that the file was cut short, and would go on behind the hole.
		if err := disk.Guard(data, func() { runtime.KeepAlive(data[l.tail.End-1]) }); err != nil {
			return err
		}
		s.before = l.tail
	}
	s.bytes = slices.Grow(s.bytes, b.size)[:used+b.size]
	clear(s.bytes[used:]) // Or the padding would keep bytes of earlier records.
	return b.fill(s.bytes[used:], &l.tail)
}

// unstage puts the staged records into their file, or fails the log. It needs mu.
func (l *Log) unstage() error {
	if len(l.stage.bytes) == 0 {
		return nil
	}
	return l.writeStage()
}

func (l *Log) writeStage() error {
	s := &l.stage
	err := l.active.writer.Write(s.bytes, s.before.End)
	if s.bytes = s.bytes[:0]; err != nil {
		return l.fail(err)
	}
	return nil
}
