package journal

import (
	"errors"
	"fmt"
	"iter"

	"github.com/shale/shale/internal/engine"
)

// An Entry is one record of the log, live or dead, as it is stored.
type Entry struct {
	Seq  uint64
	At   engine.Pos
	Kind Kind
	Copy bool   // compaction wrote it
	Tx   uint64 // 0 outside a transaction; of a Mark, the highest so far
	// N is an operation's number in its transaction, or how many a Prepare or Commit ends.
	N      uint32
	ID     uint64      // of an operation, its record; of a Mark, the highest
	Data   []byte      // of a Put, Update or Prepare
	Counts []FileCount // of a Prepare or Commit
}

// Entries yields the entries in a journal's log, and goes on behind damage after it has yielded the
// error. It needs no index, so it serves for a journal that does not open. Data is valid only until
// the next entry. Entries that are reclaimed before it gets to them are left out.
func Entries(log *engine.Log) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var payload []byte
		seq, end := log.Bounds()
		for more := true; more && seq < end; {
			err := log.Scan(seq, func(r engine.Record, at engine.Pos) bool {
				seq = r.Seq + 1
				payload = append(payload[:0], r.Data...)
				more = yield(ParseEntry(log, engine.Record{Seq: r.Seq, Data: payload}, at))
				return more && seq < end
			})
			damage, damaged := errors.AsType[*engine.CorruptError](err)
			switch {
			case errors.Is(err, engine.ErrNotFound):
				seq, _ = log.Bounds()
			case err == nil || !more:
				return
			case yield(Entry{}, err) && damaged && damage.Last >= seq:
				seq = damage.Last + 1
			default:
				return
			}
		}
	}
}

// ParseEntry decodes one record of a journal's log. The entry's Data points into the record's.
func ParseEntry(log *engine.Log, r engine.Record, at engine.Pos) (Entry, error) {
	var e entry
	if !e.parse(r.Data) {
		return Entry{}, errMalformed(log, r, at)
	}
	return Entry{r.Seq, at, e.kind, e.copy, e.tx, e.n, e.id, e.data, e.counts(nil, at.File)}, nil
}

// errMalformed says why a record that passed its checksum did not parse.
func errMalformed(log *engine.Log, r engine.Record, at engine.Pos) error {
	if !known(r.Data) {
		return fmt.Errorf("%w: record %d is of a kind that this program does not know", engine.ErrFormat, r.Seq)
	}
	return &engine.CorruptError{File: log.SegmentPath(at.File), Offset: int64(at.Offset), First: r.Seq, Last: r.Seq}
}
