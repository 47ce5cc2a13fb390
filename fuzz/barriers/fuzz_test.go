package barriers

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzBarriers(f *testing.F) { corpus.Run(f, Fuzz) }
