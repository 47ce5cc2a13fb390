package engine

import (
	"errors"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
)

// The errors that package segment publishes and documents.
var (
	ErrClosed   = errors.New("closed")
	ErrLocked   = disk.ErrLocked
	ErrReadOnly = errors.New("opened read-only")
	ErrFormat   = folder.ErrFormat
	ErrNotFound = errors.New("not found")
	ErrCorrupt  = folder.ErrCorrupt
	ErrTooLarge = errors.New("too large")
	ErrNoSpace  = disk.ErrNoSpace
	ErrFailed   = errors.New("a sync failed: reopen it")
)

// ErrQuota refuses a write whose file would take the store past Config.Quota.
var ErrQuota = errors.New("the store's files are at their limit")

// A CorruptError reports damage. It matches ErrCorrupt.
type CorruptError = folder.CorruptError
