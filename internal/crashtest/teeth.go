package crashtest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shale/shale/internal/simdisk"
)

// Teeth takes out each sync in turn, and fails unless the crashes of Cuts then break a promise:
// either the workload is too weak, or the sync is not needed. A sync is told by the function that
// makes it and that function's caller, as in "engine.(*Log).reopen < engine.(*Log).recover".
// Those whose names contain one of except are left in.
func Teeth(t *testing.T, subjects []Tester, except ...string) {
	t.Helper()
	eachSeed(t, "teeth", "syncs taken out and missed", func(t *testing.T, seed uint64) (int, error) {
		if slowdown > 1 {
			t.Skip("this tests the tests, to which the race detector adds only time")
		}
		var mu sync.Mutex
		users := map[string][]Tester{}
		for _, s := range subjects {
			met := map[string]bool{}
			err := s.explore(t, seed, 10, func(c simdisk.Call) error {
				mu.Lock()
				defer mu.Unlock()
				if site := syncSite(c); site != "" && !met[site] {
					met[site], users[site] = true, append(users[site], s)
				}
				return nil
			})
			if err != nil {
				return 0, err
			}
		}
		maps.DeleteFunc(users, func(site string, _ []Tester) bool {
			return slices.ContainsFunc(except, func(part string) bool { return strings.Contains(site, part) })
		})
		var unmissed []string
		for _, site := range slices.Sorted(maps.Keys(users)) {
			if !missed(t, seed, site, users[site]) {
				unmissed = append(unmissed, site)
			}
		}
		if len(unmissed) > 0 {
			return 0, fmt.Errorf("no promise broke without these syncs:\n\t%s", strings.Join(unmissed, "\n\t"))
		}
		return len(users), nil
	})
}

// A Tester is a Subject of any type.
type Tester interface {
	explore(t *testing.T, seed uint64, moments int, hook simdisk.Hook) error
}

func (s Subject[S]) explore(t *testing.T, seed uint64, moments int, hook simdisk.Hook) error {
	x := explorer[S]{Subject: s, t: t, rng: rand.New(rand.NewPCG(seed, 2)), hook: hook}
	return x.cuts(moments)
}

func missed(t *testing.T, seed uint64, site string, subjects []Tester) bool {
	skip := func(c simdisk.Call) error {
		if syncSite(c) == site {
			return simdisk.ErrSkip
		}
		return nil
	}
	for try := range uint64(30) {
		for _, s := range subjects {
			if err := s.explore(t, seed+try<<32, 5<<min(try, 4), skip); err != nil {
				t.Logf("%s: missed at try %d", site, try+1)
				return true
			}
		}
	}
	return false
}

// passesOn lists the functions that sync for many callers, each of which counts as a sync of its own.
var passesOn = []string{
	"folder.(*Cell).Flush", "engine.(*Log).flushAsManifest", "engine.(*Log).flushManifest", "engine.(*Log).commit", "engine.(*Log).commitIf",
	"roster.(*Note).Flush", "roster.overwrite", "roster.syncNames",
}

// closureOwner finds the method that a closure is written in. The rest of its name depends on inlining.
var closureOwner = regexp.MustCompile(`(\(\*\w+\)\.\w+)\.func[\d.]+$`)

// syncSite names the code that is making the call, from within a hook, or is "" if it is no sync.
func syncSite(c simdisk.Call) string {
	if !c.IsSync() {
		return ""
	}
	var callers [32]uintptr
	var names []string
	inDisk := false
	for frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])]); len(names) < 2; {
		frame, more := frames.Next()
		name := path.Base(frame.Function)
		if owner := closureOwner.FindStringSubmatch(name); owner != nil {
			name = path.Base(path.Dir(frame.File)) + "." + owner[1]
		}
		if strings.HasPrefix(name, "simdisk.") {
			inDisk = true
		} else if inDisk && !slices.Contains(passesOn, name) {
			names = append(names, name)
		}
		if !more {
			break
		}
	}
	return c.Op + " in " + strings.Join(names, " < ")
}
