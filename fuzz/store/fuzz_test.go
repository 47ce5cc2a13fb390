package store

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzStore(f *testing.F) { corpus.Run(f, Fuzz) }
