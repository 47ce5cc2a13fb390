package journalops

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzJournalOps(f *testing.F) { corpus.Run(f, Fuzz) }
