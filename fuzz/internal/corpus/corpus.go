// Package corpus lets go test run a target that is written for go-fuzz, on the same corpus.
package corpus

import (
	"os"
	"path/filepath"
	"testing"
)

// Run seeds f with each file of the package's corpus folder, and fuzzes the target. The target
// returns 1 for an input that got past its first checks; a corpus without one has gone stale.
func Run(f *testing.F, target func(data []byte) int) {
	paths, _ := filepath.Glob("corpus/*") // The pattern is valid.
	alive := false
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
		alive = alive || target(data) == 1
	}
	if !alive {
		f.Fatal("the target accepts no input of its corpus")
	}
	f.Fuzz(func(_ *testing.T, data []byte) { target(data) })
}
