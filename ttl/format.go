package ttl

import (
	"encoding/binary"
	"math"
	"time"
)

// The store's records in its journal, as docs/ttl.md specifies them. Id 0 holds the counter, and
// id 1 an empty record if the last writer had a Grace. Each key has an even id for its value, and the
// odd one after it for its latest touch.
const (
	counterID = 0
	graceID   = 1
	firstID   = 2

	counterSize     = 17
	valueHeaderSize = 35
	touchSize       = 16

	// MaxKeyBytes is the length of the longest key.
	MaxKeyBytes = math.MaxUint16
	// maxCount bounds the ids and revisions that are read, so that counting on cannot overflow.
	maxCount = 1 << 62
)

var le = binary.LittleEndian

// A counter keeps revisions from being used twice, and tells a follower about the deletes behind it.
type counter struct {
	revision uint64
	ceiling  uint64 // no revision above it has been given out
	cause    Op     // of the deletes that follow in its transaction; 0 if none do
}

func (c counter) appendTo(b []byte) []byte {
	return append(le.AppendUint64(le.AppendUint64(b, c.revision), c.ceiling), byte(c.cause))
}

func parseCounter(b []byte) (c counter, ok bool) {
	if len(b) != counterSize {
		return c, false
	}
	c = counter{le.Uint64(b), le.Uint64(b[8:]), Op(b[16])}
	return c, c.revision <= c.ceiling && c.ceiling <= maxCount && (c.cause == 0 || c.cause.Gone())
}

// A valueHeader precedes a key and its value.
type valueHeader struct {
	revision, created uint64
	ttl               time.Duration
	deadline          int64 // in Unix nanoseconds; 0 without a ttl
	container         bool
}

func (h *valueHeader) appendTo(b []byte, key string, value []byte) []byte {
	b = le.AppendUint64(b, h.revision)
	b = le.AppendUint64(b, h.created)
	b = le.AppendUint64(b, uint64(h.ttl))
	b = le.AppendUint64(b, uint64(h.deadline))
	b = le.AppendUint16(b, uint16(len(key)))
	var flags byte
	if h.container {
		flags = 1
	}
	return append(append(append(b, flags), key...), value...)
}

func parseValue(b []byte) (h valueHeader, key, value []byte, ok bool) {
	if len(b) < valueHeaderSize {
		return h, nil, nil, false
	}
	h = valueHeader{le.Uint64(b), le.Uint64(b[8:]), time.Duration(le.Uint64(b[16:])), int64(le.Uint64(b[24:])), b[34] == 1}
	end := valueHeaderSize + int(le.Uint16(b[32:]))
	if end == valueHeaderSize || end > len(b) || b[34] > 1 || !h.valid() {
		return h, nil, nil, false
	}
	return h, b[valueHeaderSize:end], b[end:], true
}

func (h *valueHeader) valid() bool {
	return 0 < h.created && h.created <= h.revision && h.revision <= maxCount &&
		0 <= h.ttl && h.ttl <= MaxTTL && (h.ttl == 0 || !h.container)
}

// A touch moves the deadline of one revision of a value. That of any other revision means nothing,
// so a write need not delete it.
type touch struct {
	revision uint64
	deadline int64
}

func (t touch) appendTo(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(b, t.revision), uint64(t.deadline))
}

func parseTouch(b []byte) (t touch, ok bool) {
	if len(b) != touchSize {
		return t, false
	}
	return touch{le.Uint64(b), int64(le.Uint64(b[8:]))}, true
}
