package mmapqueue

import (
	"errors"
	"fmt"
	"time"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/roster"
	"github.com/shale/shale/segment"
)

// Options configure a queue. The zero value is the safe choice: no limit, and nothing is dropped.
// They are not stored, so a queue can be reopened with others.
type Options struct {
	Storage segment.Options

	// MaxItems bounds the items that some consumer has yet to remove. 0 is no limit.
	MaxItems int64
	// MaxDiskBytes bounds all the queue's files together, spares included. It is 0, for no limit,
	// or at least 128 KiB.
	MaxDiskBytes int64
	// DropOldest makes room in a full queue by dropping its oldest items, instead of refusing new
	// ones. For MaxDiskBytes they go a file at a time, which is about an eighth of the limit.
	DropOldest bool
	// MaxAge drops items once they are older, while the producer has the queue open. 0 is no limit.
	MaxAge time.Duration

	// ConsumeOnly opens an existing queue beside its producer, which may be in another process or
	// not running. All calls work, except that adds and SetAside give [segment.ErrReadOnly].
	ConsumeOnly bool
}

const minDiskBytes = 128 << 10

func (o *Options) role() roster.Role {
	switch {
	case o.Storage.ReadOnly:
		return roster.Observer
	case o.ConsumeOnly:
		return roster.Consumer
	}
	return roster.Producer
}

// resolve refuses options that make no sense, and returns those of the log.
func (o *Options) resolve() (engine.Options, error) {
	storage, err := engine.Options(o.Storage).Resolve()
	switch {
	case o.MaxItems < 0:
		err = fmt.Errorf("option MaxItems: %d is negative", o.MaxItems)
	case o.MaxDiskBytes != 0 && o.MaxDiskBytes < minDiskBytes:
		err = fmt.Errorf("option MaxDiskBytes: %d is less than 128 KiB", o.MaxDiskBytes)
	case o.MaxAge < 0:
		err = fmt.Errorf("option MaxAge: %v is negative", o.MaxAge)
	case o.DropOldest && o.MaxItems == 0 && o.MaxDiskBytes == 0:
		err = errors.New("option DropOldest: it needs MaxItems or MaxDiskBytes")
	case o.ConsumeOnly && o.Storage.ReadOnly:
		err = errors.New("option ConsumeOnly: a consumer writes its cursor, which ReadOnly forbids")
	}
	if o.MaxDiskBytes > 0 { // Space comes back a file at a time, so the limit must hold several.
		storage.SegmentSize = min(storage.SegmentSize, max(o.MaxDiskBytes/8&^(4<<10-1), engine.MinSegmentSize))
	}
	return storage, err
}
