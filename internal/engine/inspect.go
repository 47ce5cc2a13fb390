package engine

import (
	"errors"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// This file is all that package upkeep, which checks, copies and salvages stores, needs of a Log
// beyond what any reader has.

// Inspect opens a store of any kind as a follower.
func Inspect(dir string) (*Log, error) {
	kind, err := folder.KindOf(dir)
	if err != nil {
		return nil, err
	}
	return Open(dir, Options{ReadOnly: true}, Config{Kind: kind})
}

// Freeze keeps a follower at this moment until thaw is called. Meanwhile a file that the writer
// reuses looks damaged, so thaw reports whether the writer has given up any.
func (l *Log) Freeze() (thaw func() (overtaken bool)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before, was := l.layout(), l.frozen
	l.frozen = true
	return func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.frozen = was
		return l.moved(before)
	}
}

// Cool takes the pages that were read out of the process's memory. The files stay mapped.
func (l *Log) Cool() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.cache.files {
		f.Prepare(0, len(f.data), disk.Idle)
	}
}

// Clean reports whether the last writer has closed the store, and none has opened it since.
func (l *Log) Clean() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.Clean
}

// Rotten reports whether the manifest may be older than any crash can leave it.
func (l *Log) Rotten() bool { return l.manifest != nil && l.manifest.Rotten() }

// A Moment is what a follower knew of the log at one time.
type Moment struct {
	format.Manifest
	Tail  format.Extent
	log   *Log
	chain chain
}

// Now brings a follower up to date, and returns what it knows.
func (l *Log) Now() (*Moment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refresh()
	return &Moment{l.state, l.tail, l, l.chain()}, err
}

// Describe returns a file's extent, if any header still tells it.
func (m *Moment) Describe(file uint64) (e format.Extent, ok bool, err error) {
	return m.chain.describe(file)
}

// Map maps a file for the caller alone, who closes it.
func (m *Moment) Map(file uint64) (disk.File, error) {
	f, err := m.log.openFile(format.Extent{ID: file}, false)
	if err != nil {
		return nil, err
	}
	return f.File, nil
}

// GaveUp reports whether the writer has reclaimed a file since, or may have cut it.
func (m *Moment) GaveUp(file uint64) bool {
	l := m.log
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.reload() // The caller's own finding stands.
	return file < l.state.FirstFile || l.state.Epoch != m.Epoch
}

// An atlas takes the place of the headers and the names in a log that was pieced together.
type atlas map[uint64]*Leaf

// A Leaf is one file of such a log.
type Leaf struct {
	format.Extent
	Map func() (disk.File, error)
}

// Assemble returns a follower, frozen for good, that believes state and files in place of what the
// folder says. The log ends at state.Mark.
func Assemble(d folder.Folder, state format.Manifest, files map[uint64]*Leaf) *Log {
	l := &Log{Folder: d, cfg: Config{Kind: d.ID.Kind}, cut: new(cut), refusal: ErrReadOnly, frozen: true}
	l.opts, _ = Options{ReadOnly: true}.Resolve() // They make sense.
	l.state, l.tail, l.atlas = state, state.Mark, files
	return l
}

// FindEnd returns state with its mark at the end that recovery would find among the given files.
func FindEnd(d folder.Folder, state format.Manifest, files []uint64) (format.Manifest, error) {
	l := Assemble(d, state, nil)
	err := errors.Join(l.findEnd(files), l.release())
	l.state.Mark = l.tail
	return l.state, err
}
