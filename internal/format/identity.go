// Package format encodes and checks the bytes of a store, as docs/format.md specifies them.
// It does no I/O. All integers are little-endian.
package format

import (
	"encoding/binary"
	"strconv"
)

var le = binary.LittleEndian

// Version is the format that this code writes, and the newest that it reads.
const Version = 1

// A Kind is what a store's records mean.
type Kind uint16

// The kinds of store.
const (
	Log Kind = iota + 1
	Queue
	Journal
	TTL
	Raft
)

func (k Kind) String() string {
	if k < Log || k > Raft {
		return "store of kind " + strconv.Itoa(int(k))
	}
	return [...]string{"log", "queue", "journal", "TTL store", "Raft log"}[k-Log]
}

// An Identity opens every segment file and every slot of a cell. Its layout never changes, so that
// any reader can tell a newer format from damage.
type Identity struct {
	Version uint16
	Kind    Kind
	Flags   uint32   // features, such as compression, that a reader must know; none exists
	Store   [16]byte // random, drawn when the store is created
}

const (
	magic        = "\x89shale\r\n"
	identitySize = 32
)

// Known reports whether this code can read the store.
func (id Identity) Known() bool { return id.Version == Version && id.Flags == 0 }

// HasIdentity reports whether b opens with id.
func HasIdentity(b []byte, id Identity) bool {
	found, isOurs := parseIdentity(b)
	return isOurs && found == id
}

func (id Identity) put(b []byte) {
	copy(b, magic)
	le.PutUint16(b[8:], id.Version)
	le.PutUint16(b[10:], uint16(id.Kind))
	le.PutUint32(b[12:], id.Flags)
	copy(b[16:], id.Store[:])
}

func parseIdentity(b []byte) (Identity, bool) {
	return Identity{
		Version: le.Uint16(b[8:]),
		Kind:    Kind(le.Uint16(b[10:])),
		Flags:   le.Uint32(b[12:]),
		Store:   [16]byte(b[16:]),
	}, string(b[:len(magic)]) == magic
}
