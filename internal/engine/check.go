package engine

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A Problem is one piece of damage.
type Problem struct {
	CorruptError
	What string // as in "its header is damaged"
}

// Progress hears how many bytes of a long job are done. Calls do not overlap.
type Progress func(done, total int64)

// A meter adds up the progress of several goroutines.
type meter struct {
	mu          sync.Mutex
	done, total int64
	report      Progress
}

func (m *meter) add(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done += int64(bytes); m.report != nil {
		m.report(m.done, max(m.done, m.total))
	}
}

// inParallel calls do with each number from 0 to before n, in about that order, until one fails.
func inParallel(ctx context.Context, n, workers int, do func(i int) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, workers) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					stop(err)
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// maxWorkers bounds the files that are resident at once.
const maxWorkers = 4

// Check reads all that a follower's store still needs, and returns the damage, by file.
//
// It first checks each file where it is mapped. That can fail only because the writer has reused the
// file, so what fails is read again by the follower's usual path, which can tell.
func (l *Log) Check(ctx context.Context, progress Progress) ([]Problem, error) {
	from, err := l.FirstLive()
	if err != nil {
		return nil, err
	}
	m, err := l.now()
	if err != nil {
		return nil, err
	}
	meter := meter{report: progress}
	meter.total, _ = l.DiskBytes() // It is only for show.
	sound := make([]format.Extent, m.tail.ID+1-m.first)
	err = inParallel(ctx, len(sound), min(runtime.GOMAXPROCS(0), maxWorkers), func(i int) error {
		e, ok, err := m.describe(m.first + uint64(i))
		if ok && e.Next > from {
			ok, err = l.holds(e, &meter)
		}
		if ok {
			sound[i] = e
		}
		return err
	})
	c := checker{log: l, moment: m, next: from}
	for i, e := range sound {
		switch {
		case err != nil:
		case e.ID == 0:
			err = c.checkHead(m.first + uint64(i))
		default:
			err = c.readTo(ctx, e.First)
			c.next = max(c.next, e.Next)
		}
	}
	if err == nil {
		err = errors.Join(c.readTo(ctx, m.tail.Next), c.checkOthers())
	}
	slices.SortStableFunc(c.problems, func(a, b Problem) int { return cmp.Compare(a.File, b.File) })
	return c.problems, err
}

// holds reports whether the file that e describes is there, and intact.
func (l *Log) holds(e format.Extent, m *meter) (bool, error) {
	f, err := l.openFile(e, false)
	if err != nil {
		return false, folder.UnlessAbsent(err)
	}
	defer m.add(len(f.data))
	return intact(&l.Folder, f.data, e), f.unpin()
}

// intact reports whether data has the header and all the records of the file that e describes.
func intact(d *folder.Folder, data []byte, e format.Extent) (ok bool) {
	fault := disk.Guard(data, func() {
		if len(data) < e.End {
			return
		}
		h := d.ParseHead((*[format.Start]byte)(data), e.ID)
		ok = h.Begins(e) && h.Prev.Next == e.First && (!h.Sealed || h.Seal.Next >= e.Next) &&
			(isGap(&e) || allRecords(data[:e.End], e))
	})
	return ok && fault == nil
}

func allRecords(data []byte, e format.Extent) bool {
	off := format.Start
	for ordinal := range uint32(e.Next - e.First) {
		h, ok := format.ParseRecord(data, off, e.Salt)
		if !ok || h.Ordinal != ordinal || !h.Known() || format.Sum(h.Payload(data, off)) != h.Sum {
			return false
		}
		off += h.Size()
	}
	return true
}

// A checker names the damage in the files that were not intact.
type checker struct {
	log *Log
	moment
	next uint64 // the first record that is not yet checked
	findings
}

type findings struct{ problems []Problem }

func (f *findings) note(path, what string) {
	f.problems = append(f.problems, Problem{CorruptError{File: path}, what})
}

const (
	isMissing = "it is missing"
	isDamaged = "it is damaged"
	isForeign = "it belongs to another store"
)

func (c *checker) checkHead(id uint64) error {
	h, err := c.ReadHead(id)
	e, described, describeErr := c.describe(id)
	size, sizeErr := c.FS.Size(c.SegmentPath(id))
	if err = errors.Join(err, describeErr, folder.UnlessAbsent(sizeErr)); err != nil || c.log.gaveUp(c.moment, id) {
		return err
	}
	switch path := c.SegmentPath(id); {
	case sizeErr != nil:
		c.note(path, isMissing)
	case h.Foreign:
		c.note(path, isForeign)
	case size < format.Start || described && size < int64(e.End):
		c.note(path, "it was cut short")
	case !h.Valid:
		c.note(path, "its header is damaged, or another file's")
	case described && !h.Begins(e):
		c.note(path, "it is not the file that the log had under this name")
	}
	return nil
}

// readTo reads the records before end.
func (c *checker) readTo(ctx context.Context, end uint64) error {
	for c.next < end && ctx.Err() == nil {
		r := reader{log: c.log, seq: c.next, end: end}
		err := r.run(func(r Record, _ Pos) bool { return r.Seq%4096 != 0 || ctx.Err() == nil })
		damage, isDamage := errors.AsType[*CorruptError](err)
		switch {
		case isDamage && damage.Last >= r.seq:
			c.lose(damage, r.seq)
		case err == nil:
			c.next = end
		case !errors.Is(err, ErrNotFound):
			return err
		default: // The writer has dropped it, at one end or the other.
			if c.next, _ = c.log.Bounds(); c.next <= r.seq {
				c.next = end
			}
		}
	}
	return ctx.Err()
}

// lose notes lost records, as one problem with those just before them.
func (c *checker) lose(damage *CorruptError, from uint64) {
	c.next, damage.First = damage.Last+1, max(damage.First, from)
	if n := len(c.problems); n > 0 && c.problems[n-1].File == damage.File && c.problems[n-1].First > 0 && c.problems[n-1].Last+1 == damage.First {
		c.problems[n-1].Last = damage.Last
		return
	}
	c.problems = append(c.problems, Problem{*damage, "records cannot be read"})
}

// checkOthers checks the cells beside the log, and the files that a writer would take for strays.
func (c *checker) checkOthers() error {
	l := c.log
	if l.manifest != nil && l.manifest.Rotten() {
		c.note(l.Path(folder.ManifestName), isDamaged)
	}
	names, err := l.FS.List(l.Dir)
	if l.cfg.Kind == format.Raft && !slices.Contains(names, folder.StableName) {
		c.note(l.Path(folder.StableName), isMissing)
	}
	for _, name := range folder.WithLostCursors(names) {
		var found error
		switch id, isSegment := folder.SegmentID(name); {
		case isSegment && (id < c.first || id > c.tail.ID):
			var h folder.Head
			if h, found = l.ReadHead(id); h.Foreign {
				c.note(l.Path(name), isForeign)
			}
		case l.cfg.Kind == format.Raft && name == folder.StableName:
			_, found = l.ReadStable()
		case l.cfg.Kind == format.Queue && folder.IsNote(name):
			var n *Note
			n, found = l.watchNote(name)
			found = errors.Join(found, n.Close())
		case l.cfg.Kind == format.Queue && name == folder.PlanName:
			_, found = l.ReadCell(name)
		}
		if errors.Is(found, ErrCorrupt) {
			c.note(l.Path(name), isDamaged)
		} else if !errors.Is(found, fs.ErrNotExist) {
			err = errors.Join(err, found)
		}
	}
	return err
}
