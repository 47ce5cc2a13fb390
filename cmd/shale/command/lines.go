package command

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/segment"
)

// separator returns the byte that ends an item.
func separator(null bool) byte {
	if null {
		return 0
	}
	return '\n'
}

// A splitter cuts a stream into items. Unlike a bufio.Scanner it hands over, in one batch, all the
// items that have arrived.
type splitter struct {
	in        io.Reader
	separator byte
	maxItem   int

	buffer []byte
	rest   []byte // the part of buffer behind the last whole item
	items  [][]byte
	count  int // of the items so far
}

// readSize is how much input is asked for at once.
const readSize = 256 << 10

func newSplitter(in io.Reader, separator byte) *splitter {
	return &splitter{in: in, separator: separator, maxItem: engine.MaxBytes, buffer: make([]byte, readSize)}
}

// next waits for at least one item. The items are valid until the next call. With io.EOF comes the
// last item, if no separator ended it.
func (s *splitter) next() ([][]byte, error) {
	s.items = s.items[:0]
	data := s.buffer[:copy(s.buffer, s.rest)]
	for {
		if len(data) > s.maxItem+len("\r") {
			return nil, fmt.Errorf("item %d of the input is %w: the limit is 1 GiB", s.count+1, segment.ErrTooLarge)
		}
		if len(data) == len(s.buffer) {
			s.buffer = slices.Grow(data, len(data))[:2*len(data)]
		}
		searched := len(data)
		n, err := s.in.Read(s.buffer[searched:min(searched+readSize, len(s.buffer))])
		data = s.buffer[:searched+n]
		if err == nil && bytes.IndexByte(data[searched:], s.separator) < 0 {
			continue
		}
		if s.count == 0 && s.separator == '\n' {
			if isUTF16(data) {
				return nil, errors.New("the input is UTF-16 text: convert it first, as with 'iconv -f UTF-16 -t UTF-8'")
			}
			data = bytes.TrimPrefix(data, []byte("\uFEFF"))
		}
		s.cut(data)
		if errors.Is(err, io.EOF) && len(s.rest) > 0 {
			s.items = append(s.items, s.rest)
		}
		s.count += len(s.items)
		return s.items, err
	}
}

func (s *splitter) cut(data []byte) {
	for {
		end := bytes.IndexByte(data, s.separator)
		if end < 0 {
			s.rest = data
			return
		}
		item := data[:end]
		if s.separator == '\n' && end > 0 && item[end-1] == '\r' {
			item = item[:end-1]
		}
		s.items, data = append(s.items, item), data[end+1:]
	}
}

// isUTF16 recognizes text whose line ends take two bytes, and would be cut in half.
func isUTF16(start []byte) bool {
	hasMark := bytes.HasPrefix(start, []byte{0xFF, 0xFE}) || bytes.HasPrefix(start, []byte{0xFE, 0xFF})
	return hasMark && bytes.IndexByte(start, 0) >= 0
}
