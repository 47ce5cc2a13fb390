package dump

import (
	"encoding/hex"
	"io"
	"unicode/utf16"

	"github.com/segmentio/encoding/ascii"
	"github.com/segmentio/encoding/json"

	"github.com/shale/shale/internal/contents"
)

// A Writer writes a dump: Begin, each Item, and End.
type Writer struct {
	Out io.Writer
	// NoPayloads writes only their sizes, and Raw marks the raw view. Neither dump can be loaded.
	NoPayloads, Raw bool

	line  line
	short shortLine
	buf   []byte
	lines int64
}

// Begin writes the first line.
func (w *Writer) Begin(head contents.Head) error {
	w.line = line{subject: subject{Type: typeStore}, Dump: version, Kind: kinds[head.Kind], Revision: number(head.Revision), Raw: w.Raw}
	return w.write(&w.line)
}

// Item is a contents.Emit.
func (w *Writer) Item(it *contents.Item) error {
	w.lines++
	if w.short = shortLineOf(it, !w.NoPayloads); !w.Raw && it.Type.HasData() && it.Type != contents.Key {
		return w.write(&w.short)
	}
	w.line.fill(it, w.short)
	return w.write(&w.line)
}

// End writes the last line, without which a dump does not load.
func (w *Writer) End() error {
	w.line = line{subject: subject{Type: typeEnd}, Lines: &w.lines}
	return w.write(&w.line)
}

func (w *Writer) write(line any) (err error) {
	if w.buf, err = json.Append(w.buf[:0], line, 0); err != nil {
		return err
	}
	w.buf = append(ASCII(w.buf), '\n')
	_, err = w.Out.Write(w.buf)
	return err
}

// ASCII escapes all in a JSON text that is not printable ASCII. No code page can then spoil it, and no
// terminal can take a part of it for a command.
func ASCII(text []byte) []byte {
	if ascii.ValidPrint(text) { // Many times quicker than the loop.
		return text
	}
	escaped := make([]byte, 0, 2*len(text))
	for _, r := range string(text) {
		if r <= '~' {
			escaped = append(escaped, byte(r))
			continue
		}
		var units [2]uint16
		for _, unit := range utf16.AppendRune(units[:0], r) {
			escaped = hex.AppendEncode(append(escaped, `\u`...), []byte{byte(unit >> 8), byte(unit)})
		}
	}
	return escaped
}
