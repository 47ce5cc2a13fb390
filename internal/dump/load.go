package dump

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/segmentio/encoding/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shale/shale/internal/contents"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/upkeep"
)

// maxLine has room for the longest record, with each byte escaped.
const maxLine = min(7*engine.MaxBytes, math.MaxInt)

// Load builds a store in dir, which must be absent or empty, and returns its kind. The dump may be
// UTF-8, or UTF-16 with a byte-order mark, and have CRLF and blank lines. After an error nothing is left.
func Load(ctx context.Context, dir string, dump io.Reader) (kind format.Kind, err error) {
	r := reader{ctx: ctx, lines: bufio.NewScanner(transform.NewReader(dump, unicode.BOMOverride(transform.Nop)))}
	r.lines.Buffer(make([]byte, 256<<10), maxLine)
	r.lines.Split(r.splitLine)
	err = upkeep.Create(dir, func(draft string) error {
		head, err := r.head()
		if kind = head.Kind; err == nil {
			err = contents.Build(draft, head, r.items)
		}
		if err != nil && ctx.Err() == nil && r.number > 0 {
			return fmt.Errorf("line %d: %w", r.number, err)
		}
		return err
	})
	return kind, err
}

type reader struct {
	ctx    context.Context
	lines  *bufio.Scanner
	number int64
	line   line
	// searched is how much of the next line is known to lack its end.
	searched int
}

// splitLine is bufio.ScanLines, which alone would search a long line from its start after each read.
func (r *reader) splitLine(data []byte, atEOF bool) (int, []byte, error) {
	if !atEOF && r.searched > 0 && bytes.IndexByte(data[r.searched:], '\n') < 0 {
		r.searched = len(data)
		return 0, nil, nil
	}
	advance, line, err := bufio.ScanLines(data, atEOF)
	if r.searched = 0; advance == 0 {
		r.searched = len(data)
	}
	return advance, line, err
}

// next decodes the next line that is not blank, or returns io.EOF.
func (r *reader) next() error {
	for r.ctx.Err() == nil {
		if !r.lines.Scan() {
			if err := r.lines.Err(); err != nil {
				return err
			}
			return io.EOF
		}
		r.number++
		if text := bytes.TrimSpace(r.lines.Bytes()); len(text) > 0 {
			return r.decode(text)
		}
	}
	return r.ctx.Err()
}

func (r *reader) decode(text []byte) error {
	switch {
	case !utf8.Valid(text):
		return errors.New("it is not UTF-8: save the file as UTF-8, or as UTF-16 with a byte-order mark")
	case text[0] != '{' || len(text) == 1:
		return errors.New("it is not a whole JSON object, and a dump has one on each line, as 'shale dump --json' and 'jq -c' write them")
	case text[len(text)-1] != '}':
		return errors.New("the line was cut short, or has more behind its object")
	}
	r.line = line{}
	rest, err := json.Parse(text, &r.line, json.DisallowUnknownFields|json.DontCopyString|json.DontMatchCaseInsensitiveStructFields)
	if err == nil && len(rest) > 0 {
		return errors.New("it has more behind its object")
	}
	return err
}

func (r *reader) head() (contents.Head, error) {
	err := r.next()
	l := &r.line
	kind := slices.Index(kinds[:], l.Kind)
	switch {
	case errors.Is(err, io.EOF):
		err = errors.New("the input is empty")
	case err != nil:
	case l.Type != typeStore:
		err = errors.New(`a dump begins with a line of the type "store"`)
	case l.Dump != version || kind <= 0:
		err = fmt.Errorf("%w: a dump of version %d and kind %q", engine.ErrFormat, l.Dump, l.Kind)
	case l.Raw:
		err = errors.New("the raw view cannot be loaded")
	}
	return contents.Head{Kind: format.Kind(kind), Revision: uint64(l.Revision)}, err
}

// items is a contents.Source.
func (r *reader) items(emit contents.Emit) error {
	var it contents.Item
	for count := int64(0); ; count++ {
		err := r.next()
		switch {
		case errors.Is(err, io.EOF):
			return errors.New(`the dump was cut short: its last line, of the type "end", is missing`)
		case err == nil && r.line.Type == typeEnd:
			return r.end(count)
		case err == nil:
			err = r.line.item(&it)
		}
		if err == nil {
			err = emit(&it)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) end(count int64) error {
	if r.line.Lines == nil || *r.line.Lines != count {
		return fmt.Errorf(`lines were removed or added: %d lie between the first and the last, which does not say "lines":%[1]d`, count)
	}
	switch err := r.next(); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return err
	}
	return errors.New("it stands behind the dump's end")
}
