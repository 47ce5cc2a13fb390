package segment_test

import (
	"testing"

	"github.com/shale/shale/segment"
)

var modes = []segment.SyncMode{segment.SyncAlways, segment.SyncInterval, segment.SyncNever}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open opens a log that is closed when the test ends.
func open(t testing.TB, dir string, opts segment.Options) *segment.Log {
	t.Helper()
	log, err := segment.Open(dir, opts)
	must(t, err)
	t.Cleanup(func() { must(t, log.Close()) })
	return log
}
