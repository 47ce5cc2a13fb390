package barrier

import (
	"fmt"

	"github.com/shale/shale/segment"
)

// A record in a log or a queue is an item without its channel and its position:
//
//	0     1                2
//	| tag | kindBase + kind | checkpoint, 8 bytes, only of a Barrier or a Cancel | data ...
//
// Data is framed too, so that no payload can pass for a marker. No UTF-8 text begins with the tag.
const (
	tag      = 0xFB
	kindBase = 0xA0
)

// Encode appends to dst the record that stands for an item in a log or a queue, and returns the
// result. [FromLog] and [FromQueue] read such records, and supply Channel and Seq.
func Encode(dst []byte, it Item) []byte {
	dst = append(dst, tag, kindBase+byte(it.Kind))
	if it.Kind.hasCheckpoint() {
		dst = le.AppendUint64(dst, uint64(it.Checkpoint))
	}
	return append(dst, it.Data...)
}

func decode(r *segment.Record, it *Item) error {
	b := r.Data
	if len(b) < 2 || b[0] != tag || Kind(b[1]-kindBase) > End || Kind(b[1]-kindBase).hasCheckpoint() && len(b) < 10 {
		return fmt.Errorf("%w: record %d was not made by barrier.Encode", ErrBadItem, r.Seq)
	}
	it.Kind, it.Checkpoint, it.Seq, it.Data = Kind(b[1]-kindBase), 0, r.Seq, b[2:]
	if it.Kind.hasCheckpoint() {
		it.Checkpoint, it.Data = int64(le.Uint64(b[2:])), b[10:]
	}
	return nil
}

func (k Kind) hasCheckpoint() bool { return k == Barrier || k == Cancel }
