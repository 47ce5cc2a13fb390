// Package upkeep describes, checks, copies and salvages the files of a store of any kind, and puts a
// store that was built anew in its place. It never looks into a record; package contents does.
package upkeep

import (
	"errors"
	"io/fs"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/roster"
)

// A FileInfo describes one of a log's files.
type FileInfo struct {
	format.Extent // only its ID, if the file is too damaged to say more
	Path          string
	Size          int64 // 0 if it is missing
	// Live is the room of its live records, and Skipped counts the live numbers of a gap.
	Live    int64
	Skipped uint64
}

// Files describes the log's files, oldest first. The records before from are dead.
func Files(l *engine.Log, from uint64) ([]FileInfo, error) {
	m, err := l.Now()
	var files []FileInfo
	for id := m.FirstFile; id <= m.Tail.ID && err == nil; id++ {
		f := FileInfo{Path: l.SegmentPath(id)}
		if f.Extent, _, err = m.Describe(id); err != nil {
			break
		}
		f.ID = id
		if f.Size, err = l.FS.Size(f.Path); errors.Is(err, fs.ErrNotExist) {
			if err = nil; m.GaveUp(id) {
				continue
			}
		}
		switch {
		case from >= f.Next:
		case f.End == format.Start:
			f.Skipped = f.Next - max(f.First, from)
		case from <= f.First:
			f.Live = int64(f.End - format.Start)
		default:
			_ = l.Scan(from, func(_ engine.Record, at engine.Pos) bool { // What cannot be read is not live.
				if at.File == id {
					f.Live = int64(f.End - at.Offset)
				}
				return false
			})
		}
		files = append(files, f)
	}
	return files, err
}

// FirstLive returns the first record that anybody can still ask for.
func FirstLive(l *engine.Log) (uint64, error) {
	if l.ID.Kind == format.Queue {
		head, _, err := roster.Survey(l)
		return head, err
	}
	front, _ := l.Bounds()
	return front, nil
}

// ReadStable returns the value of a Raft log's stable store.
func ReadStable(l *engine.Log) ([]byte, error) {
	cell, err := folder.OpenWideCell(l.FS, l.Path(folder.StableName), false)
	if errors.Is(err, fs.ErrNotExist) {
		err = &engine.CorruptError{File: l.Path(folder.StableName)}
	}
	if err != nil {
		return nil, err
	}
	return cell.Value(), errors.Join(l.Vouch(cell), cell.Close())
}
