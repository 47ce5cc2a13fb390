package journal

import (
	"encoding/binary"
	"math"
	"strconv"
)

// An entry is the payload of one record of the log, as docs/format-journal.md specifies it: a tag,
// some varints, and the user's bytes.

// A Kind is what an entry does.
type Kind uint8

// The kinds of entry. The first three are operations.
const (
	Put Kind = iota + 1
	Update
	Delete
	Prepare
	Commit
	Abort
	// Mark carries the highest ids past the files that are reclaimed.
	Mark
)

func (k Kind) String() string {
	if k < Put || k > Mark {
		return "Kind(" + strconv.Itoa(int(k)) + ")"
	}
	return [...]string{"put", "update", "delete", "prepare", "commit", "abort", "mark"}[k-Put]
}

func (k Kind) isOp() bool { return k <= Delete }

// A tag is a Kind and these flags.
const (
	kindMask  = 0x0f
	flagTx    = 0x10 // a transaction's id and a number follow
	flagCopy  = 0x20
	flagStamp = 0x40
)

// An Op is one operation on a record.
type Op struct {
	Kind Kind
	ID   uint64
	Data []byte
}

// A FileCount says how many operations of a transaction lie in a file.
type FileCount struct {
	File  uint64
	Count int64
}

// A head is an entry's fixed fields.
type head struct {
	kind Kind
	copy bool   // compaction wrote it, and it changes no record
	n    uint32 // of an operation, its number in its transaction; of a Prepare or Commit, how many there are
	tx   uint64 // 0 outside a transaction
	id   uint64 // of an operation, its record; of a Mark, the highest
}

// A stamp is on the copy of one piece of a record that has several. The zero value is none.
type stamp struct {
	since uint64 // the number in the log of the entry that gave the piece its effect
	rank  uint32 // 0 for the record's Put, and from 1 for its Updates
}

type entry struct {
	head
	stamp
	// Of a Prepare or Commit: the operations that earlier writes have put into each file, and those
	// that were written with it. Which file those get is not known until they are in it.
	earlier  []FileCount
	together uint32
	data     []byte
}

func (e *entry) appendTo(b []byte) []byte {
	tag := byte(e.kind)
	if e.copy {
		tag |= flagCopy
	}
	if e.since != 0 {
		tag |= flagStamp
	}
	if e.tx == 0 {
		b = append(b, tag)
	} else {
		b = binary.AppendUvarint(append(b, tag|flagTx), e.tx)
		b = binary.AppendUvarint(b, uint64(e.n))
	}
	switch e.kind {
	case Prepare, Commit:
		b = binary.AppendUvarint(b, uint64(e.together))
		b = binary.AppendUvarint(b, uint64(len(e.earlier)))
		for _, c := range e.earlier {
			b = binary.AppendUvarint(binary.AppendUvarint(b, c.File), uint64(c.Count))
		}
	case Abort:
	default:
		b = binary.AppendUvarint(b, e.id)
	}
	if e.since != 0 {
		b = binary.AppendUvarint(binary.AppendUvarint(b, e.since), uint64(e.rank))
	}
	return append(b, e.data...)
}

// known reports whether this code understands the tag of a payload.
func known(payload []byte) bool {
	return len(payload) == 0 || payload[0]&^(kindMask|flagTx|flagCopy|flagStamp) == 0 && Kind(payload[0]&kindMask) <= Mark
}

// parse decodes a payload, into which e.data then points, and reports whether it is well formed.
func (e *entry) parse(payload []byte) bool {
	if len(payload) == 0 || !known(payload) {
		return false
	}
	tag, d := payload[0], decoder{b: payload, at: 1}
	e.head = head{kind: Kind(tag & kindMask), copy: tag&flagCopy != 0}
	e.stamp, e.earlier, e.together = stamp{}, e.earlier[:0], 0
	if tag&flagTx != 0 {
		e.tx, e.n = d.next(math.MaxInt64), uint32(d.next(math.MaxUint32))
	}
	switch e.kind {
	case Prepare, Commit:
		e.together = uint32(d.next(math.MaxUint32))
		for files := d.next(uint64(len(payload))); files > 0 && !d.bad; files-- {
			e.earlier = append(e.earlier, FileCount{d.next(math.MaxInt64), int64(d.next(math.MaxUint32))})
		}
	case Abort:
	default:
		e.id = d.next(math.MaxUint64)
	}
	if tag&flagStamp != 0 {
		e.since, e.rank = d.next(math.MaxUint64), uint32(d.next(math.MaxUint32))
		d.bad = d.bad || e.since == 0 || !e.copy || e.kind > Update || (e.kind == Put) != (e.rank == 0)
	}
	e.data = payload[d.at:]
	needsTx := e.kind == Prepare || e.kind == Commit || e.kind == Abort || tag&flagTx != 0
	return !d.bad && e.kind != 0 && (e.tx != 0 || !needsTx)
}

// moved reports whether the entry is the copy of an operation that has taken effect, or the Commit
// that counts such copies.
func (h *head) moved() bool { return h.copy && (h.kind.isOp() || h.kind == Commit) }

// counts returns the count for each file that a Prepare or Commit lists, given the file it lies in.
func (e *entry) counts(into []FileCount, own uint64) []FileCount {
	return addCount(append(into, e.earlier...), own, int64(e.together))
}

func addCount(counts []FileCount, file uint64, n int64) []FileCount {
	if last := len(counts) - 1; last >= 0 && counts[last].File == file {
		counts[last].Count += n
	} else if n > 0 {
		counts = append(counts, FileCount{file, n})
	}
	return counts
}

type decoder struct {
	b   []byte
	at  int
	bad bool
}

// next is binary.Uvarint, written out since a load spends a tenth of its time here.
func (d *decoder) next(limit uint64) (v uint64) {
	for at, shift := d.at, uint(0); at < len(d.b) && shift < 64; at, shift = at+1, shift+7 {
		c := d.b[at]
		if v |= uint64(c&0x7f) << (shift & 63); c < 0x80 {
			if d.at = at + 1; v <= limit && (shift < 63 || c <= 1) {
				return v
			}
			break
		}
	}
	d.bad = true
	return 0
}

// dataOf returns the user's bytes in an operation on the given record. It is parse for a reader, who
// needs no other field.
func dataOf(payload []byte, id uint64) (data []byte, ok bool) {
	if len(payload) == 0 {
		return nil, false
	}
	tag, rest := payload[0], payload[1:]
	if tag&flagTx != 0 {
		rest = skipTwo(rest)
	}
	stored, size := binary.Uvarint(rest)
	if size <= 0 || stored != id {
		return nil, false
	}
	if rest = rest[size:]; tag&flagStamp != 0 {
		rest = skipTwo(rest)
	}
	return rest, true
}

// skipTwo returns what follows two varints.
func skipTwo(b []byte) []byte {
	i := 0
	for ends := 0; ends < 2 && i < len(b); i++ {
		ends += int(^b[i] >> 7)
	}
	return b[i:]
}
