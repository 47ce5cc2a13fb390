package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shale/shale/internal/crashtest"
)

// A job is texts of different lengths in a folder, and the folder in which they are counted.
type job struct {
	dir   string
	files []string
}

func openJob(dir string) (job, error) {
	j := job{dir: dir}
	for i, lines := range []int{40_000, 39_950, 9_000, 0} {
		file := filepath.Join(dir, fmt.Sprint("text-", i))
		j.files = append(j.files, file)
		if _, err := os.Stat(file); err == nil {
			continue
		}
		rng := rand.New(rand.NewPCG(uint64(i), 0))
		var text []byte
		for range lines {
			text = fmt.Appendf(text, "w%d w%d w%d\n", rng.IntN(10), rng.IntN(100), rng.IntN(1000))
		}
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(file, text, 0o600)); err != nil {
			return j, err
		}
	}
	return j, nil
}

// finish counts to the end, from wherever the last kill left off, and checks the counts.
// It then clears the way for the next count in one step, since a kill may come at any time.
func (j job) finish() error {
	counting, done := filepath.Join(j.dir, "counting"), filepath.Join(j.dir, "done")
	got, err := run(counting, j.files)
	if err != nil {
		return err
	}
	want := map[string]uint64{}
	for _, file := range j.files {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		for word := range strings.FieldsSeq(string(text)) {
			want[word]++
		}
	}
	if !maps.Equal(got, want) {
		return fmt.Errorf("the counts are wrong: w0 was counted %d times, and stands %d times", got["w0"], want["w0"])
	}
	return errors.Join(os.RemoveAll(done), os.Rename(counting, done))
}

// Close is called after the last kill.
func (j job) Close() error { return j.finish() }

func TestMain(m *testing.M) {
	// One count must meet many kills. The flag can still ask for more.
	if err := flag.Set("crash.cuts", "40"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestCountsAreExactAfterKills(t *testing.T) {
	crashtest.Subject[job]{
		Open: openJob,
		Read: func(job) (crashtest.State, error) { return crashtest.State{}, nil },
		Step: func(j job, _ *crashtest.Run) error { return j.finish() },
	}.Kills(t)
}

func TestRunsAgainAndReportsBadArguments(t *testing.T) {
	dir, file := t.TempDir(), filepath.Join(t.TempDir(), "text")
	if _, err := run(dir, []string{file}); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file gave %v", err)
	}
	if err := os.WriteFile(file, []byte("\ufeffto be,\r\n\r\nor not to be"), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if counts, err := run(dir, []string{file}); fmt.Sprint(counts) != "map[be:2 not:1 or:1 to:2]" {
			t.Fatal(counts, err)
		}
	}
	if _, err := run(dir, []string{file, file}); err == nil {
		t.Fatal("a further file was accepted")
	}
}
