package engine

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"sync/atomic"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A supply is what stands ready for the writer. It is under Log.mu.
type supply struct {
	spare    *file  // the file after the tail, not yet begun; changed only under rollMu too
	recycled uint64 // a dead file that is kept to become a spare, or 0
	nextSize int    // files start small and double, so that a small store stays small
	askedFor uint64 // the spare that the background last tried to make

	pager, maker, shrinker task

	prepareAt    int      // the tail's end at which more must be prepared
	window       int      // how far ahead of the writer
	use          disk.Use // for what
	useSince     uint64   // the first file that was prepared for no other size of page
	smallFlushes int      // in a row

	used atomic.Int64 // the size of the files, if there is a quota
}

func (s *supply) rolled(size int) {
	s.nextSize, s.prepareAt = 2*min(size, MaxSegmentSize/2), 0
}

func (l *Log) startSupply() error {
	s := &l.supply
	s.useSince = l.tail.ID + 1
	if l.opts.Sync == SyncAlways {
		s.use = disk.Flushes
	}
	if l.active != nil {
		s.rolled(len(l.active.data))
	}
	if l.cfg.Quota > 0 {
		used, err := l.DiskBytes()
		s.used.Store(used)
		return err
	}
	return nil
}

// takeSpare returns the next file, of at least the given size. It needs rollMu.
func (l *Log) takeSpare(need int, urgent bool) (*file, error) {
	l.mu.Lock()
	f := l.supply.spare
	l.supply.spare = nil
	l.mu.Unlock()
	if f != nil && len(f.data) >= need {
		return f, nil
	}
	l.discard(f)
	f, err := l.makeSpare(need)
	if errors.Is(err, ErrNoSpace) || errors.Is(err, ErrQuota) {
		l.shrink(0)
		l.cache.awaitLoose()
		f, err = l.makeSpare(need)
	}
	if urgent && errors.Is(err, ErrNoSpace) {
		f, err = l.spendReserve(need, err)
	}
	return f, err
}

// awaitLoose gives the mappings that are being unmade a moment, since a removed file keeps its space
// until the last of them is gone.
func (c *cache) awaitLoose() {
	const maxYields = 1 << 20 // of about 0.1 µs each
	for i := 0; i < maxYields && c.loose.Load() > 0; i++ {
		runtime.Gosched()
	}
}

// makeSpare makes the next file, out of a dead one if it can. It needs rollMu.
func (l *Log) makeSpare(need int) (*file, error) {
	l.mu.Lock()
	id, dead := l.tail.ID+1, uint64(0)
	if l.cache.loose.Load() == 0 {
		dead, l.supply.recycled = l.supply.recycled, 0
	}
	// Room for several records as large as this one keeps the waste at a file's end small.
	want := max(int64(l.supply.nextSize), MinSegmentSize, 2<<bits.Len(uint(need)))
	l.mu.Unlock()
	least := roundUp(int64(need), 4<<10)
	want = max(min(want, l.opts.SegmentSize), least)

	if dead != 0 {
		size, err := l.FS.Size(l.SegmentPath(dead))
		if err == nil && want <= size && size <= max(want, min(4*want, l.opts.SegmentSize)) {
			if f, err := l.adopt(l.SegmentPath(dead), id); err == nil {
				f.blanked = len(f.data)
				return f, nil
			}
		}
		l.remove(dead)
	}
	size, err := l.affordable(want, least)
	if err != nil {
		return nil, err
	}
	f, err := l.createFile(id, size)
	if errors.Is(err, ErrNoSpace) && size > least {
		f, err = l.createFile(id, least)
	}
	return f, err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// affordable returns a size from least to want that the quota allows and the disk likely has.
func (l *Log) affordable(want, least int64) (int64, error) {
	room := int64(math.MaxInt64)
	if l.cfg.Quota > 0 {
		if room = l.cfg.Quota - l.supply.used.Load(); room < least {
			return 0, ErrQuota
		}
	}
	return max(min(want, room, l.shareOfDisk()), least), nil
}

func (l *Log) createFile(id uint64, size int64) (*file, error) {
	l.remove(id) // An earlier removal of a file of this id may have failed.
	f, err := l.FS.Create(l.SegmentPath(id), int(size))
	if err != nil {
		return nil, err
	}
	l.supply.used.Add(size)
	return l.christen(f, id)
}

// adopt turns an existing file into the spare. It needs no wiping: the new salt voids its records.
func (l *Log) adopt(path string, id uint64) (*file, error) {
	l.remove(id) // As in createFile.
	if err := l.FS.Rename(path, l.SegmentPath(id)); err != nil {
		return nil, err
	}
	f, err := l.FS.Open(l.SegmentPath(id), true)
	if err != nil {
		l.remove(id)
		return nil, err
	}
	return l.christen(f, id)
}

// christen gives a spare its salt, and makes its name durable. No flush then has to sync the
// folder, and recovery can tell a lost file from one that a power cut took.
func (l *Log) christen(mapped disk.File, id uint64) (*file, error) {
	var random [8]byte
	_, _ = rand.Read(random[:])                       // It never fails.
	salt := binary.LittleEndian.Uint64(random[:]) | 1 // 0 stands for no file.
	f := newFile(mapped, format.Extent{ID: id, Salt: salt, End: format.Start})
	if err := l.FS.SyncDir(l.Dir); err != nil {
		l.discard(f)
		if disk.LacksDescriptor(err) { // No sync was tried.
			return nil, err
		}
		return nil, l.failOn(fmt.Errorf("sync the folder: %w", err))
	}
	return f, nil
}

// dropSpare gives the spare back. It needs rollMu.
func (l *Log) dropSpare() {
	l.mu.Lock()
	f := l.supply.spare
	l.supply.spare, l.supply.askedFor = nil, 0
	l.mu.Unlock()
	l.discard(f)
}

// discard removes a file that was never begun, if there is one.
func (l *Log) discard(f *file) {
	if f != nil {
		l.unpin(f)
		l.remove(f.extent.ID)
	}
}

// remove unlinks a file that is durably dead, and reports whether it is gone.
func (l *Log) remove(id uint64) bool {
	path := l.SegmentPath(id)
	size, err := l.FS.Size(path)
	if err == nil {
		err = l.FS.Remove(path)
	}
	if err == nil {
		l.supply.used.Add(-size)
	} else if err = folder.UnlessAbsent(err); err != nil {
		l.opts.Logger.Warn("shale: cannot remove a dead file", "file", path, "cause", err)
	}
	return err == nil
}
