package command

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestALineIsDeliveredWhileItsProducerWaitsForMore(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "q")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	input, producer := io.Pipe()
	defer producer.Close()
	sink, output := io.Pipe()
	notes, stderr := io.Pipe()
	took, added := make(chan int), make(chan int)
	go func() { took <- Run(ctx, []string{"take", dir, "--follow"}, nil, output, stderr) }()
	if note, _ := bufio.NewReader(notes).ReadString('\n'); !strings.Contains(note, "waiting for a queue") {
		t.Fatalf("take said %q", note)
	}
	go func() { added <- Run(ctx, []string{"add", dir}, input, io.Discard, io.Discard) }()
	lines := bufio.NewScanner(sink)
	for _, line := range []string{"", "a", "b"} {
		if fmt.Fprintln(producer, line); !lines.Scan() || lines.Text() != line {
			t.Fatalf("got %q, want %q", lines.Text(), line)
		}
	}
	mustFail(t, exitFailed, "in use", "", "add", dir)
	mustFail(t, exitFailed, "the unnamed consumer: its cursor is in use", "", "take", dir)
	interrupt()
	if take, add := <-took, <-added; take != exitFine || add != exitFailed {
		t.Errorf("after an interrupt, take ends with %d and add with %d", take, add)
	}
	if out := mustRun(t, "", "take", dir); out != "" {
		t.Errorf("%q was left", out)
	}
}

func TestEachNamedConsumerGetsEveryItem(t *testing.T) {
	dir := t.TempDir()
	mustRun(t, "", "add", dir)
	mustRun(t, "", "take", dir, "--consumer", "late")
	mustRun(t, "a\nb\n", "add", dir)
	for _, name := range []string{"early", "late"} {
		if out := mustRun(t, "", "take", dir, "--consumer", name); out != "a\nb\n" {
			t.Errorf("%s took %q", name, out)
		}
	}
}

func kill(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
}

// startCounting starts an add whose input is a line for each number from 0, behind the given life.
func startCounting(t *testing.T, dir string, life int) *exec.Cmd {
	add := process(t, "add", dir)
	input, err := add.StdinPipe()
	if err != nil || add.Start() != nil {
		t.Fatal("add did not start:", err)
	}
	go func() {
		for n := range 100_000 {
			if _, err := fmt.Fprintf(input, "%d %d\n", life, n); err != nil {
				return
			}
		}
	}()
	return add
}

// Lines may come again after a kill, but of each producer's lines none is skipped.
func TestAddAndTakeSurviveEachOthersDeath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "q")
	var next [4]int // by the producer's life
	note := func(line string) {
		first, second, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		life, _ := strconv.Atoi(first)
		n, err := strconv.Atoi(second)
		if err != nil || n > next[life] {
			t.Fatalf("got %q before line %d", line, next[life])
		}
		next[life] = max(next[life], n+1)
	}
	follow := func(until func() bool, meanwhile func()) {
		take := process(t, "take", dir, "--follow", "--consumer", "sink")
		output, err := take.StdoutPipe()
		if err != nil || take.Start() != nil {
			t.Fatal("take did not start:", err)
		}
		meanwhile()
		lines, killed := bufio.NewReader(output), false
		for line, err := lines.ReadString('\n'); err == nil; line, err = lines.ReadString('\n') {
			if note(line); !killed && until() {
				kill(t, take)
				killed = true
			}
		}
		if err := take.Wait(); !killed {
			t.Fatal("take ended by itself:", err)
		}
	}
	add := startCounting(t, dir, 0)
	for life := range len(next) - 1 {
		if next[life] <= 5000 {
			follow(func() bool { return next[life] > 5000 }, func() {})
		}
		follow(func() bool { return next[life+1] > 0 }, func() {
			kill(t, add)
			_ = add.Wait() // It reports the kill.
			add = startCounting(t, dir, life+1)
		})
	}
	kill(t, add)
	_ = add.Wait()
}
