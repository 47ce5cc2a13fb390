package upkeep

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
)

func TestDamageIsFoundWhereverTwoPiecesMeet(t *testing.T) {
	l, err := engine.Open(t.TempDir(), engine.Options{Sync: engine.SyncNever}, engine.Config{Kind: format.Log})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	// A batch lies in one file. One piece of it holds no header at all.
	rng, zeros := rand.New(rand.NewPCG(1, 2)), make([]byte, 2*pieceSize)
	records := make([][]byte, 400)
	for i := range records {
		records[i] = zeros[:1+rng.IntN(pieceSize/100)]
	}
	records[300] = zeros
	if _, _, err := l.Write(records, engine.WriteOptions{}); err != nil {
		t.Fatal(err)
	}
	e := l.Stats().Tail
	data, err := os.ReadFile(l.SegmentPath(e.ID))
	if err != nil {
		t.Fatal(err)
	}
	isIntact := func() bool { return intact(t.Context(), &l.Folder, inMemoryFile{data: data}, e) }
	if !isIntact() {
		t.Fatal("a sound file is not intact")
	}
	step, off, tried := e.End/(1+e.End/pieceSize), format.Start, 0
	for i, r := range records {
		const near = 2 * pieceSize / 100
		end := off + format.RecordSize(len(r))
		if (off-near)/step != (end+near)/step || i == 0 {
			for _, at := range []int{off, off + format.RecordHeaderSize + len(r) - 1} {
				if data[at] ^= 1; isIntact() {
					t.Errorf("damage at offset %d, in record %d, went unnoticed", at, i)
				}
				data[at] ^= 1
			}
			tried++
		}
		off = end
	}
	if tried < 10 {
		t.Errorf("only %d records were tried", tried)
	}
}
