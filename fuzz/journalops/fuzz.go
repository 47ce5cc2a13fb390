// Package journalops fuzzes the calls to a journal, against a model.
package journalops

import (
	"context"

	"github.com/shale/shale/internal/journal/journaltest"
	"github.com/shale/shale/segment"
)

// Fuzz reads the first byte as a sync mode and the others as writes, transactions, compactions and
// kills. It panics if the journal and the model disagree.
func Fuzz(data []byte) int {
	if len(data) < 2 || len(data) > 2048 {
		return -1
	}
	if err := journaltest.Play(context.Background(), "", segment.SyncMode(data[0]%3), data[1:]); err != nil {
		panic(err)
	}
	return 1
}
