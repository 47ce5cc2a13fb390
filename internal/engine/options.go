package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// A SyncMode says when a write reaches the device.
type SyncMode int

// The modes that package segment publishes and documents.
const (
	SyncAlways SyncMode = iota
	SyncInterval
	SyncNever
)

// String returns "always", "interval" or "never".
func (m SyncMode) String() string {
	if m < SyncAlways || m > SyncNever {
		return "SyncMode(" + strconv.Itoa(int(m)) + ")"
	}
	return [...]string{"always", "interval", "never"}[m]
}

// The limits of a log.
const (
	MinSegmentSize     = 64 << 10
	DefaultSegmentSize = 64 << 20
	MaxSegmentSize     = 1 << 30
	// MaxBytes bounds the payload of a record or a batch.
	MaxBytes = 1 << 30
	// MaxFraming is what Write allows beyond MaxBytes, for the framing of the layers above.
	MaxFraming = 1 << 20
)

// Options are the user's choices. They convert from segment.Options, which documents them.
type Options struct {
	Sync        SyncMode
	SyncEvery   time.Duration
	SegmentSize int64
	ReadOnly    bool
	Logger      *slog.Logger
}

// Config is the choices of the package that builds a store on a log.
type Config struct {
	Kind format.Kind
	// MustExist makes Open fail with fs.ErrNotExist where it would have created a store.
	MustExist bool
	// Quota bounds the size of the manifest and the segment files together; 0 is no bound.
	Quota int64
	// MaxMapped bounds the files that stay mapped for readers; 0 is a default that suits a log.
	MaxMapped int
	// Create, if set, makes the files that a new store has beside its log. It runs under the lock and
	// before the manifest exists, so it may run again after a crash, and a store that lacks them is damaged.
	Create func(fsys disk.FS, dir string, id format.Identity) error
	// Resume, if set, runs in a writer before recovery removes any file. It finishes a Detach.
	Resume func(d *folder.Folder, manifest *folder.Cell, state format.Manifest) error
}

// Resolve refuses options that make no sense, and fills in the defaults.
func (o Options) Resolve() (Options, error) {
	switch {
	case o.Sync < SyncAlways || o.Sync > SyncNever:
		return o, fmt.Errorf("option Sync: unknown mode %d", int(o.Sync))
	case o.SyncEvery < 0:
		return o, fmt.Errorf("option SyncEvery: %v is negative", o.SyncEvery)
	case o.SyncEvery != 0 && o.Sync == SyncNever:
		return o, fmt.Errorf("option SyncEvery: SyncNever would not sync every %v; use SyncInterval", o.SyncEvery)
	case o.SegmentSize != 0 && (o.SegmentSize < MinSegmentSize || o.SegmentSize > MaxSegmentSize):
		return o, fmt.Errorf("option SegmentSize: %d is not between 64 KiB and 1 GiB", o.SegmentSize)
	}
	if o.Sync == SyncInterval {
		o.SyncEvery = cmp.Or(o.SyncEvery, 100*time.Millisecond)
	}
	o.SegmentSize = cmp.Or(o.SegmentSize, DefaultSegmentSize)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o, nil
}
