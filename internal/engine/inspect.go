package engine

import (
	"errors"
	"io/fs"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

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

// A moment is what a follower knows of the log at one time.
type moment struct {
	chain
	state format.Manifest
}

func (l *Log) now() (moment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refresh()
	return moment{l.chain(), l.state}, err
}

// gaveUp reports whether the writer has reclaimed a file since m, or may have cut it.
func (l *Log) gaveUp(m moment, id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.reload() // The caller's own finding stands.
	return id < l.state.FirstFile || l.state.Epoch != m.state.Epoch
}

// A FileInfo describes one of a log's files.
type FileInfo struct {
	format.Extent // only its ID, if the file is too damaged to say more
	Path          string
	Size          int64 // 0 if it is missing
	// Behind is the room of the records from the number that Files was given on.
	Behind int64
}

// Files describes the log's files, oldest first.
func (l *Log) Files(from uint64) ([]FileInfo, error) {
	m, err := l.now()
	var files []FileInfo
	for id := m.first; id <= m.tail.ID && err == nil; id++ {
		f := FileInfo{Path: l.SegmentPath(id)}
		if f.Extent, _, err = m.describe(id); err != nil {
			break
		}
		f.ID = id
		if f.Size, err = l.FS.Size(f.Path); errors.Is(err, fs.ErrNotExist) {
			if err = nil; l.gaveUp(m, id) {
				continue
			}
		}
		switch {
		case from >= f.Next:
		case from <= f.First:
			f.Behind = int64(f.End - format.Start)
		default:
			_ = l.Scan(from, func(_ Record, at Pos) bool { // What cannot be read is not live.
				if at.File == id {
					f.Behind = int64(f.End - at.Offset)
				}
				return false
			})
		}
		files = append(files, f)
	}
	return files, err
}

// Places returns a queue's first item that is still needed, and its consumers.
func (l *Log) Places() (head uint64, places []Place, err error) {
	r := Roster{log: l}
	head, places, err = r.Places()
	ledger, ledgerErr := l.ReadNote(folder.LedgerName)
	_, end := l.written()
	return max(head, min(format.ParseLedger(ledger).Floor, end)), places, errors.Join(err, ledgerErr, r.unwatch())
}

// FirstLive returns the first record that anybody can still ask for.
func (l *Log) FirstLive() (uint64, error) {
	if l.cfg.Kind == format.Queue {
		head, _, err := l.Places()
		return head, err
	}
	front, _ := l.Bounds()
	return front, nil
}

// ReadStable returns the value of a Raft log's stable store.
func (l *Log) ReadStable() ([]byte, error) {
	cell, err := folder.OpenWideCell(l.FS, l.Path(folder.StableName), false)
	if errors.Is(err, fs.ErrNotExist) {
		err = &CorruptError{File: l.Path(folder.StableName)}
	}
	if err != nil {
		return nil, err
	}
	return cell.Value(), errors.Join(l.Vouch(cell), cell.Close())
}
