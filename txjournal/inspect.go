package txjournal

import (
	"iter"
	"slices"
	"time"

	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// A Report says what Open found, and what it dropped.
type Report struct {
	Unclean bool   // the last writer did not close the journal
	Torn    bool   // the remains of writes that were never synced were cut off
	File    string // the file in which the journal ended, and so where such a cut was made
	Offset  int64  // where in that file

	Dropped []Dropped              // the transactions that were left without effect
	Damage  []segment.CorruptError // what Salvage stepped over
	Kept    []string               // the paths of the copies that it made of the damaged files
}

// A Dropped is a transaction that Open left without effect.
type Dropped struct {
	ID     uint64
	Reason Reason
	Ops    []Op   // those that could be read, without their Data
	Data   []byte // what Prepare was given, if it was prepared
}

// A Reason is why a transaction was dropped. It prints as "unfinished" or "voided".
type Reason = journal.Reason

const (
	// Unfinished was still open when its process ended, or damage has taken its commit.
	Unfinished Reason = journal.Unfinished
	// Voided was committed or prepared, and damage has taken some of its operations. Only Salvage
	// drops one.
	Voided Reason = journal.Voided
)

// Report returns what Open found. A transaction that never reached a file is not in it.
func (j *Journal) Report() Report {
	found := j.j.Report()
	r := Report{Unclean: found.Unclean, Torn: found.Torn, File: found.File, Offset: found.Offset, Kept: slices.Clone(found.Kept)}
	for _, damage := range found.Damage {
		r.Damage = append(r.Damage, *damage)
	}
	for _, d := range found.Dropped {
		dropped := Dropped{ID: d.ID, Reason: d.Reason, Data: slices.Clone(d.Data)}
		for _, o := range d.Ops {
			dropped.Ops = append(dropped.Ops, Op(o))
		}
		r.Dropped = append(r.Dropped, dropped)
	}
	return r
}

// Stats are a journal's counters. Bytes include the records' headers.
type Stats struct {
	Records      int
	OpenTxs      int // those that are large enough to have reached a file
	PreparedTxs  int
	LiveBytes    int64
	DeadBytes    int64
	Files        []FileStats   // the same for each file, oldest first
	WrittenBytes int64         // for callers, since Open
	CopiedBytes  int64         // by compaction, since Open
	Syncs        int64         // since Open
	SyncTime     time.Duration // that they took
}

// FileStats are the counters of one file.
type FileStats struct {
	ID    uint64
	Bytes int64 // all that was written to it
	Live  int64 // the part that the journal still needs
}

// Stats returns the counters as of one moment.
func (j *Journal) Stats() Stats {
	s := j.j.Stats()
	files := make([]FileStats, len(s.Files))
	for i, f := range s.Files {
		files[i] = FileStats(f)
	}
	return Stats{s.Records, s.OpenTxs, s.PreparedTxs, s.LiveBytes, s.DeadBytes, files, s.WrittenBytes, s.CopiedBytes, s.Syncs, s.SyncTime}
}

// A Tally is a prepare or commit record, as it is stored.
type Tally struct {
	Tx        uint64
	Committed bool   // or else prepared
	File      uint64 // that it lies in
	// Counts has an entry for each file that the transaction had written to. Open voids the
	// transaction unless each of those files that is not reclaimed holds exactly that many.
	Counts []FileCount
}

// A FileCount says how many operations of a transaction lie in a file.
type FileCount struct {
	File  uint64
	Count int64
}

// Tallies yields the prepare and commit records that the files still hold, oldest first. Compaction
// writes a commit again, with new counts, when it moves a transaction's operations.
func (j *Journal) Tallies() iter.Seq2[Tally, error] {
	return func(yield func(Tally, error) bool) {
		for e, err := range journal.Entries(j.j.Log()) {
			t := Tally{Tx: e.Tx, Committed: e.Kind == journal.Commit, File: e.At.File}
			for _, c := range e.Counts {
				t.Counts = append(t.Counts, FileCount(c))
			}
			if (err != nil || t.Committed || e.Kind == journal.Prepare) && !yield(t, err) {
				return
			}
		}
	}
}
