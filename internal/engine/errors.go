package engine

import (
	"errors"
	"fmt"

	"github.com/shale/shale/internal/disk"
)

// The errors that package segment publishes and documents.
var (
	ErrClosed   = errors.New("closed")
	ErrLocked   = disk.ErrLocked
	ErrReadOnly = errors.New("opened read-only")
	ErrFormat   = errors.New("another kind of store, or a newer format")
	ErrNotFound = errors.New("not found")
	ErrCorrupt  = errors.New("damaged")
	ErrTooLarge = errors.New("too large")
	ErrNoSpace  = disk.ErrNoSpace
	ErrFailed   = errors.New("a sync failed: reopen it")
)

// ErrQuota refuses a write whose file would take the store past Config.Quota.
var ErrQuota = errors.New("the store's files are at their limit")

// A CorruptError reports damage. It matches ErrCorrupt.
type CorruptError struct {
	File        string // the damaged file's path
	Offset      int64  // where in the file the damage was met
	First, Last uint64 // the records lost, both included; 0 where the damage is not to records
}

func (e *CorruptError) Error() string {
	where := fmt.Sprintf("%q is damaged or missing at offset %d", e.File, e.Offset)
	switch e.First {
	case 0:
		return where
	case e.Last:
		return fmt.Sprintf("%s: record %d is lost", where, e.First)
	}
	return fmt.Sprintf("%s: records %d to %d are lost", where, e.First, e.Last)
}

// Unwrap returns ErrCorrupt.
func (e *CorruptError) Unwrap() error { return ErrCorrupt }
