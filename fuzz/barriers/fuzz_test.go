package barriers

import (
	"os"
	"path/filepath"
	"testing"
)

func FuzzBarriers(f *testing.F) {
	seeds, err := filepath.Glob("corpus/*")
	if err != nil || len(seeds) == 0 {
		f.Fatal("no corpus: ", err)
	}
	for _, path := range seeds {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(_ *testing.T, data []byte) { Fuzz(data) })
}
