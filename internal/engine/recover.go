package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Recovery says what Open found.
type Recovery struct {
	Unclean bool   // the store had not been closed
	Torn    bool   // parts of records that were never synced lay behind the end, and were cut
	File    string // the file in which the log ends
	Offset  int64  // where in that file
	Next    uint64 // the first record that is not in the log
}

// Recovery returns what Open found.
func (l *Log) Recovery() Recovery { return l.recovery }

// recover finds the log's end and makes the store ready for writes. It changes nothing before it
// knows that it will not refuse the store, and needs no new file.
func (l *Log) recover() error {
	ids, err := l.Segments()
	if err != nil {
		return err
	}
	mark := l.state.Mark
	if err := l.findEnd(ids); err != nil {
		return err
	}
	if err := l.assess(mark, l.strays(ids)); err != nil {
		return err
	}
	// The last writer may have died before it synced the manifest's name or its slots.
	if err := l.FS.SyncDir(l.Dir); err != nil {
		return err
	}
	if err := l.manifest.Own(); err != nil {
		return err
	}
	if err := l.settle(mark); err != nil {
		return err
	}
	if err := l.reopen(); err != nil {
		return err
	}
	for _, id := range l.strays(ids) {
		l.remove(id)
	}
	l.swept = l.state.FirstFile
	if l.recovery.Torn {
		l.opts.Logger.Warn("shale: cut a torn tail that was never synced",
			"file", l.recovery.File, "offset", l.recovery.Offset, "next", l.recovery.Next)
	}
	return l.startSupply()
}

// strays returns those of ids that are not part of the log.
func (l *Log) strays(ids []uint64) []uint64 {
	return slices.DeleteFunc(slices.Clone(ids), func(id uint64) bool {
		return l.state.FirstFile <= id && id <= l.tail.ID
	})
}

// findEnd moves the tail from the mark to the end of the unbroken chain behind it.
func (l *Log) findEnd(ids []uint64) error {
	if err := l.enter(l.state.Mark, l.state.Sealed); err != nil {
		return err
	}
	// The mark's file was synced, so what is wrong with it is damage and not the end of the log.
	damaged := !l.state.Sealed && l.active == nil
	if damaged {
		if err := l.extendWithoutHeader(); err != nil {
			return err
		}
	}
	if err := l.chase(); err != nil {
		return err
	}
	for i, id := range ids {
		if id <= l.tail.ID {
			continue
		}
		h, err := l.ReadHead(id)
		if err != nil {
			return err
		}
		// A file's name is durable before the next one is begun, so no crash leaves a gap in the
		// names, nor a later epoch than the manifest's. Files behind those are kept.
		lost := id > l.tail.ID+1 && (i == 0 || ids[i-1] != id-1)
		behindDamage := lost || damaged && l.tail.ID == l.state.Mark.ID
		if !h.Valid || h.Epoch < l.state.Epoch || h.Epoch == l.state.Epoch && !behindDamage {
			continue
		}
		// The log was reset here, or to lower numbers in a file that has been reclaimed since.
		if h.Prev.Salt == 0 || h.Epoch > l.state.Epoch && h.Prev.Next < l.state.Front {
			l.state.FirstFile, l.state.Front = id, h.Prev.Next
		}
		l.state.Epoch = h.Epoch
		if err := errors.Join(l.enter(h.Extent(), false), l.chase()); err != nil {
			return err
		}
	}
	return nil
}

// extendWithoutHeader keeps the records behind the mark in a file whose header is damaged.
// The manifest's copy of the salt vouches for them.
func (l *Log) extendWithoutHeader() error {
	if h, err := l.ReadHead(l.tail.ID); err != nil || h.Valid {
		return err
	}
	f, err := l.openFile(l.tail, false)
	if err != nil {
		return folder.UnlessAbsent(err)
	}
	return errors.Join(l.extendTail(f), f.unpin())
}

// extendTail moves the tail over each whole batch behind it in its file.
func (l *Log) extendTail(f *file) (err error) {
	if fault := disk.Guard(f.data, func() { err = extend(&l.tail, f.data) }); fault != nil {
		err = fault
	}
	if err != nil {
		return fmt.Errorf("read %q: %w", l.SegmentPath(l.tail.ID), err)
	}
	return nil
}

// enter makes e the tail, and maps its file if more records can lie in it.
func (l *Log) enter(e format.Extent, sealed bool) error {
	if err := l.active.unpin(); err != nil {
		l.active = nil
		return err
	}
	l.tail, l.active = e, nil
	if sealed {
		return nil
	}
	h, err := l.ReadHead(e.ID)
	if err != nil {
		return err
	}
	if h.Begins(e) && h.Sealed { // The manifest is older than this cut.
		l.tail.Next, l.tail.End = h.Seal.Next, h.Seal.End
		return nil
	}
	if h.Begins(e) {
		l.active, err = l.openFile(e, !l.opts.ReadOnly)
	}
	if l.active != nil && len(l.active.data) < e.End {
		return l.enter(e, true)
	}
	return folder.UnlessAbsent(err)
}

// chase moves the tail over each whole batch behind it, and into each file whose header agrees.
func (l *Log) chase() error {
	const manyFiles = 8
	for start, last := l.tail.ID, uint64(math.MaxUint64); ; {
		if l.active != nil {
			if err := l.extendTail(l.active); err != nil {
				return err
			}
		}
		// A follower may never catch up with its writer, so it stops at the files that are there now.
		if l.tail.ID == start+manyFiles {
			ids, err := l.Segments()
			if err != nil || len(ids) == 0 {
				return err
			}
			last = ids[len(ids)-1]
		}
		if l.tail.ID >= last {
			return nil
		}
		h, err := l.ReadHead(l.tail.ID + 1)
		if err != nil || !h.Valid || h.Epoch != l.state.Epoch || h.Prev != l.tail {
			return err
		}
		if err := l.enter(h.Extent(), false); err != nil {
			return err
		}
	}
}

var errUnknownFlags = fmt.Errorf("%w: a record has flags that this program does not know", ErrFormat)

// extend grows whole by the whole batches that follow it in its file.
func extend(whole *format.Extent, data []byte) error {
	for e := *whole; ; {
		h, ok := format.ParseRecord(data, e.End, e.Salt)
		if !ok || e.First+uint64(h.Ordinal) != e.Next || e.Next+1 == 0 || format.Sum(h.Payload(data, e.End)) != h.Sum {
			return nil
		}
		if !h.Known() {
			return errUnknownFlags
		}
		if e.Add(int(h.Length)); !h.More() {
			*whole = e
		}
	}
}

// tornWindow is how far behind the end recovery looks for a record to report.
const tornWindow = 1 << 20

// assess fills in the Recovery. It refuses to go on where a stray, which is about to be removed,
// belongs to another store: then the manifest may be the one that is out of place.
func (l *Log) assess(mark format.Extent, strays []uint64) error {
	r := Recovery{File: l.SegmentPath(l.tail.ID), Offset: int64(l.tail.End), Next: l.tail.Next}
	for _, id := range strays {
		h, err := l.ReadHead(id)
		if err != nil {
			return err
		}
		if h.Foreign {
			return fmt.Errorf("%q belongs to another store than the manifest: %w",
				l.SegmentPath(id), &CorruptError{File: l.Path(folder.ManifestName)})
		}
		r.Torn = r.Torn || h.Valid && id > l.tail.ID && h.Epoch == l.state.Epoch
	}
	r.Unclean = !l.state.Clean || l.tail != mark || r.Torn
	if f := l.active; f != nil && !r.Torn {
		window := format.Align
		if r.Unclean {
			window = tornWindow
		}
		_ = disk.Guard(f.data, func() { // What cannot be read is cut all the same.
			_, _, r.Torn = format.FindRecord(f.data, l.tail.End, l.tail.End+window, l.tail.Salt)
		})
		r.Unclean = r.Unclean || r.Torn
	}
	if r.Torn && l.manifest.Rotten() { // Its mark may be too old to tell damage from a torn tail.
		return &CorruptError{File: l.Path(folder.ManifestName)}
	}
	l.recovery = r
	return nil
}

// settle makes what was found behind the mark durable before anybody reads it or builds on it.
func (l *Log) settle(mark format.Extent) error {
	if l.tail == mark {
		return nil
	}
	ids, err := l.Segments() // Anew, since a follower may have chased the writer into a new file.
	if err != nil {
		return err
	}
	chain := l.chain()
	for _, id := range ids {
		if id < max(mark.ID, l.state.FirstFile) || id > l.tail.ID {
			continue
		}
		e, ok, err := chain.describe(id)
		from := 0
		if id == mark.ID {
			from = mark.End
		}
		if ok && from < e.End {
			err = l.amend(e, from, e.End, func(f *file) error { return f.Rewrite(from, e.End) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// amend lets change write to a file, unless this is a follower, and flushes a part of it.
func (l *Log) amend(e format.Extent, from, to int, change func(*file) error) error {
	f, err := l.openFile(e, !l.opts.ReadOnly)
	if err != nil {
		return folder.UnlessAbsent(err)
	}
	if !l.opts.ReadOnly {
		err = change(f)
	}
	if err == nil {
		err = f.Flush(from, to)
	}
	return errors.Join(err, f.unpin())
}

// reopen records durably that the store is in use, since a clean manifest would let the next Open
// append over what a power cut has left behind the end.
func (l *Log) reopen() error {
	// After an unclean end, valid records may lie behind a torn one, so the file takes no more.
	// Nor does one that was readied for bursts, whose huge pages would slow each small flush.
	always := l.opts.Sync == SyncAlways
	cut := l.recovery.Unclean || l.state.Front > l.tail.Next || l.active == nil && !l.state.Sealed ||
		l.active != nil && always && !l.state.SyncAlways && len(l.active.data) >= disk.HugePage
	if cut {
		if l.state.Front > l.tail.Next {
			l.tail.Salt, l.tail.First, l.tail.Next = 0, l.state.Front, l.state.Front
			l.state.FirstFile = l.tail.ID + 1
		}
		if err := l.enter(l.tail, true); err != nil {
			return err
		}
	}
	err := l.commit(func() {
		l.state.Clean, l.state.Failed, l.state.SyncAlways = false, false, always
		if cut {
			l.state.Mark, l.state.Sealed = l.tail, true
			l.state.Epoch++
		}
	})
	if err != nil || !cut {
		return err
	}
	sealed, err := l.seal(l.tail)
	if sealed {
		// A crash loop would otherwise leave a trail of files that are mostly empty.
		l.trim(l.tail)
	}
	return err
}

// seal writes a cut, which the manifest already holds, into the file itself.
func (l *Log) seal(e format.Extent) (bool, error) {
	h, err := l.ReadHead(e.ID)
	if err != nil || !h.Begins(e) {
		return false, err
	}
	err = l.amend(e, 0, format.Start, func(f *file) error {
		return disk.Guard(f.data, func() { format.PutSeal(f.data, e) })
	})
	return err == nil, err
}

// trim gives back the room behind a sealed file's end, where the system allows it.
func (l *Log) trim(e format.Extent) {
	path := l.SegmentPath(e.ID)
	if size, err := l.FS.Size(path); err == nil && size > int64(e.End) {
		_ = l.FS.Truncate(path, e.End) // Windows refuses while a follower has the file mapped.
	}
}
