package engine

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A batch is records that go into one file together, hashed before any lock is taken.
type batch struct {
	records [][]byte
	sums    []uint32
	size    int // with headers and padding
	WriteOptions
}

// WriteOptions are the choices of one Write.
type WriteOptions struct {
	// Async returns before the flush, in every mode. Await waits for it later.
	Async bool
	// Awaited says of an Async write that nobody is told of it before Await, so that it need not
	// survive the process until then.
	Awaited bool
	// Urgent may use the reserve on a full disk.
	Urgent bool
	// Framed allows MaxFraming bytes beyond MaxBytes.
	Framed bool
}

// Append adds one record, and returns when the sync mode allows.
func (l *Log) Append(data []byte) (uint64, error) {
	if len(data) > MaxBytes {
		return 0, errTooLarge(int64(len(data)), 1)
	}
	// Field by field: a literal is built aside and copied, and that copy stalls for 5 ns.
	var b batch
	b.records, b.sums, b.size = [][]byte{data}, []uint32{format.Sum(data)}, format.RecordSize(len(data))
	seq, _, err := l.append(&b)
	return seq, err
}

var sumsPool = sync.Pool{New: func() any { return new([]uint32) }}

// Write adds records, all or none, and returns the number and the position of the first. The
// others follow it in the same file, each format.RecordSize behind the one before.
// With Async, no flush is started: see Await and StartSync.
func (l *Log) Write(records [][]byte, opts WriteOptions) (first uint64, at Pos, err error) {
	var length, size int64
	for _, data := range records {
		length += int64(len(data))
		size += int64(format.RecordSize(len(data)))
	}
	if len(records) > format.MaxRecords || length > MaxBytes && (!opts.Framed || length > MaxBytes+MaxFraming) {
		return 0, Pos{}, errTooLarge(length, len(records))
	}
	var few [32]uint32
	sums := few[:]
	if len(records) > len(few) {
		pooled := sumsPool.Get().(*[]uint32)
		defer sumsPool.Put(pooled)
		if len(*pooled) < len(records) {
			*pooled = make([]uint32, len(records))
		}
		sums = *pooled
	}
	for i, data := range records {
		sums[i] = format.Sum(data)
	}
	return l.append(&batch{records: records, sums: sums, size: int(size), WriteOptions: opts})
}

func errTooLarge(length int64, records int) error {
	return fmt.Errorf("%w: %d bytes in %d records, and one write takes at most 1 GiB in %d",
		ErrTooLarge, length, records, format.MaxRecords)
}

func (l *Log) append(b *batch) (first uint64, at Pos, err error) {
	if !l.mu.TryLock() {
		// Writers that collide line up, so that only one of them fights for the running one's cache
		// lines, and an unlock has nobody to wake.
		l.lineMu.Lock()
		l.mu.Lock()
		l.lineMu.Unlock()
	}
	if l.fits(b) {
		first, at, err = l.put(b)
	} else {
		first, at, err = l.appendSlowly(b)
	}
	if err == nil && l.opts.Sync == SyncAlways && !b.Async && len(b.records) > 0 {
		return first, at, l.joinAndUnlock(first + uint64(len(b.records)))
	}
	l.mu.Unlock()
	return first, at, err
}

// fits reports whether the batch can go into the active file now.
func (l *Log) fits(b *batch) bool {
	count := uint64(len(b.records))
	return l.refusal == nil && l.active != nil && b.size <= l.active.limit-l.tail.End &&
		l.tail.Next-l.tail.First+count <= format.MaxRecords && count <= math.MaxUint64-l.tail.Next &&
		(!l.reserve.spent || b.Urgent)
}

// put writes a batch that fits.
func (l *Log) put(b *batch) (first uint64, at Pos, err error) {
	first, at = l.tail.Next, Pos{l.tail.ID, l.tail.End}
	staged := l.stages(b)
	if staged {
		err = l.putOnStage(b)
	} else if err = l.unstage(); err != nil { // Or the death of the process would leave a hole before b.
		return 0, Pos{}, err
	} else {
		err = b.fill(l.active.data[l.tail.End:], &l.tail)
	}
	if err != nil {
		// An offset is written once for each salt, or a crash could join the parts of two batches.
		l.retire()
		return 0, Pos{}, cmp.Or(l.failure, l.explainFault(at.File))
	}
	l.appended(staged)
	return first, at, nil
}

// fill writes the batch into room, which stands for the file behind e, and grows e once all of it is there.
func (b *batch) fill(room []byte, e *format.Extent) error {
	return disk.Guard(room, func() {
		if len(b.records) == 1 { // Without the loop, a small append is a tenth faster.
			format.EncodeRecord(room, e.End, e.Salt, uint32(e.Next-e.First), false, b.sums[0], b.records[0])
			e.Add(len(b.records[0]))
			return
		}
		grown := *e
		for i, payload := range b.records {
			format.EncodeRecord(room[grown.End-e.End:], grown.End, e.Salt, uint32(grown.Next-e.First), i+1 < len(b.records), b.sums[i], payload)
			grown.Add(len(payload))
		}
		*e = grown
	})
}

// appended wakes those who wait for records, and starts the work that an append has made due.
func (l *Log) appended(staged bool) {
	if l.tail.End >= l.supply.prepareAt {
		l.startPreparing(staged)
	}
	if l.opts.Sync != SyncAlways {
		l.grown.broadcast()
	}
	if l.opts.Sync == SyncInterval && !l.interval.armed {
		l.arm(&l.interval, l.opts.SyncEvery, l.startFlushing)
	}
	l.markBusy()
}

// explainFault names the likely cause of a fault on a write to a file.
func (l *Log) explainFault(id uint64) error { return folder.ExplainWriteFault(l.FS, l.SegmentPath(id)) }
