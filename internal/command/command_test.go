package command

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shale/shale/mmapqueue"
)

func TestHelpAndVersion(t *testing.T) {
	for want, args := range map[string][]string{
		"Available Commands": {"--help"}, "shale version ": {"--version"}, "--follow": {"take", "--help"},
	} {
		if out := mustRun(t, "", args...); !strings.Contains(out, want) {
			t.Errorf("%q printed %q, without %q", args, out, want)
		}
	}
}

func TestAWrongCallExitsWith2AndCreatesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, args := range [][]string{
		nil, {"nope", "q"}, {"add"}, {"add", "q", "r"}, {"add", "q", "--nope"},
		{"take", "q", "-n", "-1"}, {"take", "q", "-n", "many"}, {"demo", "q"}, {"demo", "--time", "0s"},
	} {
		if out := mustFail(t, exitWrongCall, "--help", "", args...); out != "" {
			t.Errorf("%q wrote %q to standard output", args, out)
		}
	}
	if left, _ := os.ReadDir("."); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestPrintableHoldsNoControlCodes(t *testing.T) {
	got := string(appendPrintable(nil, []byte("é\t\"a\" \x1b[2J\n\xff\u009b\u202e\uFFFD")))
	if want := "é\t\"a\" " + `\x1b[2J\n\xff\u009b\u202e` + "\uFFFD"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPrintableEscapesAsGoDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	data := make([]byte, 64<<10)
	for i := range data {
		data[i] = byte(rng.Uint32())
	}
	data = slices.DeleteFunc(data, func(c byte) bool { return c == '\t' || c == '"' || c == '\\' }) // These stay as they are.
	if text := string(data) + "😀\U000E0001\xc3"; `"`+printable(text)+`"` != strconv.QuoteToGraphic(text) {
		t.Error("the escapes differ")
	}
}

func TestDemoChecksAndCleansUp(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	if out := mustRun(t, "", "demo", "--time", "50ms"); !strings.Contains(out, "Every acknowledged item came back") {
		t.Errorf("printed %q", out)
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestDemoNoticesLossAndDisorder(t *testing.T) {
	for want, calls := range map[string][]int64{"only 2 came back": {0, 1}, "not what writer 5 added next": {0, 2, 1}} {
		q, err := mmapqueue.Open(t.TempDir(), mmapqueue.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer q.Close()
		for _, n := range calls {
			if _, err := q.Add(demoItem(new([demoItemSize]byte), 5, n)); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := drainAndCheck(t.Context(), q, tally{5: 3}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
