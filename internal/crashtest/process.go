package crashtest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A test runs its workload in a child by starting its own binary again with these set.
const (
	envDir     = "SHALE_CRASH_DIR"
	envHistory = "SHALE_CRASH_HISTORY"
	envSeed    = "SHALE_CRASH_SEED"
	readyLine  = "the store is recovered"
)

// Kills runs the workload in a child process on the real disk and kills it, again and again.
// Each child recovers and checks what the last one left.
func (s Subject[S]) Kills(t *testing.T) {
	t.Helper()
	t.Run("kills", func(t *testing.T) {
		s.beChild()
		s.crashChildren(t, t.TempDir(), nil)
	})
}

// PowerCuts is Kills on loop-mounted ext4 and XFS, which are shut down without a flush under the
// running child. It skips where it cannot mount them.
func (s Subject[S]) PowerCuts(t *testing.T) {
	t.Helper()
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run("power cuts on "+kind, func(t *testing.T) {
			s.beChild()
			v := NewVolume(t, kind, 1<<30)
			s.crashChildren(t, v.Dir, v)
		})
	}
}

func (s Subject[S]) crashChildren(t *testing.T, root string, v *Volume) {
	dir, historyPath := filepath.Join(root, storeName), filepath.Join(t.TempDir(), "history")
	rng := rand.New(rand.NewPCG(*firstSeed, 4))
	var h history
	changes := 0
	for round := range *realCuts {
		var err error
		if h, err = crashChild(t, dir, historyPath, h, rng, v); err != nil {
			t.Fatalf("after %d crashes: %v", round, err)
		}
		for _, e := range h.Events {
			if e.Kind == returned {
				changes++
			}
		}
	}
	store, err := s.Open(dir)
	if err == nil {
		err = errors.Join(s.recover(store, newRun(h, 0)), store.Close())
	}
	if err != nil {
		t.Fatalf("after %d crashes: %v", *realCuts, err)
	}
	t.Logf("%d crashes, %d changes acknowledged", *realCuts, changes)
}

// crashChild hands a history to a child, lets it work for a while, and returns the history it left.
func crashChild(t *testing.T, dir, historyPath string, h history, rng *rand.Rand, v *Volume) (history, error) {
	before, err := json.Marshal(h)
	if err != nil {
		return h, err
	}
	if err := os.WriteFile(historyPath, before, 0o600); err != nil {
		return h, err
	}
	child := exec.Command(os.Args[0], "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$")
	child.Env = append(os.Environ(), envDir+"="+dir, envHistory+"="+historyPath, fmt.Sprint(envSeed, "=", rng.Uint64()))
	var complaint bytes.Buffer
	child.Stderr = &complaint
	out, err := child.StdoutPipe()
	if err != nil {
		return h, err
	}
	if _, err := child.StdinPipe(); err != nil {
		return h, err
	}
	if err := child.Start(); err != nil {
		return h, err
	}
	ended := make(chan struct{})
	ready := false
	for lines := bufio.NewScanner(out); !ready && lines.Scan(); {
		ready = lines.Text() == readyLine
	}
	go func() {
		_, _ = io.Copy(io.Discard, out) // It returns when the child ends.
		close(ended)
	}()
	select {
	case <-ended:
		return h, fmt.Errorf("the child ended by itself (%w):\n%s", child.Wait(), &complaint)
	case <-time.After(time.Duration(rng.Int64N(int64(120 * time.Millisecond)))):
	}

	// What the child hears from a file system that is going down is no promise.
	info, err := os.Stat(historyPath)
	if err == nil && v != nil {
		err = v.shutDown()
	}
	_ = child.Process.Kill() // It may have ended with its disk.
	<-ended
	_ = child.Wait() // It reports the kill.
	if err != nil {
		return h, err
	}
	if v == nil {
		return readHistory(historyPath, -1)
	}
	if crash := complaint.String(); strings.Contains(crash, "\ngoroutine ") {
		return h, fmt.Errorf("the child died of its disk:\n%s", crash)
	}
	h, err = readHistory(historyPath, info.Size())
	return h.with(event{Kind: powerLost}), errors.Join(err, v.remount())
}

// readHistory reads a history and the events that were appended to it. Past the offset trusted,
// unless that is negative, changes still begin but nothing is promised.
func readHistory(path string, trusted int64) (h history, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return h, err
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	if err := dec.Decode(&h); err != nil {
		return h, err
	}
	for {
		var e event
		if dec.Decode(&e) != nil {
			return h, nil // The end, or an event that the kill cut short.
		}
		if e.Kind == begun || trusted < 0 || dec.InputOffset() <= trusted {
			h.Events = append(h.Events, e)
		}
	}
}

// beChild does not return in a child.
func (s Subject[S]) beChild() {
	dir := os.Getenv(envDir)
	if dir == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // It returns if the parent dies.
		os.Exit(1)
	}()
	fmt.Fprintln(os.Stderr, s.workUntilKilled(dir, os.Getenv(envHistory)))
	os.Exit(1)
}

func (s Subject[S]) workUntilKilled(dir, historyPath string) error {
	seed, err := strconv.ParseUint(os.Getenv(envSeed), 10, 64)
	if err != nil {
		return err
	}
	h, err := readHistory(historyPath, -1)
	if err != nil {
		return err
	}
	store, err := s.Open(dir)
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	found, err := s.Read(store)
	if err != nil {
		return fmt.Errorf("read: %w", err)
	}
	if _, err := h.settle(found, s.Lane, s.Hidden); err != nil {
		return err
	}

	// A series of crashes is all kills or all cuts, so the next one cannot take back what was found.
	r := newRun(history{Base: found}, seed)
	file, err := os.Create(historyPath)
	if err != nil {
		return err
	}
	enc := json.NewEncoder(file)
	if err := enc.Encode(r.past); err != nil {
		return err
	}
	r.publish = func(e event) {
		if err := enc.Encode(e); err != nil {
			panic(err)
		}
	}
	fmt.Println(readyLine)
	for {
		if err := s.Step(store, r); err != nil {
			return fmt.Errorf("step: %w", err)
		}
	}
}
