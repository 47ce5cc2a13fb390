package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/shale/shale/segment"
)

func splitAll(s *splitter) (all []string, err error) {
	for err == nil {
		var items [][]byte
		items, err = s.next()
		for _, item := range items {
			all = append(all, string(item))
		}
	}
	return all, err
}

func TestInputIsSplitTheSameHoweverItArrives(t *testing.T) {
	long := strings.Repeat("x", 2*readSize+1)
	for _, c := range []struct {
		input string
		null  bool
		want  []string
	}{
		{input: ""},
		{input: "\uFEFF"},
		{input: "a\n\nb", want: []string{"a", "", "b"}},
		{input: "\uFEFFa\r\n\r\n\uFEFFb\r\n", want: []string{"a", "", "\uFEFFb"}},
		{input: "a\r\r\nb\rc\n\x00 \nd\r", want: []string{"a\r", "b\rc", "\x00 ", "d\r"}},
		{input: "\xff\xfe is not text\n", want: []string{"\xff\xfe is not text"}},
		{input: "a\n" + long + "\r\nb\n", want: []string{"a", long, "b"}},
		{input: "\uFEFFa\r\n\x00\x00b\r\x00c", null: true, want: []string{"\uFEFFa\r\n", "", "b\r", "c"}},
	} {
		for _, arrive := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader, iotest.DataErrReader} {
			got, err := splitAll(newSplitter(arrive(strings.NewReader(c.input)), separator(c.null)))
			if !errors.Is(err, io.EOF) || !slices.Equal(got, c.want) {
				t.Errorf("%.40q gave %.40q, %v; want %.40q", c.input, got, err, c.want)
			}
		}
	}
}

func TestAnEndlessLineIsRefused(t *testing.T) {
	s := newSplitter(strings.NewReader("a\n"+strings.Repeat("x", 4*readSize)), '\n')
	s.maxItem = readSize
	if got, err := splitAll(s); len(got) != 1 || !errors.Is(err, segment.ErrTooLarge) || !strings.Contains(err.Error(), "item 2") {
		t.Errorf("got %d items and %v", len(got), err)
	}
}

func TestTextGoesThroughUnchanged(t *testing.T) {
	var text strings.Builder
	for i := 0; text.Len() < 4<<20; i++ {
		fmt.Fprintf(&text, "%d\t%s\n\n", i, strings.Repeat("é\xff", i%97))
	}
	dir := filepath.Join(t.TempDir(), "new", "queue")
	mustRun(t, text.String(), "add", dir)
	if mustRun(t, "", "take", dir) != text.String() {
		t.Error("the text has changed")
	}
	if out := mustRun(t, "", "take", dir); out != "" {
		t.Errorf("taken twice: %.40q", out)
	}
}

func TestAddNamesWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	mustFail(t, exitFailed, "UTF-16", "\xff\xfea\x00\n\x00", "add", dir)
	if out := mustRun(t, "", "take", dir); out != "" {
		t.Errorf("added %q", out)
	}

	file := filepath.Join(dir, "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	mustFail(t, exitFailed, "not a directory", "a\n", "add", file)

	log, err := segment.Open(filepath.Join(dir, "log"), segment.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	mustFail(t, exitFailed, "it holds a log", "a\n", "add", filepath.Join(dir, "log"))
}

func TestAFailedReadKeepsTheWholeLinesBeforeIt(t *testing.T) {
	dir := t.TempDir()
	var stderr strings.Builder
	input := io.MultiReader(strings.NewReader("a\nhalf a li"), iotest.ErrReader(errors.New("cable cut")))
	if status := Run(t.Context(), []string{"add", dir}, input, io.Discard, &stderr); status != exitFailed ||
		!strings.Contains(stderr.String(), "after 1 items: cable cut") {
		t.Errorf("status %d and %q", status, &stderr)
	}
	if out := mustRun(t, "", "take", dir); out != "a\n" {
		t.Errorf("took %q", out)
	}
}
