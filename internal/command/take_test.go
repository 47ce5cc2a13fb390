package command

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestTakeStopsAtItsCount(t *testing.T) {
	dir := t.TempDir()
	mustRun(t, "a\nb\nc\n", "add", dir)
	for _, c := range [][2]string{{"0", ""}, {"2", "a\nb\n"}, {"5", "c\n"}} {
		if out := mustRun(t, "", "take", dir, "-n", c[0]); out != c[1] {
			t.Errorf("-n %s took %q, want %q", c[0], out, c[1])
		}
	}
}

func TestTakeCreatesNoQueue(t *testing.T) {
	parent := t.TempDir()
	mustFail(t, exitFailed, "no store is there", "", "take", filepath.Join(parent, "typo"))
	mustFail(t, exitFailed, "no store is there", "", "take", parent)
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestTakeKeepsAnItemThatWouldBeSplit(t *testing.T) {
	dir := t.TempDir()
	mustRun(t, "a\x00b\r\nc\x00\x00d\ne", "add", "-0", dir)
	if out := mustFail(t, exitFailed, "item 2 holds a line feed", "", "take", dir); out != "a\n" {
		t.Errorf("took %q", out)
	}
	if out := mustRun(t, "", "take", "-0n2", dir); out != "b\r\nc\x00\x00" {
		t.Errorf("-0 took %q", out)
	}
	if out := mustRun(t, "", "take", "--force", dir); out != "d\ne\n" {
		t.Errorf("--force took %q", out)
	}
}

// A shortWriter takes so many bytes, and then fails.
type shortWriter struct {
	room int
	err  error
}

func (w *shortWriter) Write(p []byte) (int, error) { return min(w.room, len(p)), w.err }

func TestTakeRemovesOnlyWhatWasWrittenWhole(t *testing.T) {
	for cause, want := range map[error]int{syscall.ENOSPC: exitFailed, errClosedPipe: exitFine} {
		dir := t.TempDir()
		mustRun(t, "one\ntwo\nthree\n", "add", dir)
		if status := Run(t.Context(), []string{"take", dir}, nil, &shortWriter{len("one\ntwo"), cause}, io.Discard); status != want {
			t.Errorf("%v: status %d, want %d", cause, status, want)
		}
		if out := mustRun(t, "", "take", dir); out != "two\nthree\n" {
			t.Errorf("%v: %q was left", cause, out)
		}
	}
}

func TestTakeStopsAtDamageUnlessTold(t *testing.T) {
	dir := t.TempDir()
	mustRun(t, "first\nsecond\nthird\n", "add", dir)
	files, _ := filepath.Glob(filepath.Join(dir, "*.seg"))
	data, err := os.ReadFile(files[0])
	if err == nil {
		err = os.WriteFile(files[0], bytes.Replace(data, []byte("second"), []byte("sec0nd"), 1), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	if out := mustFail(t, exitFailed, "record 2 is lost", "", "take", dir); out != "first\n" {
		t.Errorf("took %q", out)
	}
	if out := mustFail(t, exitFailed, "record 2 is lost", "", "take", dir, "--skip-damaged"); out != "third\n" {
		t.Errorf("--skip-damaged took %q", out)
	}
}
