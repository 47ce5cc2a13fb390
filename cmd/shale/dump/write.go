package dump

import (
	"fmt"
	"io"
	"slices"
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
	buf   []byte
	lines int64
}

// Begin writes the first line.
func (w *Writer) Begin(head contents.Head) error {
	w.line = line{Type: typeStore, Dump: version, Kind: kinds[head.Kind], Revision: number(head.Revision), Raw: w.Raw}
	return w.write()
}

// Item is a contents.Emit.
func (w *Writer) Item(it *contents.Item) error {
	w.line.fill(it, !w.NoPayloads)
	w.lines++
	return w.write()
}

// End writes the last line, without which a dump does not load.
func (w *Writer) End() error {
	w.line = line{Type: typeEnd, Lines: &w.lines}
	return w.write()
}

func (w *Writer) write() (err error) {
	if w.buf, err = json.Append(w.buf[:0], &w.line, 0); err != nil {
		return err
	}
	w.buf = append(ASCII(w.buf), '\n')
	_, err = w.Out.Write(w.buf)
	return err
}

// ASCII escapes all in a JSON text that is not printable ASCII. No code page can then spoil it, and no
// terminal can take a part of it for a command.
func ASCII(text []byte) []byte {
	if ascii.ValidPrint(text) { // Many times quicker than the search.
		return text
	}
	first := slices.IndexFunc(text, func(c byte) bool { return c > '~' })
	if first < 0 {
		return text
	}
	rest := string(text[first:])
	text = text[:first]
	for _, r := range rest {
		if r <= '~' {
			text = append(text, byte(r))
			continue
		}
		var units [2]uint16
		for _, unit := range utf16.AppendRune(units[:0], r) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	return text
}
