package ttlrecords

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzRecords(f *testing.F) { corpus.Run(f, Fuzz) }
