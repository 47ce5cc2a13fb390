package ttl_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

func TestOnlyTheSlowWatcherIsToldThatItLagged(t *testing.T) {
	onFakeTime(t, ttl.Options{WatchBuffer: 10_000}, func(f *fixture) {
		other, stuck, behind := f.s.Watch("other"), f.s.Watch(""), f.s.Watch("")
		value := func(i int) string { return fmt.Sprintf("%01000d", i) }
		const fit = 9
		for i := range 100 {
			f.set("a", value(i), 0)
			_, got, _ := strings.Cut(f.events(), "=")
			f.equal(got, value(i))
			f.equal(fmt.Sprint(f.s.Stats().Lagged), fmt.Sprint(min(i/fit, 1)))
			if i >= fit-1 {
				e, err := behind.Next(f.Context())
				f.must(err)
				f.equal(string(e.Value), value(i-fit+1))
			}
		}
		_, err := stuck.Next(f.Context())
		f.wantErr(err, ttl.ErrLagged, "")

		f.set("other", strings.Repeat("v", 20_000), 0)
		_, err = other.Next(f.Context())
		f.must(err)
		time.AfterFunc(time.Second, func() { _ = f.s.Close() })
		_, err = other.Next(f.Context())
		f.wantErr(err, segment.ErrClosed, "")
	})
}

// A crowd shares each prefix, and some leave on the way.
func TestEachOfManyWatchersHearsAllOfItsPrefix(t *testing.T) {
	onFakeTime(t, small(segment.SyncNever), func(f *fixture) {
		const writes = 200
		key := func(i int) string { return []string{"a", "ab", "abc", "b"}[i%4] }
		var wg sync.WaitGroup
		for n := range 250 {
			prefix := []string{"", "a", "b", "ab", "abc"}[n%5]
			w := f.s.Watch(prefix)
			wg.Go(func() {
				defer w.Close()
				for i := range min(2*n, writes) {
					if !strings.HasPrefix(key(i), prefix) {
						continue
					}
					if e, err := w.Next(f.Context()); err != nil || string(e.Value) != fmt.Sprint(i) {
						f.Errorf("prefix %q: got %q and error %v, want %d", prefix, e.Value, err, i)
						return
					}
				}
			})
		}
		for i := range writes {
			f.at(i/8).set(key(i), fmt.Sprint(i), 0)
		}
		wg.Wait()
		f.equal(fmt.Sprint(f.s.Stats().Watchers), "1")
	})
}
