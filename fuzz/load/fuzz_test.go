package load

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzLoad(f *testing.F) { corpus.Run(f, Fuzz) }
