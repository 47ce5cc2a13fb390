package engine

import (
	"runtime"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
)

// ReadEach is ReadAt for many records, until view says to stop. It also stops at a record that it
// cannot show, and leaves it to ReadAt to say why.
//
// It pins and guards once for each run in one file, and waits for the memory of scattered records together.
func (l *Log) ReadEach(at []Pos, view func(payload []byte) bool) {
	var runs [16]run
	r := reader{log: l}
	for len(at) > 0 {
		pinned := l.pinRuns(runs[:0], at)
		if len(pinned) == 0 || !r.readRuns(pinned, view) {
			return
		}
		for i := range pinned {
			at = at[len(pinned[i].at):]
		}
	}
}

// A run is records that lie closely behind one another.
type run struct {
	Pinned
	at []Pos
}

// pinRuns fills runs with a prefix of the given records, as far as their files can be pinned.
func (l *Log) pinRuns(runs []run, at []Pos) []run {
	const near = 16 << 10
	for len(at) > 0 && len(runs) < cap(runs) {
		n := 1
		for n < len(at) && at[n].File == at[0].File && uint(at[n].Offset-at[n-1].Offset) < near {
			n++
		}
		next := &runs[:len(runs)+1][len(runs)]
		if l.pinInto(&next.Pinned, at[n-1]) != nil {
			break
		}
		next.at, at, runs = at[:n], at[n:], runs[:len(runs)+1]
	}
	return runs
}

// readRuns releases the runs, and reports whether it has shown all of them and may go on.
func (r *reader) readRuns(runs []run, view func(payload []byte) bool) (more bool) {
	defer func() {
		for i := range runs {
			runs[i].Release()
		}
	}()
	for i := range runs {
		if data, offset := runs[i].view.data, runs[i].at[0].Offset; offset < len(data) {
			_ = disk.Guard(data, func() { runtime.KeepAlive(data[offset]); fetchAhead(data, offset) }) // The read meets the fault again.
		}
	}
	more = true
	for i := 0; i < len(runs) && more; i++ {
		v := &runs[i].view
		data := v.data[:min(v.End, len(v.data))]
		fault := disk.Guard(data, func() {
			for _, at := range runs[i].at {
				var payload []byte
				h, ok := format.ParseRecord(data, at.Offset, v.Salt)
				if ok {
					payload, ok = r.check(h, data, at.Offset)
				}
				if more = ok && view(payload); !more {
					return
				}
			}
		})
		more = more && fault == nil
	}
	return more
}
