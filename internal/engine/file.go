package engine

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A file is a mapped segment file. Its last pin unmaps it, and a pinned file is never reused.
type file struct {
	disk.File
	data   []byte
	writer disk.Writer // or nil
	// extent is final once the file is in the cache. While the file is active, Log.tail counts.
	extent  format.Extent
	pins    atomic.Int32 // one for the log itself, and one for each reader
	read    bool         // since the last tick; under Log.mu
	limit   int          // where appends must stop, which is its end except during a blank; under Log.mu
	huge    int          // how far it was prepared with huge pages; under Log.mu
	ready   int          // how far it is prepared for writes; preparePages's own
	blanked int          // how far it was written, with zeros or in an earlier life; under Log.rollMu
	finder

	evictedFrom *cache // which counts it as loose until it is closed; nil if it had readers then
}

func newFile(f disk.File, e format.Extent) *file {
	mapped := &file{File: f, data: f.Bytes(), writer: f.Writer(), limit: len(f.Bytes()), extent: e}
	mapped.pins.Store(1)
	return mapped
}

func (l *Log) openFile(e format.Extent, writable bool) (*file, error) {
	var f disk.File
	var err error
	if leaf := l.atlas[e.ID]; leaf != nil {
		f, err = leaf.Map()
	} else {
		f, err = l.FS.Open(l.SegmentPath(e.ID), writable)
	}
	if err != nil {
		return nil, err
	}
	return newFile(f, e), nil
}

// pin and unpin do nothing with a nil file. pin needs Log.mu.
func (f *file) pin() *file {
	if f != nil {
		f.pins.Add(1)
	}
	return f
}

func (f *file) unpin() error {
	if f == nil || f.pins.Add(-1) > 0 {
		return nil
	}
	if f.evictedFrom != nil {
		defer f.evictedFrom.loose.Add(-1)
	}
	return f.Close()
}

func (f *file) unused() bool { return f.pins.Load() == 1 }

func unpinAll(files []*file) (err error) {
	for _, f := range files {
		err = errors.Join(err, f.unpin())
	}
	return err
}

// unpin is for those who have nobody to tell of an error. Unmapping a file that was used takes
// long, so it is not done under mu.
func (l *Log) unpin(files ...*file) {
	for _, f := range files {
		if err := f.unpin(); err != nil {
			l.opts.Logger.Warn("shale: cannot close a file", "dir", l.Dir, "cause", err)
		}
	}
}

// A view is a pinned file, with its extent as of one moment.
type view struct {
	*file
	format.Extent
	fetched byte // keeps fetch's loads from being optimized away
}

// A layout differs from an earlier one if files were dropped or cut in between.
type layout struct {
	cut              *cut
	epoch, firstFile uint64
}

func (l *Log) layout() layout { return layout{l.cut, l.state.Epoch, l.state.FirstFile} }

// extentOf describes the records that are in a file, and so none that are staged. It needs mu.
func (l *Log) extentOf(f *file) *format.Extent {
	switch {
	case f != l.active:
		return &f.extent
	case len(l.stage.bytes) > 0:
		return &l.stage.before
	}
	return &l.tail
}

// errMoved says that the layout changed during a load, and the caller must look again.
var errMoved = errors.New("the log's files have changed")

// pinSeq pins the file that holds seq. It needs mu, and lets go of it while it maps a file.
func (l *Log) pinSeq(seq uint64) (*file, error) {
	if l.active != nil && seq >= l.tail.First {
		if seq >= l.extentOf(l.active).Next && l.unstage() != nil {
			return nil, l.failure
		}
		return l.active.pin(), nil
	}
	if f := l.cache.holding(seq); f != nil {
		return f.pin(), nil
	}
	near := l.around(seq)
	return l.load(func(chain) (format.Extent, error) { return near.find(seq) })
}

// pinFile is pinSeq for the file with the given id.
func (l *Log) pinFile(id uint64) (*file, error) {
	if l.active != nil && id == l.tail.ID {
		return l.active.pin(), nil
	}
	if f := l.cache.withID(id); f != nil {
		return f.pin(), nil
	}
	return l.load(func(c chain) (format.Extent, error) {
		e, ok, err := c.describe(id)
		if !ok && err == nil {
			err = &CorruptError{File: c.SegmentPath(id)}
		}
		return e, err
	})
}

// load maps the file that choose names, puts it in the cache and pins it.
func (l *Log) load(choose func(chain) (format.Extent, error)) (*file, error) {
	chain, before := l.chain(), l.layout()
	excess := l.cache.evictExcess()
	l.cache.loose.Add(1)
	defer l.cache.loose.Add(-1)
	l.mu.Unlock()
	l.unpin(excess...)
	var f *file
	e, err := choose(chain)
	if err == nil {
		f, err = l.openFile(e, false)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = &CorruptError{File: l.SegmentPath(e.ID), First: max(e.First, chain.front), Last: e.Next - 1}
	}
	l.mu.Lock()
	if l.moved(before) {
		l.unpin(f)
		return nil, errMoved
	}
	if err != nil {
		return nil, err
	}
	if twin := l.cache.withID(e.ID); twin != nil && twin.extent == e {
		l.unpin(f) // Another reader was quicker. No page of this mapping was touched.
		return twin.pin(), nil
	}
	l.cache.insert(f)
	l.cache.missed(e.ID)
	l.keepTicking()
	return f.pin(), nil
}

// moved reports whether the layout has changed, so that what looked like damage may be none.
func (l *Log) moved(before layout) bool {
	_ = l.reload() // The caller's own error stands.
	return l.layout() != before
}
