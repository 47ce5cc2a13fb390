package segment

import (
	"log/slog"
	"time"

	"github.com/shale/shale/internal/engine"
)

// A SyncMode says when a write reaches the device. In every mode, a write that has returned
// survives the death of the process.
type SyncMode = engine.SyncMode

const (
	// SyncAlways returns from a write, and lets it be read, once it is on the device.
	// Writers that wait at the same time share one flush.
	SyncAlways SyncMode = engine.SyncAlways
	// SyncInterval starts a flush at most [Options.SyncEvery] after a write.
	SyncInterval SyncMode = engine.SyncInterval
	// SyncNever leaves it to the caller: a write survives a power cut after Sync or Close.
	SyncNever SyncMode = engine.SyncNever
)

// Options configure the storage of any store. The zero value is the safe choice, and a store can be
// reopened with other options.
type Options struct {
	// Sync says when a write reaches the device. The default is SyncAlways.
	Sync SyncMode
	// SyncEvery is the period of SyncInterval. The default is 100 ms.
	SyncEvery time.Duration
	// SegmentSize is the size that files grow to, from 64 KiB to 1 GiB. The default is 64 MiB.
	SegmentSize int64
	// ReadOnly opens an existing store without changing a byte of it, and follows its writer,
	// which may be in another process.
	ReadOnly bool
	// Logger hears of repairs and of failures in the background. The default is [slog.Default].
	// It may call the store. Open and Close wait up to a second for it to take their messages.
	Logger *slog.Logger
}
