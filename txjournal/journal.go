// Package txjournal keeps records by id, and changes them alone or in transactions, which can be
// prepared for a two-phase commit. It is what a broker or a workflow engine keeps its state in.
//
// A record is the bytes of its last Put and of each Update since. Values stay in memory-mapped files;
// memory holds only an index, which Open builds by reading them. The space of what was replaced or
// deleted comes back by itself.
//
// Errors are those of package segment, and [ErrTxDone]. docs/journal.md is the manual.
package txjournal

import (
	"context"
	"iter"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// Options configure a Journal. The zero value is the safe choice.
type Options struct {
	Storage segment.Options
	// Salvage opens a damaged journal, without the transactions that the damage touches. It keeps a
	// copy of each damaged file and rewrites the journal, for which it needs room for the live records.
	// With Storage.ReadOnly it changes nothing, and [Journal.Report] says what would be lost.
	Salvage bool
}

// A Record is what a journal holds under one id.
type Record struct {
	ID      uint64
	Data    []byte   // from the last Put
	Updates [][]byte // since that Put, in commit order
}

// A Journal is a set of records in a folder. It is safe for concurrent use.
type Journal struct{ j *journal.Journal }

// Open opens the journal in dir, which it creates if need be. It reads and checks every file, and
// refuses a damaged journal with a [segment.CorruptError].
func Open(dir string, opts Options) (*Journal, error) {
	j, err := journal.Open(dir, journal.Config{Storage: opts.Storage, Kind: format.Journal, Salvage: opts.Salvage})
	if err != nil {
		return nil, err
	}
	return &Journal{j}, nil
}

// Put adds a record, or replaces it and drops its updates. An id may be used again after a Delete.
func (j *Journal) Put(id uint64, data []byte) error {
	return j.j.Do(journal.Op{Kind: journal.Put, ID: id, Data: data})
}

// Update adds delta to a record's updates. It returns [segment.ErrNotFound] if there is no such record.
func (j *Journal) Update(id uint64, delta []byte) error {
	return j.j.Do(journal.Op{Kind: journal.Update, ID: id, Data: delta})
}

// Delete removes a record, also on a full disk. It returns [segment.ErrNotFound] if there is none.
func (j *Journal) Delete(id uint64) error { return j.j.Do(journal.Op{Kind: journal.Delete, ID: id}) }

// Get returns a copy of a record, or [segment.ErrNotFound].
func (j *Journal) Get(id uint64) (Record, error) {
	r, err := j.j.Get(id)
	return Record(r), err
}

// View is Get without the copy of Data, which fn must not change, nor use after it has returned.
func (j *Journal) View(id uint64, fn func(Record)) error {
	return j.j.View(id, func(r journal.Record) { fn(Record(r)) })
}

// Records yields copies of all records, by ascending id, as of the moment when the loop begins. For a
// damaged record it yields its ID and the error, and goes on. The loop holds up no writer; files that
// are compacted under it keep their space until it ends.
func (j *Journal) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		j.j.Records()(func(r journal.Record, err error) bool { return yield(Record(r), err) })
	}
}

// ViewAll is Records under the rules of View. It ends when fn returns false, and at the first error.
func (j *Journal) ViewAll(fn func(Record) bool) error {
	return j.j.ViewAll(func(r journal.Record) bool { return fn(Record(r)) })
}

// IDs yields the ids of all records, ascending, as of the moment when the loop begins. It reads no file.
func (j *Journal) IDs() iter.Seq[uint64] { return j.j.IDs() }

// Len returns the number of records.
func (j *Journal) Len() int { return j.j.Len() }

// HighestID returns the highest id that a committed or prepared Put ever had, even if its record is
// long gone, so that a program can go on with ids that were never used. ok is false if there was none.
func (j *Journal) HighestID() (id uint64, ok bool) { return j.j.HighestID() }

// Compact returns once all that was dead when it was called is gone from the disk. It copies every
// live record, beside writers and readers. A journal also compacts by itself, as far as it needs to.
func (j *Journal) Compact(ctx context.Context) error { return j.j.Compact(ctx) }

// Sync makes all that was written durable.
func (j *Journal) Sync() error { return j.j.Sync() }

// Close syncs the journal and frees all that it holds. Open transactions are rolled back, and
// prepared ones stay. It may be called again, and at the same time as any other method.
func (j *Journal) Close() error { return j.j.Close() }
