package journal

import (
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

// A block is entries that were read, checked and parsed ahead of the loader, on another core.
type block struct {
	entries  []scanned
	payloads []byte // of those that are more to the loader than their head
	err      error  // that the scan ended with
}

type scanned struct {
	head
	at    place
	size  uint32
	whole int32 // how much of block.payloads is its own, or -1 if its head is all that counts
}

// scanAhead is scan for a whole log, and leaves out the data of operations.
func (l *loader) scanAhead() error {
	const blocks = 4
	filled, empty, done := make(chan *block, blocks), make(chan *block, blocks), make(chan struct{})
	for range blocks {
		empty <- new(block)
	}
	go fillBlocks(l.j.log, l.j.next, filled, empty, done)
	defer func() {
		close(done)
		for range filled { // It waits for the scan's end.
		}
	}()
	for b := range filled {
		if err := l.takeBlock(b); err != nil {
			return err
		}
		b.entries, b.payloads = b.entries[:0], b.payloads[:0]
		empty <- b
	}
	return nil
}

func fillBlocks(log *engine.Log, from uint64, filled chan<- *block, empty <-chan *block, done <-chan struct{}) {
	const maxEntries, maxPayloads = 4 << 10, 256 << 10
	defer close(filled)
	var e entry
	var mapped keeper
	defer mapped.release()
	b := <-empty
	err := log.Scan(from, func(r engine.Record, at engine.Pos) bool {
		if at.Offset == format.Start && !log.Options().ReadOnly {
			mapped.keep(log, at.File)
		}
		ok := e.parse(r.Data)
		b.entries = append(b.entries, scanned{})
		s := &b.entries[len(b.entries)-1] // A literal is built aside, and its copy stalls.
		s.kind, s.copy, s.n, s.tx, s.id = e.kind, e.copy, e.n, e.tx, e.id
		s.at, s.size, s.whole = placeOf(at), uint32(format.RecordSize(len(r.Data))), -1
		if !ok || !e.kind.isOp() || e.since != 0 {
			kept := r.Data
			if ok && e.kind != Prepare {
				kept = kept[:len(kept)-len(e.data)]
			}
			b.payloads, s.whole = append(b.payloads, kept...), int32(len(kept))
		}
		if len(b.entries) < maxEntries && len(b.payloads) < maxPayloads {
			return true
		}
		filled <- b
		select {
		case b = <-empty:
		case <-done:
			b = nil
		}
		return b != nil
	})
	if b != nil {
		b.err = err
		filled <- b
	}
}

// A keeper pins the file that is scanned. The scan would unmap it, and the first reads fault it in again.
type keeper struct{ f *engine.Pinned }

func (k *keeper) keep(log *engine.Log, file uint64) {
	k.release()
	k.f, _ = log.Pin(file) // It only saves time.
}

func (k *keeper) release() {
	if k.f != nil {
		k.f.Release()
	}
}

func (l *loader) takeBlock(b *block) (err error) {
	payloads := b.payloads
	for i := 0; i < len(b.entries) && err == nil; i++ {
		if s := &b.entries[i]; s.whole < 0 {
			l.e.head, l.e.since = s.head, 0
			err = l.take(s.at, int(s.size))
		} else {
			err = l.parseAndTake(payloads[:s.whole], s.at, int(s.size))
			payloads = payloads[s.whole:]
		}
	}
	if err != nil {
		return err
	}
	return b.err
}
