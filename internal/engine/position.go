package engine

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// A Pinned is a file that stays readable until Release, even if it is reclaimed meanwhile. Only a
// follower cannot keep its writer from reusing the file.
type Pinned struct {
	log  *Log
	view view
}

// ReadAt is Pin, Read and Release in one.
func (l *Log) ReadAt(at Pos, view func(payload []byte)) error {
	var p Pinned
	if err := l.pinInto(&p, at); err != nil {
		return err
	}
	defer p.Release()
	return p.Read(at.Offset, view)
}

// Pin pins a file, with the records that it holds now. It returns ErrNotFound if the file is reclaimed.
func (l *Log) Pin(file uint64) (*Pinned, error) {
	p := new(Pinned)
	if err := l.pinInto(p, Pos{file, math.MaxInt}); err != nil {
		return nil, err
	}
	return p, nil
}

// pinInto pins a file with its records through the one at last.
func (l *Log) pinInto(p *Pinned, last Pos) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	file := last.File
	if file == l.tail.ID && last.Offset >= l.stage.before.End && l.unstage() != nil {
		return l.failure
	}
	for !l.closed {
		if file < l.state.FirstFile || file > l.tail.ID {
			return errReclaimed(file)
		}
		if p.view.file, err = l.pinFile(file); err == nil {
			p.log, p.view.Extent, p.view.read = l, *l.extentOf(p.view.file), true
		}
		if err != errMoved { //nolint:errorlint // It is never wrapped.
			return err
		}
	}
	return ErrClosed
}

func errReclaimed(file uint64) error {
	return fmt.Errorf("file %d: %w: it was reclaimed", file, ErrNotFound)
}

// Extent describes the file as it was when it was pinned.
func (p *Pinned) Extent() format.Extent { return p.view.Extent }

// Release ends the pin.
func (p *Pinned) Release() { p.log.unpin(p.view.file) }

// Read shows the record at an offset that Write or Scan gave, durable or not, to view, under the
// rules of a Visitor.
func (p *Pinned) Read(offset int, view func(payload []byte)) (err error) {
	l, v := p.log, &p.view
	data, shown := v.data[:min(v.End, len(v.data))], false
	fault := disk.Guard(data, func() {
		fetchAhead(data, offset)
		h, ok := format.ParseRecord(data, offset, v.Salt)
		if !ok {
			return
		}
		r := reader{log: l}
		if payload, ok := r.check(h, data, offset); ok {
			view(payload)
			shown = true
		} else {
			err = l.reject(h, v.First+uint64(h.Ordinal), Pos{v.ID, offset})
		}
	})
	if shown {
		return nil
	}
	if l.opts.ReadOnly {
		if first, _ := l.Bounds(); first >= v.Next {
			return errReclaimed(v.ID) // The writer has reused it.
		}
	}
	if fault != nil || err == nil {
		err = &CorruptError{File: l.SegmentPath(v.ID), Offset: int64(offset)}
	}
	return err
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
		chain, before := l.around(seq), l.layout()
		l.mu.Unlock()
		e, err := chain.find(seq)
		l.mu.Lock()
		if !errors.Is(err, ErrCorrupt) && l.layout() == before || !l.moved(before) {
			return e, err
		}
	}
}

// fetchAhead asks for the cache lines behind a record's header along with it, so that a read at random
// waits for memory once. It stays within the header's page, and so adds no fault.
func fetchAhead(data []byte, offset int) {
	const line, lines, page = 64, 5, 4 << 10
	var sum byte
	for at, end := offset+line, min(offset+(lines+1)*line, offset|(page-1), len(data)); at < end; at += line {
		sum += data[at]
	}
	runtime.KeepAlive(sum)
}
