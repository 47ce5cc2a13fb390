package raftstore

import (
	"encoding/binary"
	"time"

	"github.com/hashicorp/raft"
)

var le = binary.LittleEndian

// An entry is one record, whose number is the entry's index. docs/cluster.md has the table.
const (
	termAt       = 0
	commitAt     = 8 // the commit index that was staged when the entry was stored
	secondsAt    = 16
	nanosAt      = 24
	extensionsAt = 28 // their length
	typeAt       = 32
	headerSize   = 33 // Extensions follow, and then Data.
)

func entrySize(e *raft.Log) int { return headerSize + len(e.Extensions) + len(e.Data) }

func appendEntry(b []byte, e *raft.Log, commit uint64) []byte {
	var h [headerSize]byte
	le.PutUint64(h[termAt:], e.Term)
	le.PutUint64(h[commitAt:], commit)
	le.PutUint64(h[secondsAt:], uint64(e.AppendedAt.Unix()))
	le.PutUint32(h[nanosAt:], uint32(e.AppendedAt.Nanosecond()))
	le.PutUint32(h[extensionsAt:], uint32(len(e.Extensions)))
	h[typeAt] = byte(e.Type)
	return append(append(append(b, h[:]...), e.Extensions...), e.Data...)
}

// parseEntry sets every field of e, and lets it keep b.
func parseEntry(b []byte, index uint64, e *raft.Log) (commit uint64, ok bool) {
	if len(b) < headerSize || uint64(le.Uint32(b[extensionsAt:])) > uint64(len(b)-headerSize) {
		return 0, false
	}
	dataAt := headerSize + int(le.Uint32(b[extensionsAt:]))
	*e = raft.Log{
		Index:      index,
		Term:       le.Uint64(b[termAt:]),
		Type:       raft.LogType(b[typeAt]),
		Extensions: nilIfEmpty(b[headerSize:dataAt:dataAt]),
		Data:       nilIfEmpty(b[dataAt:]),
	}
	if at := time.Unix(int64(le.Uint64(b[secondsAt:])), int64(le.Uint32(b[nanosAt:]))); !at.IsZero() {
		e.AppendedAt = at
	}
	return le.Uint64(b[commitAt:]), true
}

func nilIfEmpty(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b
}
