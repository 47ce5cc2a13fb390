package ttl_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

func TestReadOnlyFollowsTheWriter(t *testing.T) {
	onFakeTime(t, small(segment.SyncAlways), func(f *fixture) {
		f.set("old", "1", 0)
		r := f.follower()
		f.wantErr(r.s.Set("a", nil, 0), segment.ErrReadOnly, "")
		f.apply(ttl.Write{Do: ttl.PutContainer, Key: "/c"}, ttl.Write{Key: "/c/a", TTL: time.Second})
		f.must(f.s.Delete("old"))
		f.at(500).must(f.s.Touch("/c/a"))
		r.wantLeft("/c/a", 1000)
		r.wantEvents("created /c=, created /c/a=, deleted old")
		e, err := r.watch.Next(f.Context())
		f.must(err)
		f.equal(fmt.Sprint(e.Op, " ", e.Key, " ", e.Revision), "expired /c/a 4")

		for range 100 {
			f.set("big", strings.Repeat("v", 10_000), 0)
		}
		f.must(errors.Join(f.s.Delete("big"), f.s.Compact(f.Context())))
		f.apply(ttl.Write{Do: ttl.PutContainer, Key: "/d"}, ttl.Write{Key: "/d/a", TTL: time.Second})
		r.want("/d= /d/a=")
		for err = nil; err == nil; {
			_, err = r.watch.Next(f.Context())
		}
		f.wantErr(err, ttl.ErrLagged, "")

		f.must(f.s.Close())
		r.at(9000).want("") // Though no writer has said so.
	})
}

func TestAFollowerThatCompactionOvertakesReadsAgain(t *testing.T) {
	onFakeTime(t, small(segment.SyncAlways), func(f *fixture) {
		f.set("a", "old", 0)
		r := f.follower()
		overtake := sync.OnceFunc(func() {
			f.set("a", "new", 0)
			f.must(f.s.Compact(f.Context()))
			synctest.Wait()
			r.s.NoticeTheFront()
		})
		r.s.SetWallClock(func(t time.Time) int64 { overtake(); return t.UnixNano() })
		got, err := r.s.Read(f.Context(), ttl.Query{Key: "a"})
		f.must(err)
		f.equal(fmt.Sprintf("%s %d", got.Entries[0].Value, got.Entries[0].Revision), "new 2")
	})
}

// setNode writes a container and its child, which lives for ten seconds.
func (f *fixture) setNode() {
	f.apply(ttl.Write{Do: ttl.PutContainer, Key: "/n"}, ttl.Write{Key: "/n/a", TTL: 10 * time.Second})
}

func TestAFollowerWaitsForATouchThatIsBeingFlushed(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.setNode()
		r := f.follower()
		time.AfterFunc(300*time.Millisecond, f.at(9900).stallSyncs())
		go func() { f.must(f.s.Touch("/n/a")) }()
		r.at(10_000).want("/n= /n/a=")
		time.Sleep(time.Until(f.start.Add(19_900 * time.Millisecond)))
		r.wantGone("/n")
		r.wantEvents("expired /n/a, expired /n") // It had the writer's word.
	})
}

func TestAFollowerWaitsOnceForAWriterThatIsGone(t *testing.T) {
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		f.set("a", "", 1000)
		f.set("b", "", 2000)
		f.must(f.s.Close())
		r := f.follower()
		r.at(1000).want("b=")
		f.equal(time.Since(f.start).String(), "1.5s")
		r.at(2000).wantGone("b")
		f.at(3000).follower().want("")
		f.equal(time.Since(f.start).String(), "3s")
	})
}

func TestAFollowerHidesNothingThatAGraceWillKeep(t *testing.T) {
	graced := ttl.Options{Grace: time.Second}
	onFakeTime(t, ttl.Options{}, func(f *fixture) {
		early := f.follower()
		f.must(f.s.Close())
		f.open(graced)
		f.setNode()
		f.must(f.s.Close())
		late := f.at(50_000).follower()
		wantAll := func(want string) {
			f.Helper()
			early.want(want)
			late.want(want)
		}
		wantAll("/n= /n/a=")
		f.open(graced)
		f.at(50_500).must(f.s.Touch("/n/a"))
		wantAll("/n= /n/a=")

		f.must(f.s.Close())
		f.open(ttl.Options{})
		f.must(f.s.Close())
		f.at(90_000)
		wantAll("")
	})
}

// No follower can foresee these writers, so it must refuse to go back on its word.
func TestAFollowerNeverShowsAgainWhatItHasHidden(t *testing.T) {
	for name, hideAndRevive := range map[string]func(f *fixture, hide func()){
		"a touch that hangs": func(f *fixture, hide func()) {
			release := f.at(9900).stallSyncs()
			go func() { f.must(f.s.Touch("/n/a")) }()
			hide()
			release()
			f.at(10_600)
		},
		"a first Grace": func(f *fixture, hide func()) {
			f.must(f.s.Close())
			hide()
			f.open(ttl.Options{Grace: time.Second})
			f.must(f.s.Touch("/n/a"))
		},
		"a first Grace, and a reload": func(f *fixture, hide func()) {
			f.must(f.s.Close())
			hide()
			f.open(ttl.Options{Grace: time.Second, Storage: small(segment.SyncAlways).Storage})
			for range 100 {
				f.set("big", strings.Repeat("v", 10_000), 0)
			}
			f.must(errors.Join(f.s.Touch("/n/a"), f.s.Delete("big"), f.s.Compact(f.Context())))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, ttl.Options{}, func(f *fixture) {
				f.setNode()
				r := f.follower()
				hideAndRevive(f, func() { r.at(10_000).want("") })
				for _, key := range []string{"/n", "/n/a"} {
					_, err := r.s.Get(key)
					f.wantErr(err, ttl.ErrRevived, key)
				}
				_, err := r.s.Children("/")
				f.wantErr(err, ttl.ErrRevived, "/n")
				f.follower().want("/n= /n/a=")
				f.setNode()
				r.want("/n= /n/a=")
			})
		})
	}
}
