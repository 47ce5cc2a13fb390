// Package barrier gives a program that reads several streams a consistent point at which to save
// its state.
//
// Each sender puts numbered barriers between its items. An [Aligner] holds back what follows a
// barrier until every open channel has delivered that barrier, and then calls OnCheckpoint: at that
// moment the program has had exactly the items before the barriers. If it saves its state together
// with the [Checkpoint], and starts from both after a crash, each item counts exactly once.
// The Aligner never pushes back on a sender. It keeps what it holds in memory, and beyond a limit in
// checksummed files that end with the process.
//
// A [Tracker] holds nothing back, and gives at least once. [Merge] makes the input of either from
// Go channels, logs and queues.
package barrier

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

// A Kind is what an item means.
type Kind uint8

// The kinds of item.
const (
	Data    Kind = iota
	Barrier      // of Item.Checkpoint
	Cancel       // of Item.Checkpoint
	End          // this channel's last item
)

// String returns "data", "barrier", "cancel" or "end".
func (k Kind) String() string {
	if k > End {
		return "Kind(" + strconv.Itoa(int(k)) + ")"
	}
	return [...]string{"data", "barrier", "cancel", "end"}[k]
}

// An Item is data or a marker on one channel.
type Item struct {
	Channel    int // from 0
	Kind       Kind
	Checkpoint int64  // of a Barrier or a Cancel; from 0, and rising on each channel
	Seq        uint64 // the item's position in its source, if that has one
	Data       []byte // at most 1 GiB
}

// A Gate merges the input channels.
type Gate interface {
	// Channels returns their number, which never changes.
	Channels() int
	// Next waits for an item, and hands over its Data for good. It returns io.EOF after the last.
	// If ctx ends first, it returns ctx's error and loses nothing.
	Next(ctx context.Context) (Item, error)
}

// A Handler is an [Aligner] or a [Tracker]. Neither is safe for concurrent use.
type Handler interface {
	// Next returns the next Data or End item, and io.EOF after the last. It runs the callbacks.
	Next(ctx context.Context) (Item, error)
	// CheckpointID returns the newest checkpoint that is pending or decided, or -1.
	CheckpointID() int64
	// Empty reports that nothing is held.
	Empty() bool
	// Stats returns the counters.
	Stats() Stats
	// String describes the state, for a log.
	String() string
	// Close drops what is held. It does not close the gate.
	Close() error
}

// A Reason is why a checkpoint was aborted.
type Reason uint8

// The reasons.
const (
	Subsumed      Reason = iota + 1 // a newer checkpoint took its place
	Canceled                        // by a Cancel item
	InputEnded                      // a channel or the gate ended first
	LimitExceeded                   // Options.MaxHeld, or a Tracker's 50 pending checkpoints
	TimedOut                        // Options.Timeout
)

// String returns the reason in a word or two.
func (r Reason) String() string {
	if r < Subsumed || r > TimedOut {
		return "Reason(" + strconv.Itoa(int(r)) + ")"
	}
	return [...]string{"subsumed", "canceled", "input ended", "limit exceeded", "timed out"}[r-Subsumed]
}

// A Checkpoint is a barrier that has come on every open channel.
type Checkpoint struct {
	ID int64
	// Resume is, for each channel, the Seq to read on from after a restart: the one behind its
	// barrier. For a channel that has ended it is that of its End, so that it ends again.
	Resume    []uint64
	Alignment time.Duration // from the first barrier to the last
	HeldBytes int64         // the payload that was held at the last barrier
	Data      []byte        // the payload of the last barrier
}

// Options configure an Aligner or a Tracker. The zero value is the safe choice.
// A Tracker holds nothing, and so has no use for the first three.
type Options struct {
	// Dir is the folder for spill files, and is created if need be. The default is [os.TempDir].
	Dir string
	// MemoryLimit is the memory that held items may take before they spill. The default is 8 MiB.
	MemoryLimit int64
	// MaxHeld aborts a checkpoint for which more payload bytes are held. 0 is no limit.
	MaxHeld int64
	// Timeout aborts a checkpoint this long after its first barrier, also while the input is silent.
	// 0 is no limit.
	Timeout time.Duration
	// ResumeFrom is the checkpoint that the program has restored, if any. Markers up to its ID are
	// ignored. Its Resume may be nil. The gate must be set to those positions by the caller.
	ResumeFrom *Checkpoint

	// OnCheckpoint is called within Next for each checkpoint that completes. Next returns its error.
	OnCheckpoint func(Checkpoint) error
	// OnAbort is called within Next for each checkpoint that is given up. No item is dropped.
	OnAbort func(id int64, why Reason)
}

func (o *Options) check(channels int) error {
	switch from := o.ResumeFrom; {
	case o.MemoryLimit < 0:
		return fmt.Errorf("option MemoryLimit: %d is negative", o.MemoryLimit)
	case o.MaxHeld < 0:
		return fmt.Errorf("option MaxHeld: %d is negative", o.MaxHeld)
	case o.Timeout < 0:
		return fmt.Errorf("option Timeout: %v is negative", o.Timeout)
	case from != nil && from.ID < 0:
		return fmt.Errorf("option ResumeFrom: the ID %d is negative", from.ID)
	case from != nil && len(from.Resume) != 0 && len(from.Resume) != channels:
		return fmt.Errorf("option ResumeFrom: %d positions for %d channels", len(from.Resume), channels)
	}
	return nil
}

// Stats are a handler's counters.
type Stats struct {
	Completed, Aborted int64         // checkpoints
	LastAlignment      time.Duration // of the last one that completed

	// What is held now.
	HeldItems   int64
	HeldBytes   int64 // their payloads
	MemoryBytes int64 // what counts against MemoryLimit
	DiskBytes   int64 // the size of the spill files

	SpilledBytes int64 // written to spill files so far, with framing
}
