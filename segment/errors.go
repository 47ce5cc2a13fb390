package segment

import "github.com/shale/shale/internal/engine"

// Every package of shale returns these errors, wrapped with their cause: match them with
// [errors.Is]. After ErrFailed a write may or may not survive; after any other, nothing was written.
var (
	// ErrClosed answers a call during or after Close.
	ErrClosed = engine.ErrClosed
	// ErrLocked refuses a second writer, in this process or another.
	ErrLocked = engine.ErrLocked
	// ErrReadOnly refuses a write to a store that was opened with [Options.ReadOnly].
	ErrReadOnly = engine.ErrReadOnly
	// ErrFormat refuses another kind of store, or a newer format.
	ErrFormat = engine.ErrFormat
	// ErrNotFound reports a record that was dropped or never written.
	ErrNotFound = engine.ErrNotFound
	// ErrCorrupt matches every [CorruptError].
	ErrCorrupt = engine.ErrCorrupt
	// ErrTooLarge refuses a record or a batch of more than 1 GiB, or of more than 2^24 records.
	ErrTooLarge = engine.ErrTooLarge
	// ErrNoSpace reports a full disk. It passes: writes work again once there is room.
	ErrNoSpace = engine.ErrNoSpace
	// ErrFailed reports a failed sync. It lasts: the store takes no writes until it is reopened.
	ErrFailed = engine.ErrFailed
)

// A CorruptError reports damage, and matches [ErrCorrupt]. Find it with [errors.As].
//
//	File        string // the damaged file's path
//	Offset      int64  // where in the file the damage was met
//	First, Last uint64 // the records lost, both included; 0 where the damage is not to records
type CorruptError = engine.CorruptError
