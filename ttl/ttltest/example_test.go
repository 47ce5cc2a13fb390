package ttltest_test

import (
	"testing"
	"time"

	"github.com/shale/shale/ttl"
	"github.com/shale/shale/ttl/ttltest"
)

func openStore(t *testing.T) ttl.Backend {
	store, err := ttl.Open(t.TempDir(), ttl.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	return store
}

// A backend in the test's own process runs on fake time, and must be exact. One across a network
// runs on real time, with some slack.
func ExampleRun() {
	_ = func(t *testing.T) { ttltest.Run(t, ttltest.Config{New: openStore, FakeTime: true}) }
	_ = func(t *testing.T) {
		ttltest.Run(t, ttltest.Config{New: openStore, TTL: 2 * time.Second, Slack: time.Second})
	}
}
