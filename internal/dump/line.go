// Package dump writes a store's contents as JSON lines, and builds a store from them.
// docs/command.md specifies the lines.
package dump

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/segmentio/encoding/ascii"

	"github.com/shale/shale/internal/contents"
	"github.com/shale/shale/internal/format"
)

// version is that of the lines, not of the store.
const version = 1

// The types of the first and the last line.
const (
	typeStore contents.Type = "store"
	typeEnd   contents.Type = "end"
)

var kinds = [...]string{format.Log: "log", format.Queue: "queue", format.Journal: "journal", format.TTL: "ttl", format.Raft: "raft"}

// A line is one JSON object. Numbers that can pass 2^53 are strings, since jq and JavaScript would round them.
type line struct {
	subject

	Dump int    `json:"dump,omitempty"`
	Kind string `json:"kind,omitempty"`
	Raw  bool   `json:"raw,omitempty"`

	Next number `json:"next,omitempty"`

	File   uint64  `json:"file,omitempty"`
	Offset int     `json:"offset,omitempty"`
	Copy   bool    `json:"copy,omitempty"`
	Counts []count `json:"counts,omitempty"`

	Name       *string `json:"name,omitempty"`
	NameBase64 []byte  `json:"nameBase64,omitempty"`
	Revision   number  `json:"revision,omitempty"`
	Created    number  `json:"created,omitempty"`
	TTL        string  `json:"ttl,omitempty"`
	Deadline   string  `json:"deadline,omitempty"`
	Container  bool    `json:"container,omitempty"`

	Dropped number `json:"dropped,omitempty"`
	Refused number `json:"refused,omitempty"`
	Spans   []span `json:"spans,omitempty"`

	payload

	Lines *int64 `json:"lines,omitempty"` // between the first and the last
}

// A shortLine is all that most lines need. It is encoded in half the time, since each field that is
// left out has its cost.
type shortLine struct {
	subject
	payload
}

type subject struct {
	Type contents.Type `json:"type"`
	Seq  number        `json:"seq,omitempty"`
	Tx   number        `json:"tx,omitempty"`
	ID   *number       `json:"id,omitempty"`
}

type payload struct {
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
	Size   *int    `json:"size,omitempty"` // where the payload is left out
}

type count struct {
	File  uint64 `json:"file"`
	Count int64  `json:"count"`
}

type span struct {
	Next number `json:"next"`
	From int64  `json:"from,string"`
	To   int64  `json:"to,string"`
}

// A number is a uint64 in a JSON string.
type number uint64

func (n number) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(n), 10), nil }

func (n *number) UnmarshalText(text []byte) error {
	v, err := strconv.ParseUint(string(text), 10, 64)
	if *n = number(v); err != nil {
		return fmt.Errorf("%.40q is no number from 0 to 2^64-1", text)
	}
	return nil
}

// isText reports whether data is better read as text than as base64.
func isText(data []byte) bool {
	isControl := func(c byte) bool { return c < ' ' && c != '\t' && c != '\n' && c != '\r' }
	return ascii.ValidPrint(data) || !slices.ContainsFunc(data, isControl) && utf8.Valid(data)
}

func encodeBytes(data []byte) (text *string, base64 []byte) {
	if isText(data) {
		return new(string(data)), nil
	}
	return nil, data
}

func shortLineOf(it *contents.Item, payloads bool) shortLine {
	l := shortLine{subject: subject{Type: it.Type, Seq: number(it.Seq), Tx: number(it.Tx)}}
	if it.Type.HasID() {
		l.ID = new(number(it.ID))
	}
	if it.Type.HasData() && payloads {
		l.Text, l.Base64 = encodeBytes(it.Data)
	} else if it.Type.HasData() {
		l.Size = new(len(it.Data))
	}
	return l
}

func (l *line) fill(it *contents.Item, short shortLine) {
	*l = line{
		subject: short.subject, payload: short.payload, Next: number(it.Next),
		File: it.At.File, Offset: it.At.Offset, Copy: it.Copy,
		Revision: number(it.Revision), Created: number(it.Created), Container: it.Container,
	}
	for _, c := range it.Counts {
		l.Counts = append(l.Counts, count(c))
	}
	if it.Name != "" || it.Type == contents.Consumer {
		l.Name, l.NameBase64 = encodeBytes([]byte(it.Name))
	}
	if it.TTL != 0 {
		l.TTL, l.Deadline = it.TTL.String(), it.Deadline.UTC().Format(time.RFC3339Nano)
	}
	if it.Ledger != nil {
		l.Dropped, l.Refused = number(it.Ledger.Dropped), number(it.Ledger.Refused)
		for _, s := range it.Ledger.Spans {
			l.Spans = append(l.Spans, span{number(s.Next), s.From, s.To})
		}
	}
}

// decodeBytes appends the one of two forms that is given to buf.
func decodeBytes(buf []byte, text *string, base64 []byte, names string) ([]byte, error) {
	switch {
	case (text == nil) == (base64 == nil):
		return nil, fmt.Errorf("it needs exactly one of %s", names)
	case text != nil:
		return append(buf, *text...), nil
	}
	return append(buf, base64...), nil
}

// item decodes the line into it, whose Data it reuses.
func (l *line) item(it *contents.Item) (err error) {
	*it = contents.Item{
		Type: l.Type, Seq: uint64(l.Seq), Next: uint64(l.Next), Tx: uint64(l.Tx), Data: it.Data[:0],
		Revision: uint64(l.Revision), Created: uint64(l.Created), Container: l.Container,
	}
	switch {
	case l.Type == contents.Lost:
		return errors.New("the store was damaged when it was dumped: repair it, and dump it again")
	case l.Size != nil:
		return errors.New("the dump was made without payloads")
	case l.Type.HasID() && l.ID == nil:
		return errors.New(`it needs an "id"`)
	case l.Type.HasID():
		it.ID = uint64(*l.ID)
	case l.Type == contents.Ledger:
		it.Ledger = &format.Ledger{Dropped: uint64(l.Dropped), Refused: uint64(l.Refused)}
		for _, s := range l.Spans {
			it.Ledger.Spans = append(it.Ledger.Spans, format.Span{Next: uint64(s.Next), From: s.From, To: s.To})
		}
	}
	if l.Type == contents.Consumer || l.Type == contents.Key {
		name, err := decodeBytes(nil, l.Name, l.NameBase64, `"name" and "nameBase64"`)
		if it.Name = string(name); err != nil {
			return err
		}
	}
	if l.TTL != "" {
		if it.TTL, err = time.ParseDuration(l.TTL); err != nil {
			return err
		}
	}
	if l.Deadline != "" {
		if it.Deadline, err = time.Parse(time.RFC3339Nano, l.Deadline); err != nil {
			return err
		}
	}
	if l.Type.HasData() {
		it.Data, err = decodeBytes(it.Data, l.Text, l.Base64, `"text" and "base64"`)
	}
	return err
}
