package ops

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzOps(f *testing.F) { corpus.Run(f, Fuzz) }
