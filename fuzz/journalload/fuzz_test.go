package journalload

import (
	"testing"

	"github.com/shale/shale/fuzz/internal/corpus"
)

func FuzzJournalLoad(f *testing.F) { corpus.Run(f, Fuzz) }
