package command

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
)

// envBeCommand makes the test binary act as the command, for the tests that need a process.
const envBeCommand = "SHALE_TEST_BE_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(envBeCommand) != "" {
		signal.Ignore(syscall.SIGPIPE)
		os.Exit(Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	if err := os.Setenv(envBeCommand, "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type result struct {
	status         int
	stdout, stderr string
}

// run runs the command in this process.
func run(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status := Run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

// mustRun returns the output of a command that has to succeed.
func mustRun(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	r := run(t, stdin, args...)
	if r.status != exitFine {
		t.Fatalf("shale %q: status %d: %s", args, r.status, r.stderr)
	}
	return r.stdout
}

// mustFail checks a command's exit status and a part of its message, and returns its output.
func mustFail(t *testing.T, status int, message, stdin string, args ...string) string {
	t.Helper()
	r := run(t, stdin, args...)
	if r.status != status || !strings.Contains(r.stderr, message) {
		t.Fatalf("shale %q: status %d and %q, want %d and %q", args, r.status, r.stderr, status, message)
	}
	return r.stdout
}

// process returns the command as a child process, which ends with the test.
func process(t *testing.T, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), os.Args[0], args...)
}
