package upkeep

import (
	"cmp"
	"context"
	"runtime"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// pieceSize is how much of a file is checked or copied before it leaves the process's memory again.
const pieceSize = 4 << 20

// intact reports whether f has the header and all the records of the file that e describes. A record
// can be found from anywhere, so the pieces of a file are checked side by side, and must then join up.
func intact(ctx context.Context, d *folder.Folder, f disk.File, e format.Extent) bool {
	var h folder.Head
	data := f.Bytes()
	if len(data) < e.End || disk.Guard(data, func() { h = d.ParseHead((*[format.Start]byte)(data), e.ID) }) != nil {
		return false
	}
	if !h.Begins(e) || h.Prev.Next != e.First || h.Sealed && h.Seal.Next < e.Next {
		return false
	}
	if e.End == format.Start { // It is empty, or a gap.
		return true
	}
	// To search through a huge payload for the next record would cost more than to check it.
	const leastRecords = 64
	runs := make([]run, 1+min(uint64(e.End/pieceSize), (e.Next-e.First)/leastRecords))
	step := (e.End/len(runs) + format.Align) &^ (format.Align - 1)
	err := inParallel(ctx, len(runs), runtime.GOMAXPROCS(0), func(i int) (err error) {
		from, to := max(i*step, format.Start), min((i+1)*step, e.End)
		fault := disk.Guard(data, func() { runs[i], err = checkRun(data[:e.End], from, to, e.Salt) })
		if len(runs) > 1 {
			f.Prepare(from, to, disk.Idle)
		}
		return cmp.Or(fault, err)
	})
	next := place{off: format.Start}
	for _, r := range runs {
		if r.from == next {
			next = r.to
		}
	}
	return err == nil && next == place{e.End, uint32(e.Next - e.First)}
}

// A run is the intact records from one place in a file to before another.
type run struct{ from, to place }

type place struct {
	off     int
	ordinal uint32
}

// checkRun checks the records that begin from one offset to before another.
func checkRun(data []byte, from, to int, salt uint64) (run, error) {
	first, start, found := format.FindRecord(data, from, to, salt)
	if !found {
		return run{}, nil
	}
	off, ordinal := start, first.Ordinal
	for ; off < to; ordinal++ {
		h, ok := format.ParseRecord(data, off, salt)
		if !ok || h.Ordinal != ordinal || !h.Known() || format.Sum(h.Payload(data, off)) != h.Sum {
			return run{}, engine.ErrCorrupt
		}
		off += h.Size()
	}
	return run{place{start, first.Ordinal}, place{off, ordinal}}, nil
}
