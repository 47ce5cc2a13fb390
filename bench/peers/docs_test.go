package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDocsAreRegenerated(t *testing.T) {
	docs := t.TempDir()
	page := filepath.Join(docs, "performance.md")
	require.NoError(t, os.WriteFile(page, []byte("above\n"+tableBegins+"old\n"+tableEnds+"below\n"), 0o600))
	args := []string{"-small", "-rounds=1", "-duration=1ms", "-systems=shale", "-jobs=Log: (durable 128|append lat)", "-docs", docs}
	require.NoError(t, run(t.Context(), args, io.Discard))

	text, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Regexp(t, `(?s)^above\n<!--.*\| Log: durable 128 B, 64 writers \|.*-->\nbelow\n$`, string(text))
	require.NotContains(t, string(text), "old\n")
	require.FileExists(t, filepath.Join(docs, "throughput.png"))
	require.FileExists(t, filepath.Join(docs, "latency.png"))
}
