// Package contents takes a store of any kind apart into items, and builds one from them.
// A dump is the first half, a load the second, and a repair both.
package contents

import (
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
)

// A Type is what an Item says. Its value is its name in a dump.
type Type string

// The types, with the fields that they use.
const (
	// Of a log, a queue or a Raft log.
	Front    Type = "front"    // all records before Seq are gone
	Record   Type = "record"   // Seq, Data
	Gap      Type = "gap"      // a repair has left out the numbers from Seq to before Next
	Consumer Type = "consumer" // Name stands at Seq
	Ledger   Type = "ledger"   // Ledger
	Stable   Type = "stable"   // Data is the term and the vote

	// Of a journal. Operations with a Tx belong to the Prepare that follows them.
	Put     Type = "put"     // ID, Data
	Update  Type = "update"  // ID, Data
	Delete  Type = "delete"  // ID
	Prepare Type = "prepare" // Tx, Data
	Highest Type = "highest" // ID is the highest that was ever used

	// Of a TTL store. Who follows one also gets the names of ttl.Deleted and ttl.Expired.
	Key Type = "key" // Name, Data, Revision, Created, TTL, Deadline, Container

	// Lost is damage to the records from Seq to before Next.
	Lost Type = "lost"
)

// An Item is one fact about a store.
type Item struct {
	Type      Type
	Seq, Next uint64
	ID, Tx    uint64
	Name      string
	Data      []byte
	Ledger    *format.Ledger
	Damage    *engine.CorruptError

	Revision, Created uint64
	TTL               time.Duration
	Deadline          time.Time
	Container         bool

	// Only in the raw view.
	At     engine.Pos
	Copy   bool
	Counts []journal.FileCount
}

// HasData reports whether items of the type have a payload.
func (t Type) HasData() bool {
	return t == Record || t == Stable || t == Put || t == Update || t == Prepare || t == Key
}

// HasID reports whether items of the type have an ID.
func (t Type) HasID() bool {
	return t == Put || t == Update || t == Delete || t == Highest || t == Type(journal.Mark.String())
}

// A Head is what must be known of a store before its items.
type Head struct {
	Kind     format.Kind
	Revision uint64 // of a TTL store
}

// An Emit takes an item, which is valid only in the call. Its error ends the Source.
type Emit func(*Item) error

// A Source gives a store's items in order.
type Source func(Emit) error

// Journaled reports whether a kind of store is built on a journal.
func Journaled(kind format.Kind) bool { return kind == format.Journal || kind == format.TTL }

var opTypes = [...]Type{journal.Put: Put, journal.Update: Update, journal.Delete: Delete}

func lost(damage *engine.CorruptError) *Item {
	if damage.First == 0 {
		return &Item{Type: Lost, Damage: damage}
	}
	return &Item{Type: Lost, Seq: damage.First, Next: damage.Last + 1, Damage: damage}
}
