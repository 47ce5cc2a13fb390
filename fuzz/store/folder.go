package store

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/shale/shale/internal/format"
)

var le = binary.LittleEndian

// An input is a series of files, each a tag, a 16-bit length and that many bytes. The tag holds
// the file's id, where 0 is the manifest, and these flags.
const (
	idMask = 0x0f
	padded = 0x10 // with zeros, to 4 KiB
	mended = 0x20 // its checksums are made right, or no mutation would get past them
)

func decode(data []byte) map[string][]byte {
	files := map[string][]byte{"shale.manifest": {}}
	for len(data) >= 3 {
		tag, length := data[0], min(int(le.Uint16(data[1:])), len(data)-3)
		file := slices.Clone(data[3:][:length])
		data = data[3+length:]
		if tag&padded != 0 {
			file = append(file, make([]byte, max(0, format.CellSize-length))...)
		}
		name, mend := fmt.Sprintf("%016x.seg", tag&idMask), mendSegment
		if tag&idMask == 0 {
			name, mend = "shale.manifest", mendCell
		}
		if tag&mended != 0 {
			mend(file)
		}
		files[name] = file
	}
	return files
}

func mendCell(file []byte) {
	for slot := range slices.Chunk(file, format.SlotSize) {
		if len(slot) == format.SlotSize {
			end := 48 + min(le.Uint64(slot[40:]), format.MaxValue)
			le.PutUint64(slot[end:], xxhash.Sum64(slot[:end]))
		}
	}
}

func mendSegment(file []byte) {
	if len(file) < format.Start {
		return
	}
	salt := le.Uint64(file[40:])
	le.PutUint64(file[96:], xxhash.Sum64(file[:96]))
	if seal := file[format.SealOffset:]; le.Uint64(seal) != 0 {
		le.PutUint64(seal[16:], xxhash.Sum64(seal[:16])^salt)
	}
	for off := format.Start; off+format.RecordHeaderSize <= len(file); {
		length, ordinal, flags := int(le.Uint16(file[off:])), le.Uint32(file[off+4:])%format.MaxRecords, file[off+7]
		if flags == 0 || off+format.RecordSize(length) > len(file) {
			off += format.Align
			continue
		}
		payload := file[off+format.RecordHeaderSize:][:length]
		format.PutRecord(file, off, salt, ordinal, flags&2 != 0, format.Sum(payload), payload)
		off += format.RecordSize(length)
	}
}
