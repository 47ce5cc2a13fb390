package record

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzRecord(f *testing.F) { corpus.Run(f, Fuzz) }
