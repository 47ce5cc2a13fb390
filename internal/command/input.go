package command

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/segment"
)

// readSize is how much input is asked for at once.
const readSize = 256 << 10

// An input is standard input with a Read that an interrupt can end.
type input struct {
	cmd         *cobra.Command
	progress    func(done, total int64) // nil unless it is a file
	done, total int64
	buf, rest   []byte
}

func newInput(cmd *cobra.Command, progress func(done, total int64)) *input {
	in := &input{cmd: cmd, buf: make([]byte, readSize)}
	if f, size := regularFile(cmd.InOrStdin()); f != nil {
		in.progress, in.total = progress, size
	}
	return in
}

// regularFile returns nil for a stream that is anything else, such as a pipe.
func regularFile(stream any) (_ *os.File, size int64) {
	if f, ok := stream.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return f, info.Size()
		}
	}
	return nil, 0
}

func (in *input) Read(p []byte) (int, error) {
	if len(in.rest) == 0 {
		if err := in.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}

func (in *input) fill() error {
	var n int
	filled := make(chan error, 1)
	go func() { // A read cannot be interrupted, so it gets a buffer that can be left to it.
		var err error
		n, err = io.ReadAtLeast(in.cmd.InOrStdin(), in.buf, 1)
		filled <- err
	}()
	select {
	case <-in.cmd.Context().Done():
		return in.cmd.Context().Err()
	case err := <-filled:
		if in.rest, in.done = in.buf[:n], in.done+int64(n); in.progress != nil {
			in.progress(in.done, in.total)
		}
		return err
	}
}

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
	rest   []byte // what came behind the last whole item
	items  [][]byte
	count  int // of the items so far
}

func newSplitter(in io.Reader, separator byte) *splitter {
	return &splitter{in: in, separator: separator, maxItem: engine.MaxBytes, buffer: make([]byte, readSize)}
}

// next waits for at least one item. The items are valid until the next call. With io.EOF comes the
// last item, if no separator ended it.
func (s *splitter) next() ([][]byte, error) {
	s.items = s.items[:0]
	data, err := s.read()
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

// read returns rest and what follows it, as far as a read that brings a separator or an error.
func (s *splitter) read() ([]byte, error) {
	var full [][]byte // A long item is joined once. A buffer that doubled would take four times its size.
	for filled := copy(s.buffer, s.rest); ; {
		if len(full)*readSize+filled > s.maxItem+len("\r") {
			return nil, fmt.Errorf("item %d of the input is %w: the limit is 1 GiB", s.count+1, segment.ErrTooLarge)
		}
		if filled == readSize {
			full, s.buffer, filled = append(full, s.buffer), make([]byte, readSize), 0
		}
		n, err := s.in.Read(s.buffer[filled:])
		filled += n
		switch {
		case err == nil && bytes.IndexByte(s.buffer[filled-n:filled], s.separator) < 0:
		case full == nil:
			return s.buffer[:filled], err
		default:
			return bytes.Join(append(full, s.buffer[:filled]), nil), err
		}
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
