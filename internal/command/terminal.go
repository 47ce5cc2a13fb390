package command

import (
	"encoding/binary"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/segmentio/encoding/ascii"
	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func printable(text string) string { return string(appendPrintable(nil, []byte(text))) }

// printableLines is printable, except that it keeps the line feeds.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return strings.Join(lines, "\n")
}

// appendPrintable appends data, with Go's escapes for all that a terminal would not simply show.
func appendPrintable(text, data []byte) []byte {
	if ascii.ValidPrint(data) {
		return append(text, data...)
	}
	for i := 0; i < len(data); {
		// One test that is seldom true for binary data, where a test of each byte would be mispredicted.
		if i+1 < len(data) && binary.BigEndian.Uint16(data[i:])&0xC0C0 == 0xC080 {
			if r, size := utf8.DecodeRune(data[i:]); size > 1 {
				text, i = appendRune(text, r), i+size
				continue
			}
		}
		b := &shownBytes[data[i]]
		text, i = binary.LittleEndian.AppendUint32(text, b.text)[:len(text)+b.size], i+1
	}
	return text
}

func appendRune(text []byte, r rune) []byte {
	if strconv.IsGraphic(r) {
		return utf8.AppendRune(text, r)
	}
	var buf [len(`'\U0010ffff'`)]byte
	quoted := strconv.AppendQuoteRune(buf[:0], r)
	return append(text, quoted[1:len(quoted)-1]...)
}

// A shownByte is the one to four characters for a byte that is no part of a longer rune.
type shownByte struct {
	text uint32
	size int
}

var shownBytes = func() (all [256]shownByte) {
	for c := range all {
		shown := string([]byte{byte(c)})
		if c != '\t' && !ascii.ValidPrintString(shown) {
			shown = strings.Trim(strconv.Quote(shown), `"`)
		}
		all[c] = shownByte{binary.LittleEndian.Uint32([]byte(shown + "   ")), len(shown)}
	}
	return all
}()
