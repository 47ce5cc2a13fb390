package mmapqueue

import (
	"slices"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/roster"
)

// A Backlog is the items from one place to the queue's end.
type Backlog struct {
	First uint64 // the number of the oldest, or of the next to be added if there is none
	Items uint64
	Bytes uint64 // of their payloads
	// Age is that of the oldest. It can be too high by a second, or by about 5% of the greatest age
	// that the backlog has had.
	Age time.Duration
}

// ConsumerStats say how far a consumer lags.
type ConsumerStats struct {
	Name string // "" for the unnamed consumer
	Backlog
}

// Stats describe a queue. All but the syncs outlive Close and a crash, and are the same in every
// process; a power cut can take the last second's drops and refusals out of their totals.
type Stats struct {
	Backlog         // the items that some consumer has yet to remove
	DiskBytes int64 // all files together

	// The totals of items since the queue was made: Added = Removed + Dropped + Items.
	Added   uint64
	Removed uint64 // by all consumers, or set aside
	Dropped uint64 // by DropOldest or MaxAge, before the slowest consumer had removed them
	Refused uint64 // with ErrFull

	Syncs    int64         // the flushes of items through this Queue
	SyncTime time.Duration // the time that they took

	Consumers []ConsumerStats // by name
}

// Stats describes the queue. It lists the folder and reads the headers in the files where
// consumers stand, so call it for a scrape and not for each item.
func (q *Queue) Stats() (Stats, error) {
	q.mu.Lock()
	l, err := q.copyLedger()
	head, places, placesErr := q.roster.Places()
	q.mu.Unlock()
	if err == nil {
		err = placesErr
	}
	if err != nil {
		return Stats{}, err
	}
	head = max(head, l.Floor)
	_, end := q.log.Bounds()
	end = max(end, head)
	now := time.Now()

	seqs := []uint64{head, end}
	for _, p := range places {
		seqs = append(seqs, min(max(p.Next, head), end))
	}
	slices.Sort(seqs)
	bytesBefore, later := map[uint64]uint64{}, engine.Tally{}
	for _, seq := range slices.Backward(slices.Compact(seqs)) { // So no header is read twice.
		if bytesBefore[seq], err = q.log.BytesBefore(seq, later); err != nil {
			return Stats{}, err
		}
		later = engine.Tally{Seq: seq, Bytes: bytesBefore[seq]}
	}
	backlog := func(first uint64) Backlog {
		if first = max(first, head); first >= end {
			return Backlog{First: end}
		}
		bytes := bytesBefore[end] - min(bytesBefore[first], bytesBefore[end])
		return Backlog{First: first, Items: end - first, Bytes: bytes, Age: l.age(first, now)}
	}
	log := q.log.Stats()
	s := Stats{
		Backlog: backlog(head),
		Added:   end - 1, Removed: head - 1 - min(l.Dropped, head-1), Dropped: l.Dropped, Refused: l.Refused,
		Syncs: log.Syncs, SyncTime: log.SyncTime,
	}
	for _, p := range places {
		s.Consumers = append(s.Consumers, ConsumerStats{p.Consumer, backlog(p.Next)})
	}
	s.DiskBytes, err = q.log.StoreBytes()
	return s, err
}

// copyLedger needs mu.
func (q *Queue) copyLedger() (ledger, error) {
	if q.role == roster.Producer {
		return ledger{Ledger: format.ParseLedger(q.ledger.Append(nil))}, nil
	}
	value, err := roster.ReadLedger(q.log)
	return ledger{Ledger: format.ParseLedger(value)}, err
}
