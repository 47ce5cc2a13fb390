package ttl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shale/shale/segment"
)

// A Backend is what a [Node] and a shared lease queue need of a store. [*Store] is one, and
// contrib/etcd has another. Package ttltest checks an implementation.
//
// A backend counts its changes. Each [Txn] that changes something, and each batch of expiries, takes
// a revision above all before it, also across restarts, so a revision serves as a fencing number.
// Revisions need not be consecutive.
// Every call takes effect at one moment between its start and its return.
//
// What a backend cannot do exactly, such as a ttl that is not a whole number of seconds, it refuses
// with [ErrInvalid] or segment.ErrTooLarge. An error that is not named here may be passing, and
// leaves it open whether the call took effect.
type Backend interface {
	// Apply makes all of the writes, at one revision, and returns it. If a condition does not hold
	// it makes none, and returns [ErrConflict]. A Txn that changes nothing returns the current revision.
	Apply(ctx context.Context, txn Txn) (revision uint64, err error)

	// Renew starts a key's ttl again, without a revision or an event. After a nil error the key does
	// not expire until a whole ttl after the call began, though it may expire later. A key that is
	// absent, or whose time has run out, is segment.ErrNotFound. A key without a ttl is left alone.
	Renew(ctx context.Context, key string) error

	// Read returns the entries that match. To find none is no error.
	Read(ctx context.Context, q Query) (Snapshot, error)

	// Observe is Read, with a stream of every later change to q's key or prefix: none is missed, and
	// none repeats the snapshot. The stream outlives ctx, and the caller must close it.
	Observe(ctx context.Context, q Query) (Snapshot, Stream, error)

	// HasContainers reports whether Apply takes [PutContainer].
	HasContainers() bool
}

// A Stream delivers events in the order of their revisions.
type Stream interface {
	// Next waits for an event. If ctx ends first the stream stays usable. Any other error is final,
	// and events may have been missed: observe again. After Close it is segment.ErrClosed.
	Next(ctx context.Context) (Event, error)
	// Close ends the stream. It can be repeated, and wakes a waiting Next.
	Close() error
}

// The errors of this package, beside those of package segment.
var (
	// ErrConflict reports a condition that did not hold. Nothing was written.
	ErrConflict = errors.New("a condition does not hold")
	// ErrLagged ends a watch that fell too far behind.
	ErrLagged = errors.New("the watcher fell behind and missed events")
	// ErrInvalid refuses an argument or an option. The same call will never succeed.
	ErrInvalid = errors.New("invalid argument")
)

// IsLasting reports whether a call to a [Backend] that failed with err would fail again, however
// much later, so that it is useless to try.
func IsLasting(err error) bool {
	return err != nil && slices.ContainsFunc(
		[]error{ErrInvalid, segment.ErrClosed, segment.ErrFailed, segment.ErrReadOnly, segment.ErrTooLarge},
		func(lasting error) bool { return errors.Is(err, lasting) })
}

// MaxTTL is the longest ttl, about 34 years.
const MaxTTL = (1<<40 - 1) * time.Millisecond

// A Txn is writes that happen together, and only if all its conditions hold.
type Txn struct {
	If   []Cond
	Then []Write // at most one for each key
}

// A Cond is a test of one key.
type Cond struct {
	Key      string
	Is       Test
	Revision uint64 // for the tests that name it
}

// A Test is what a [Cond] asks of its key.
type Test uint8

const (
	// Absent holds if there is no such key.
	Absent Test = iota + 1
	// Present holds if there is one.
	Present
	// WrittenAt holds if the key's [Entry.Revision] is Revision. That of an absent key is 0.
	WrittenAt
	// CreatedAt holds if the key's [Entry.Created] is Revision. That of an absent key is 0.
	CreatedAt
)

// A Write changes one key.
type Write struct {
	Do    Action
	Key   string // any bytes, but not empty
	Value []byte
	TTL   time.Duration // for Put alone; 0 is for good
}

// An Action is what a [Write] does to its key.
type Action uint8

const (
	// Put creates the key or replaces its value, and starts the write's TTL.
	Put Action = iota
	// Replace changes the value, and keeps the ttl and the deadline. If the key is absent the Txn
	// fails with [ErrConflict].
	Replace
	// Remove deletes the key, if it is present.
	Remove
	// PutContainer is Put for a key that expires when the last key beneath it goes. The keys beneath
	// "/a" are those that begin with "/a/". A container that has had none since the Txn that last
	// wrote it stays.
	PutContainer
)

// Validate refuses, with [ErrInvalid], a Txn that no backend takes.
func (t Txn) Validate() error {
	for _, c := range t.If {
		if c.Is < Absent || c.Is > CreatedAt {
			return fmt.Errorf("%w: unknown test %d of key %q", ErrInvalid, c.Is, c.Key)
		}
		if c.Key == "" {
			return errEmptyKey
		}
	}
	written := make(map[string]bool, len(t.Then))
	for _, w := range t.Then {
		if err := w.validate(); err != nil {
			return err
		}
		if written[w.Key] {
			return fmt.Errorf("%w: key %q is written twice", ErrInvalid, w.Key)
		}
		written[w.Key] = true
	}
	return nil
}

var errEmptyKey = fmt.Errorf("%w: the key is empty", ErrInvalid)

func (w *Write) validate() error {
	switch {
	case w.Key == "":
		return errEmptyKey
	case w.Do > PutContainer:
		return fmt.Errorf("%w: unknown action %d on key %q", ErrInvalid, w.Do, w.Key)
	case w.TTL < 0 || w.TTL > MaxTTL:
		return fmt.Errorf("%w: ttl %v of key %q is not between 0 and 34 years", ErrInvalid, w.TTL, w.Key)
	case w.TTL != 0 && w.Do != Put:
		return fmt.Errorf("%w: ttl %v of key %q: only Put takes one", ErrInvalid, w.TTL, w.Key)
	}
	return nil
}

// A Query selects entries.
type Query struct {
	Key    string
	Prefix bool // every key that begins with Key, which may then be empty
}

// Validate refuses, with [ErrInvalid], a Query that no backend takes.
func (q Query) Validate() error {
	if q.Key == "" && !q.Prefix {
		return errEmptyKey
	}
	return nil
}

// A Snapshot is the answer to a [Query], as of one revision.
type Snapshot struct {
	Entries  []Entry // by ascending Created; those of one Txn in any order
	Revision uint64
}

// An Entry is a key that is present.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64 // of its last write
	Created  uint64 // the revision since which it has been present
}

// An Op is the kind of an [Event].
type Op uint8

const (
	// Created is a write of a key that was absent.
	Created Op = iota + 1
	// Changed is a write of a key that was present, even with the same value.
	Changed
	// Deleted is the removal of a key. A backend that cannot tell, as etcd cannot, also reports an
	// expiry so.
	Deleted
	// Expired is the end of a key's ttl, or of a container's last child.
	Expired
)

// Gone reports whether the key is absent after the event.
func (o Op) Gone() bool { return o == Deleted || o == Expired }

// String returns "created", "changed", "deleted" or "expired".
func (o Op) String() string {
	if o < Created || o > Expired {
		return "Op(" + strconv.Itoa(int(o)) + ")"
	}
	return [...]string{"created", "changed", "deleted", "expired"}[o-Created]
}

// An Event is one change to one key. The events of one [Txn] share its revision.
type Event struct {
	Op       Op
	Key      string
	Value    []byte // the new value; nil if the key is gone
	Revision uint64
	Created  uint64 // as in [Entry]; 0 if the key is gone
}
