package command

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/storetest"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// throughFloats does what jq does to each line: it reads numbers as float64, sorts the keys, and unescapes.
func throughFloats(t *testing.T, dump string) string {
	var out strings.Builder
	for line := range strings.Lines(dump) {
		var object map[string]any
		must(t, json.Unmarshal([]byte(line), &object))
		must(t, json.NewEncoder(&out).Encode(object))
	}
	return out.String()
}

func TestDumpAndLoadRoundTripEachKind(t *testing.T) {
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		dir, to := madeStore(t, kind), filepath.Join(t.TempDir(), "new")
		dump := mustRun(t, "", "dump", dir, "--json")
		mustRun(t, throughFloats(t, dump), "load", to)
		if again := mustRun(t, "", "dump", to, "--json"); again != dump {
			t.Errorf("the dump of the loaded store differs, and begins %.400s", again)
		}
		if got, want := storetest.MustRead(t, to, kind), storetest.MustRead(t, dir, kind); !reflect.DeepEqual(got, want) {
			t.Errorf("%d records and %.400q, want %d and %.400q", len(got.Records), got.Facts, len(want.Records), want.Facts)
		}
		mustFail(t, exitFailed, "not empty", dump, "load", to)
	})
}

func TestTheGapsOfARepairedLogRoundTrip(t *testing.T) {
	dir, to := madeStore(t, format.Log), t.TempDir()
	spoil(t, dir, 10, storetest.Records)
	mustRun(t, "", "repair", dir)
	mustRun(t, mustRun(t, "", "dump", dir, "--json"), "load", to)
	want := "9\t(26 bytes)\n# 10 to 10 were lost before a repair\n"
	if got := mustRun(t, "", "dump", to, "--from=9", "--to=10", "--payload=none"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if !reflect.DeepEqual(storetest.MustRead(t, to, format.Log), storetest.MustRead(t, dir, format.Log)) {
		t.Error("the loaded log differs")
	}
}

const smallDump = `{"type":"store","dump":1,"kind":"queue"}
{"type":"front","seq":"7"}
{"type":"record","seq":"7","text":"é"}
{"type":"record","seq":"8","base64":"AP8="}
{"type":"end","lines":3}
`

func TestLoadTakesTheFileAsItIsSaved(t *testing.T) {
	crlf := strings.ReplaceAll(smallDump, "\n", "\r\n")
	inUTF16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		must(t, err)
		return text
	}
	for name, dump := range map[string]string{
		"CRLF and a mark": "\uFEFF" + crlf,
		"blank lines":     "\n" + strings.ReplaceAll(smallDump, "\n", " \t\n\n  "),
		"no last LF":      strings.TrimSpace(smallDump),
		"UTF-16LE":        inUTF16(unicode.LittleEndian),
		"UTF-16BE":        inUTF16(unicode.BigEndian),
	} {
		dir := t.TempDir()
		mustRun(t, dump, "load", dir)
		if got := mustRun(t, "", "dump", dir, "--payload", "hex"); got != "7\tc3a9\n8\t00ff\n" {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestRecordsLongerThanAReadRoundTrip(t *testing.T) {
	dir, text := t.TempDir(), strings.Repeat("a\n"+strings.Repeat("é", readSize)+"\n\n", 3)
	mustRun(t, text, "add", filepath.Join(dir, "a"))
	mustRun(t, mustRun(t, "", "dump", "--json", filepath.Join(dir, "a")), "load", filepath.Join(dir, "b"))
	if mustRun(t, "", "take", filepath.Join(dir, "b")) != text {
		t.Error("the text has changed")
	}
}

func TestLoadNamesTheBadLineAndLeavesNothing(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(smallDump, old, with, 1) }
	dir := filepath.Join(t.TempDir(), "new")
	refused := func(message, dump string) {
		t.Helper()
		mustFail(t, exitFailed, message, dump, "load", dir)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%q left the folder: %v", dump, err)
		}
	}
	refused("the input is empty", "")
	refused("line 1: it is not a whole JSON object", "7\té\n")
	refused("line 1: another kind of store, or a newer format", edit(`"dump":1`, `"dump":2`))
	refused("line 3: it is not UTF-8", edit("é", "\xe9"))
	refused("line 3: it is not UTF-8", "\uFEFF"+edit("é", "\xe9"))
	refused(`line 3: json: unknown field "txet"`, edit("text", "txet"))
	refused("line 3: it needs exactly one of", edit(`,"text":"é"`, ""))
	refused("line 3: the dump was made without payloads", edit(`"text":"é"`, `"size":2`))
	refused("line 4: record 9 stands where record 8 is due", edit(`"8"`, `"9"`))
	refused("line 4: ", edit(`"8"`, `8`))
	refused("line 4: ", edit("AP8=", "AP8"))
	refused(`line 4: a queue has no place for "key"`, edit(`"record","seq":"8"`, `"key","name":"k"`))
	refused("line 4: lines were removed or added", edit(`{"type":"record","seq":"8","base64":"AP8="}`+"\n", ""))
	refused("line 6: it stands behind the dump's end", smallDump+smallDump)
	for cut := len(`{"type":"store"`); cut < len(smallDump)-1; cut += 5 {
		refused("line ", smallDump[:cut])
	}
	refused("cut short", smallDump[:strings.Index(smallDump, `{"type":"end"`)])
}

func TestDumpSelects(t *testing.T) {
	journal, keys := madeStore(t, format.Journal), madeStore(t, format.TTL)
	id := strconv.FormatUint(storetest.ID(3), 10)
	for want, args := range map[string][]string{
		"put " + id + "\t<000003> é\t\"\\\\u009b\\u2028😀\\x7f\\r\\n\n":    {journal, "--from", id, "--to", id},
		"prepare tx=1\txid \\x1b\nput 0\t\nupdate 0\t\nupdate 0\t\\xff\n": {journal, "--to", "0"},
		"\"/k/240\" revision=":     {keys, "--prefix", "/k/240"},
		" commit tx=2 counts=4:":   {journal, "--raw", "--payload", "none"},
		`"counts":[{"file":4,"cou`: {journal, "--raw", "--json"},
	} {
		if got := mustRun(t, "", append([]string{"dump"}, args...)...); !strings.Contains(got, want) || args[1] != "--raw" && len(got) > 300 {
			t.Errorf("%q printed %.900q, without %q", args[1:], got[max(0, len(got)-900):], want)
		}
	}
	for _, args := range [][]string{{keys, "--from=1"}, {journal, "--prefix=a"}, {journal, "--payload=octal"}, {journal, "--from=2", "--to=1"}} {
		mustFail(t, exitWrongCall, "--help", "", append([]string{"dump"}, args...)...)
	}
}

// following runs dump --follow. expect reads on until a line holds the text.
func following(t *testing.T, dir string) (expect func(text string)) {
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	out, in := io.Pipe()
	status := make(chan int)
	go func() {
		ended := Run(ctx, []string{"dump", dir, "--follow"}, nil, in, io.Discard)
		_ = in.Close() // It never fails.
		status <- ended
	}()
	t.Cleanup(func() {
		interrupt()
		if _, err := io.Copy(io.Discard, out); err != nil || <-status != exitFine {
			t.Error("an interrupt is no failure")
		}
	})
	lines := bufio.NewScanner(out)
	return func(text string) {
		t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("%q never came", text)
	}
}

func TestDumpFollowsAWriter(t *testing.T) {
	t.Run("queue", func(t *testing.T) {
		q, err := mmapqueue.Open(madeStore(t, format.Queue), mmapqueue.Options{})
		must(t, err)
		defer q.Close()
		expect := following(t, q.Path())
		expect("<000240>")
		_, err = q.Add([]byte("news"))
		must(t, err)
		expect("241\tnews")
	})
	t.Run("journal", func(t *testing.T) {
		dir := madeStore(t, format.Journal)
		j, err := txjournal.Open(dir, txjournal.Options{})
		must(t, err)
		defer j.Close()
		expect := following(t, dir)
		expect("<000240>")
		must(t, errors.Join(j.Prepared()[0].Commit(), j.Delete(0)))
		expect("put 1\tnew")
		expect("delete 0")
	})
	t.Run("ttl", func(t *testing.T) {
		dir := madeStore(t, format.TTL)
		s, err := ttl.Open(dir, ttl.Options{})
		must(t, err)
		defer s.Close()
		expect := following(t, dir)
		expect(`"\xff\x1b"`)
		must(t, s.Set("news", []byte("good"), time.Millisecond))
		expect("\tgood")
		expect(`expired "news"`)
	})
}

// A churner rewrites a journal many times over before it takes the first output.
type churner struct {
	strings.Builder
	churn func()
}

func (c *churner) Write(p []byte) (int, error) {
	if c.Len() == 0 {
		c.churn()
	}
	return c.Builder.Write(p)
}

func TestASlowDumpOfAJournalShowsOneMoment(t *testing.T) {
	dir := madeStore(t, format.Journal)
	j, err := txjournal.Open(dir, txjournal.Options{Storage: storetest.Storage})
	must(t, err)
	defer j.Close()
	want := mustRun(t, "", "dump", dir, "--json")
	out := churner{churn: func() {
		for n := range 5 * storetest.Records {
			must(t, j.Put(storetest.ID(n%storetest.Records), make([]byte, 1000)))
		}
	}}
	var stderr strings.Builder
	if Run(t.Context(), []string{"dump", dir, "--json"}, nil, &out, &stderr) != exitFine || out.String() != want {
		t.Errorf("the dump differs: %s", &stderr)
	}
}

func TestDumpEndsQuietlyAtAClosedPipe(t *testing.T) {
	cmd := process(t, "dump", madeStore(t, format.Log))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start(), out.Close()))
	if err := cmd.Wait(); err != nil || stderr.Len() > 0 {
		t.Errorf("%v: %s", err, &stderr)
	}
}

func TestAnInterruptEndsALoadThatWaitsForInput(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	ctx, interrupt := context.WithCancel(t.Context())
	in, feed := io.Pipe()
	defer feed.Close()
	go func() {
		_, _ = io.WriteString(feed, smallDump[:100]) // The load's status tells.
		interrupt()
	}()
	var stderr strings.Builder
	status := Run(ctx, []string{"load", dir}, in, io.Discard, &stderr)
	if _, err := os.Stat(dir); status != exitFailed || stderr.String() != "shale: interrupted\n" || err == nil {
		t.Errorf("status %d, %q, folder: %v", status, &stderr, err)
	}
}
