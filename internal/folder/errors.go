package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/shale/shale/internal/disk"
)

// What can be wrong with a folder. Package segment publishes the first two.
var (
	ErrFormat  = errors.New("another kind of store, or a newer format")
	ErrCorrupt = errors.New("damaged")
	ErrNoStore = fmt.Errorf("no store is there: %w", fs.ErrNotExist)
	ErrGroup   = fmt.Errorf("%w: it holds a group of queues", ErrFormat)
	// ErrUnfinished refuses a store whose building was cut short, or is still under way.
	ErrUnfinished = errors.New("unfinished")
)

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

// UnlessAbsent returns err, or nil if it says that a file is not there.
func UnlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// ExplainWriteFault says why a store into the mapping of the file at path has faulted.
func ExplainWriteFault(fsys disk.FS, path string) error {
	if free, err := fsys.Free(filepath.Dir(path)); err == nil && free < disk.HugePage {
		return fmt.Errorf("write %q: %w", path, disk.ErrNoSpace)
	}
	return fmt.Errorf("write %q: %w: it was cut short, or its device failed", path, disk.ErrFault)
}
