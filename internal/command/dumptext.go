package command

import (
	"encoding/hex"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/shale/shale/internal/contents"
)

// A textWriter prints items for people: one a line, with a tab before the payload. What is not data
// begins with "#".
type textWriter struct {
	out     io.Writer
	payload string
	line    []byte
}

func (w *textWriter) item(it *contents.Item) error {
	b := w.line[:0]
	switch it.Type {
	case contents.Front, contents.Ledger, contents.Highest, contents.Lost:
		return nil
	case contents.Gap:
		b = fmt.Appendf(b, "# %d to %d were lost before a repair", it.Seq, it.Next-1)
	case contents.Consumer:
		b = fmt.Appendf(b, "# consumer %q stands at %d", it.Name, it.Seq)
	case contents.Stable:
		b = append(b, "# term and vote"...)
	case contents.Record:
		b = appendPlace(strconv.AppendUint(b, it.Seq, 10), it)
	case contents.Key:
		b = strconv.AppendQuote(b, it.Name)
		b = strconv.AppendUint(append(b, " revision="...), it.Revision, 10)
		if it.TTL != 0 {
			b = it.Deadline.UTC().AppendFormat(append(b, " until="...), time.RFC3339)
		}
	default:
		b = appendOp(b, it)
	}
	if it.Type.HasData() {
		switch b = append(b, '\t'); w.payload {
		case "hex":
			b = hex.AppendEncode(b, it.Data)
		case "none":
			b = append(strconv.AppendInt(append(b, '('), int64(len(it.Data)), 10), " bytes)"...)
		default:
			b = appendPrintable(b, it.Data)
		}
	}
	w.line = append(b, '\n')
	_, err := w.out.Write(w.line)
	return err
}

func appendPlace(b []byte, it *contents.Item) []byte {
	if it.At.File == 0 {
		return b
	}
	b = strconv.AppendUint(append(b, " file="...), it.At.File, 16)
	return strconv.AppendInt(append(b, " offset="...), int64(it.At.Offset), 10)
}

// appendOp appends a journal's entry, or the end of a TTL store's key.
func appendOp(b []byte, it *contents.Item) []byte {
	if it.Seq != 0 {
		b = append(appendPlace(strconv.AppendUint(b, it.Seq, 10), it), ' ')
	}
	switch b = append(b, it.Type...); {
	case it.Name != "":
		b = strconv.AppendQuote(append(b, ' '), it.Name)
	case it.Type.HasID():
		b = strconv.AppendUint(append(b, ' '), it.ID, 10)
	}
	if it.Tx != 0 {
		b = strconv.AppendUint(append(b, " tx="...), it.Tx, 10)
	}
	if it.Copy {
		b = append(b, " copy"...)
	}
	before := " counts="
	for _, c := range it.Counts {
		b, before = fmt.Appendf(b, "%s%x:%d", before, c.File, c.Count), ","
	}
	return b
}
