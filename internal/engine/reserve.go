package engine

import (
	"errors"
	"math"

	"github.com/shale/shale/internal/folder"
)

// A reserve is room that is set aside in a file of its own, for the writes that get a store out of
// a full disk: it can take a copy of any one file, and some more. It is under Log.mu.
type reserve struct {
	largest, extra int64 // as SetReserve has them
	have           int64 // the file's size, or 0 if it is not known
	// spent says that the tail may be the former reserve, so it takes only urgent writes.
	spent bool
}

// SetReserve asks for a reserve of extra bytes beyond a copy of the tail, of the next file, or of
// largest bytes. It is made when a file is next needed; while it cannot be, only urgent writes get
// new files.
func (l *Log) SetReserve(largest, extra int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.reserve
	// The last writer may have ended on a full disk, cleanly or not. What it left of the reserve must
	// not go to other writes either.
	r.spent = r.spent || r.extra == 0 && l.tail.ID > 0
	r.largest, r.extra = largest, extra
}

// RestoreReserve brings the reserve to its size now.
func (l *Log) RestoreReserve() error {
	l.rollMu.Lock()
	defer l.rollMu.Unlock()
	return l.restoreReserve()
}

// OnReserve reports whether a full disk has made the log spend its reserve.
func (l *Log) OnReserve() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reserve.spent
}

// Room returns about how many bytes urgent writes can still add.
func (l *Log) Room() int64 {
	free, err := l.FS.Free(l.Dir)
	if err != nil {
		return math.MaxInt64
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	room := free + l.reserve.have
	if l.active != nil {
		room += int64(len(l.active.data) - l.tail.End)
	}
	if l.supply.spare != nil {
		room += int64(len(l.supply.spare.data))
	}
	return room
}

// restoreReserve needs rollMu.
func (l *Log) restoreReserve() error {
	l.mu.Lock()
	r, refused, extra := l.reserve, l.refusal != nil, l.reserve.extra+l.cushion()
	least := max(r.largest, MinSegmentSize) + extra
	if l.active != nil {
		least = max(least, int64(len(l.active.data))+extra)
	}
	next := min(int64(l.supply.nextSize), l.opts.SegmentSize)
	l.mu.Unlock()
	if refused || r.extra == 0 {
		return nil
	}
	want := max(least, min(next, l.shareOfDisk())+extra)
	if !r.spent && want <= r.have && r.have <= 2*want {
		return nil
	}
	least, want = min(least, maxReserve), min(want, maxReserve)
	size, err := l.resizeReserve(least, want)
	if errors.Is(err, ErrNoSpace) { // The reserve comes before the files that stand ready.
		l.dropSpare()
		l.shrink(0)
		size, err = l.resizeReserve(least, want)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reserve.have = size; err != nil {
		return err
	}
	l.reserve.spent = false
	// Where the reserve cannot grow, neither do the files.
	l.supply.nextSize = int(min(int64(l.supply.nextSize), max(size-extra, MinSegmentSize)&^(MinSegmentSize-1)))
	return nil
}

// shareOfDisk returns the size that a new file should not exceed. Where a reserve must match the
// largest file, large files would leave little of a small disk to the records.
func (l *Log) shareOfDisk() int64 {
	l.mu.Lock()
	parts := int64(2)
	if l.reserve.extra > 0 {
		parts = 16
	}
	l.mu.Unlock()
	free, err := l.FS.Free(l.Dir)
	if err != nil {
		return math.MaxInt64
	}
	return max(free/parts&^(MinSegmentSize-1), MinSegmentSize)
}

// cushion returns the part of the reserve that goes to the file system when it is spent. XFS makes
// no file with less than about 190 KiB free, and may not even rename one. A store that is still in
// its first files does without. It needs mu.
func (l *Log) cushion() int64 {
	if l.tail.ID < 2 {
		return 0
	}
	return 256 << 10
}

// maxReserve keeps the reserve within what a segment file can address.
const maxReserve = MaxSegmentSize + MaxSegmentSize/2

// resizeReserve returns the reserve's new size: about want, or no less than least on a full disk.
// After an error it returns the size that is left.
func (l *Log) resizeReserve(least, want int64) (int64, error) {
	path := l.Path(folder.ReserveName)
	size, err := l.FS.Size(path)
	if err = folder.UnlessAbsent(err); err != nil {
		return 0, err
	}
	// Some slack, so that a store that grows does not replace it for each file.
	roomy := roundUp(want+want/16, 4<<10)
	if size > 2*want && l.FS.Truncate(path, int(roomy)) == nil {
		return roomy, nil
	}
	for _, try := range []struct{ enough, size int64 }{{want, roomy}, {least, least}} {
		if size >= try.enough {
			return size, nil
		}
		if err = l.replaceReserve(path, try.size); err == nil {
			return try.size, nil
		}
	}
	// There may be room for the new one only in place of the old.
	free, _ := l.FS.Free(l.Dir) // If it is not known, it is 0.
	if size == 0 || !errors.Is(err, ErrNoSpace) || free+size < least+MinSegmentSize || l.FS.Remove(path) != nil {
		return size, err
	}
	if err = l.replaceReserve(path, least); err == nil {
		return least, nil
	}
	if l.replaceReserve(path, size) != nil {
		size = 0
	}
	return size, err
}

// replaceReserve keeps the old reserve until it has the new one.
func (l *Log) replaceReserve(path string, size int64) error {
	draft := path + folder.DraftSuffix
	if err := folder.UnlessAbsent(l.FS.Remove(draft)); err != nil {
		return err
	}
	f, err := l.FS.Create(draft, int(size))
	if err != nil {
		return err
	}
	if err = f.Close(); err == nil {
		err = l.FS.Rename(draft, path)
	}
	if err != nil {
		return errors.Join(err, l.FS.Remove(draft))
	}
	return nil
}

// spendReserve makes the next file out of the reserve, or else returns refusal. It needs rollMu.
//
// It takes a part, since a file as large as the reserve would call for a larger reserve in turn. If
// another program is quicker to take the freed space, the rest itself becomes the file.
func (l *Log) spendReserve(need int, refusal error) (*file, error) {
	path, least := l.Path(folder.ReserveName), roundUp(max(int64(need), MinSegmentSize), 4<<10)
	size, err := l.FS.Size(path)
	if err != nil || size < int64(need) {
		return nil, refusal
	}
	l.mu.Lock()
	l.reserve.have, l.reserve.spent = 0, true
	id, cushion, part := l.tail.ID+1, l.cushion(), max(least, roundUp(min(size/4, l.reserve.largest), 4<<10))
	l.mu.Unlock()
	shorten := func(by int64) bool {
		if by <= 0 || size-by < least || l.FS.Truncate(path, int(size-by)) != nil {
			return false
		}
		size -= by
		return true
	}
	if free, err := l.FS.Free(l.Dir); err == nil {
		shorten(cushion - free)
	}
	if shorten(part) {
		if f, err := l.createFile(id, part); !errors.Is(err, ErrNoSpace) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.reserve.have = size
			return f, err
		}
	}
	l.supply.used.Add(size)
	return l.adopt(path, id)
}
