package command

import (
	"io"
	"os"
	"strconv"
	"unicode/utf8"

	"github.com/segmentio/encoding/ascii"
	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// appendPrintable appends data, with Go's escapes for all that a terminal would not simply show.
func appendPrintable(text, data []byte) []byte {
	if ascii.ValidPrint(data) {
		return append(text, data...)
	}
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == '\t' || strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			text = append(text, data[:size]...)
		} else if size == 1 {
			text = append(text, escapedBytes[data[0]]...)
		} else {
			text = append(text, escaped(data[:size])...)
		}
		data = data[size:]
	}
	return text
}

func escaped(data []byte) string {
	quoted := strconv.Quote(string(data))
	return quoted[1 : len(quoted)-1]
}

// escapedBytes spares binary data an allocation for each byte.
var escapedBytes = func() (all [256]string) {
	for c := range all {
		all[c] = escaped([]byte{byte(c)})
	}
	return all
}()
