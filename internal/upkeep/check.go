package upkeep

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"runtime"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/roster"
)

// A Problem is one piece of damage.
type Problem struct {
	engine.CorruptError
	What string // as in "its header is damaged"
}

// Check reads all that a follower's store still needs, and returns the damage, by file.
//
// It first checks each file where it is mapped. That can fail only because the writer has reused the
// file, so what fails is read again by the follower's usual path, which can tell.
func Check(ctx context.Context, l *engine.Log, progress Progress) ([]Problem, error) {
	from, err := FirstLive(l)
	if err != nil {
		return nil, err
	}
	m, err := l.Now()
	if err != nil {
		return nil, err
	}
	meter := meter{report: progress}
	meter.total, _ = l.DiskBytes() // It is only for show.
	sound := make([]format.Extent, m.Tail.ID+1-m.FirstFile)
	err = inParallel(ctx, len(sound), min(runtime.GOMAXPROCS(0), maxWorkers), func(i int) error {
		e, ok, err := m.Describe(m.FirstFile + uint64(i))
		if ok && e.Next > from {
			ok, err = holds(ctx, l, m, e, &meter)
		}
		if ok {
			sound[i] = e
		}
		return err
	})
	c := checker{log: l, at: m, next: from}
	for i, e := range sound {
		switch {
		case err != nil:
		case e.ID == 0:
			err = c.checkHead(m.FirstFile + uint64(i))
		default:
			err = c.readTo(ctx, e.First)
			c.next = max(c.next, e.Next)
		}
	}
	if err == nil {
		err = errors.Join(c.readTo(ctx, m.Tail.Next), c.checkOthers())
	}
	slices.SortStableFunc(c.problems, func(a, b Problem) int { return cmp.Compare(a.File, b.File) })
	return c.problems, err
}

// holds reports whether the file that e describes is there, and intact.
func holds(ctx context.Context, l *engine.Log, m *engine.Moment, e format.Extent, meter *meter) (bool, error) {
	f, err := m.Map(e.ID)
	if err != nil {
		return false, folder.UnlessAbsent(err)
	}
	defer meter.add(len(f.Bytes()))
	return intact(ctx, &l.Folder, f, e), f.Close()
}

// A checker names the damage in the files that were not intact.
type checker struct {
	log  *engine.Log
	at   *engine.Moment
	next uint64 // the first record that is not yet checked
	findings
}

type findings struct{ problems []Problem }

func (f *findings) note(path, what string) {
	f.problems = append(f.problems, Problem{engine.CorruptError{File: path}, what})
}

const (
	isMissing = "it is missing"
	isDamaged = "it is damaged"
	isForeign = "it belongs to another store"
)

func (c *checker) checkHead(id uint64) error {
	h, err := c.log.ReadHead(id)
	e, described, describeErr := c.at.Describe(id)
	size, sizeErr := c.log.FS.Size(c.log.SegmentPath(id))
	if err = errors.Join(err, describeErr, folder.UnlessAbsent(sizeErr)); err != nil || c.at.GaveUp(id) {
		return err
	}
	switch path := c.log.SegmentPath(id); {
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
		seq := c.next
		err := c.log.Scan(seq, func(r engine.Record, _ engine.Pos) bool {
			seq = r.Seq + 1
			return seq < end && (seq%4096 != 0 || ctx.Err() == nil)
		})
		damage, isDamage := errors.AsType[*engine.CorruptError](err)
		switch {
		case isDamage && damage.Last >= seq:
			c.lose(damage, seq)
		case err == nil:
			c.next = end
		case !errors.Is(err, engine.ErrNotFound):
			return err
		default: // The writer has dropped it, at one end or the other.
			if c.next, _ = c.log.Bounds(); c.next <= seq {
				c.next = end
			}
		}
	}
	return ctx.Err()
}

// lose notes lost records, as one problem with those just before them.
func (c *checker) lose(damage *engine.CorruptError, from uint64) {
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
	if l.Rotten() {
		c.note(l.Path(folder.ManifestName), isDamaged)
	}
	names, err := l.FS.List(l.Dir)
	if l.ID.Kind == format.Raft && !slices.Contains(names, folder.StableName) {
		c.note(l.Path(folder.StableName), isMissing)
	}
	for _, name := range folder.WithLostCursors(names) {
		var found error
		switch id, isSegment := folder.SegmentID(name); {
		case isSegment && (id < c.at.FirstFile || id > c.at.Tail.ID):
			var h folder.Head
			if h, found = l.ReadHead(id); h.Foreign {
				c.note(l.Path(name), isForeign)
			}
		case l.ID.Kind == format.Raft && name == folder.StableName:
			_, found = ReadStable(l)
		case l.ID.Kind == format.Queue && folder.IsNote(name):
			found = roster.CheckNote(l, name)
		case l.ID.Kind == format.Queue && name == folder.PlanName:
			_, found = l.ReadCell(name)
		}
		if errors.Is(found, engine.ErrCorrupt) {
			c.note(l.Path(name), isDamaged)
		} else if !errors.Is(found, fs.ErrNotExist) {
			err = errors.Join(err, found)
		}
	}
	return err
}
