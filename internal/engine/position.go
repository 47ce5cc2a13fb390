package engine

import (
	"errors"
	"fmt"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// ReadAt shows the record at a position that Write or Scan gave, durable or not, to view, under
// the rules of a Visitor. It returns ErrNotFound once the record's file is reclaimed.
func (l *Log) ReadAt(at Pos, view func(payload []byte)) error {
	for {
		if err := l.readAt(at, view); err != errMoved { //nolint:errorlint // It is never wrapped.
			return err
		}
	}
}

func (l *Log) readAt(at Pos, view func(payload []byte)) error {
	v, layout, err := l.pinAt(at)
	if err != nil {
		return err
	}
	defer l.unpin(v.file)
	r := reader{log: l}
	data := v.data[:min(v.End, len(v.data))]
	fault := disk.Guard(data, func() {
		h, ok := format.ParseRecord(data, at.Offset, v.Salt)
		if !ok {
			err = &CorruptError{File: l.SegmentPath(at.File), Offset: int64(at.Offset)}
		} else if payload, ok := r.check(h, data, at.Offset); ok {
			view(payload)
		} else {
			err = l.reject(h, v.First+uint64(h.Ordinal), at)
		}
	})
	if fault != nil {
		return &CorruptError{File: l.SegmentPath(at.File), Offset: int64(at.Offset)}
	}
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.moved(layout) {
			return errMoved
		}
	}
	return err
}

func (l *Log) pinAt(at Pos) (view, layout, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return view{}, layout{}, ErrClosed
	}
	if at.File < l.state.FirstFile || at.File > l.tail.ID {
		return view{}, layout{}, fmt.Errorf("file %d: %w: it was reclaimed", at.File, ErrNotFound)
	}
	v, err := l.pinFile(at.File)
	if err == nil {
		v.read = true
	}
	return v, l.layout(), err
}

// ExtentOf describes the file that holds seq. For a number behind the log's end, that is the tail.
func (l *Log) ExtentOf(seq uint64) (format.Extent, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if l.closed {
			return format.Extent{}, ErrClosed
		}
		if seq < l.state.Front {
			return format.Extent{}, errBeforeFront(seq, l.state.Front)
		}
		if f := l.cache.holding(seq); f != nil {
			return f.extent, nil
		}
		chain, before := l.chain(), l.layout()
		l.mu.Unlock()
		e, err := chain.find(seq, chain.first)
		l.mu.Lock()
		if !errors.Is(err, ErrCorrupt) && l.layout() == before || !l.moved(before) {
			return e, err
		}
	}
}
