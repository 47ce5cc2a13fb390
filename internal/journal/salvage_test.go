package journal

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
)

// Whichever entry or file is lost, at whichever step of compaction, each transaction is left whole or not at all.
func TestSalvageKeepsNoPartOfACompactedTransaction(t *testing.T) {
	for _, script := range []string{
		"7:A1 7:A2 7:A3 7:C 8:A4 8:A5 8:C / A9",
		"7:A1 8:A4 7:A2 8:A5 7:A3 7:P 8:C 7:C / A9",
		"7:A1 / 7:A2 8:A4 / 7:A3 8:A5 7:C 8:C / A9",
		"7:A1 7:A2 7:A3 7:P 8:A4 8:A5 8:C / A9 / 7:C",
	} {
		onStage(t, script, func(s *stage) {
			s.play(script)
			whole := func(what string) {
				for tx, ids := range map[uint64][]uint64{7: {1, 2, 3}, 8: {4, 5}} {
					kept := len(slices.DeleteFunc(slices.Clone(ids), func(id uint64) bool { return !s.index.root.has(id) }))
					dropped := slices.ContainsFunc(s.Report().Dropped, func(d Dropped) bool { return d.ID == tx })
					if kept > 0 && (kept < len(ids) || dropped) {
						s.t.Fatalf("without %s, it holds %s and reports %v", what, s.holds(), s.Report().Dropped)
					}
				}
			}
			for step := range 10 { // More than one lap, so that copies are copied.
				s.compactor.Close()
				s.play("/ A99")
				if first := s.first; step%3 == 1 {
					s.must((*mover)(s.Journal).Evacuate(s.t.Context(), first, func(int64) {}))
				} else {
					s.dropThrough(first)
				}
				s.eachLoss(whole)
			}
		})
	}
}

// eachLoss salvages the journal without each entry, each two in a row, and each file but the last, and then restores it.
func (s *stage) eachLoss(check func(what string)) {
	var entries []Entry
	for e, err := range Entries(s.log) {
		s.must(err)
		entries = append(entries, e)
	}
	files := s.files()
	s.stop(nil)
	sound := s.disk.Snapshot().Files()
	try := func(what string, change func(map[string][]byte)) {
		s.stop(change)
		s.must(s.start(true))
		check(what)
		s.moveTo(simdisk.ImageOf(sound))
	}
	for i := range entries {
		for end := i + 1; end <= min(i+2, len(entries)); end++ {
			for _, e := range entries[i:end] {
				s.damaged = append(s.damaged, e.At)
			}
			try(fmt.Sprintf("%+v", entries[i:end]), nil)
		}
	}
	for _, file := range files[:len(files)-1] {
		try(fmt.Sprint("file ", file), func(files map[string][]byte) { delete(files, s.name(file)) })
	}
	s.must(s.start(false))
}

func TestSalvageDropsOnlyTheTransactionOfADamagedCopy(t *testing.T) {
	onStage(t, "", func(s *stage) {
		s.play("7:A1 7:A2 7:C 8:A3 8:A4 8:C A5 / A9")
		s.dropThrough(1)
		s.damaged = append(s.damaged, s.index.root.pieces(nil, 1)[0].at.pos())
		s.stop(nil)
		s.equal("dropped", s.salvaged().Dropped, "[{7 voided [{put 2 []}] []}]")
		s.equal("state", s.holds(), "A3 A4 A5 A9")
	})
}

// Pieces move one by one, so a load meets them in any order, and beside those of a record's earlier lives.
func TestRecordsAreRejoinedAfterEachStep(t *testing.T) {
	for seed := range uint64(60) {
		onStage(t, fmt.Sprint(seed), func(s *stage) {
			rng, open := rand.New(rand.NewPCG(seed, 5)), map[uint64]bool{}
			s.compactor.Close()
			for serial := range uint64(150) {
				o := Op{[]Kind{Put, Update, Update, Update, Update, Update, Delete}[rng.IntN(7)], rng.Uint64N(3), fmt.Append(nil, serial)}
				txs := slices.Sorted(maps.Keys(open))
				switch choice := rng.IntN(12); {
				case choice < 3:
					_, err := s.Submit([]Op{o}, false)
					s.must(err, s.Sync())
				case choice < 4 || len(txs) == 0:
					open[serial+1], s.open[serial+1] = true, s.Begin()
				case choice < 8:
					tx := s.open[txs[rng.IntN(len(txs))]]
					s.must(tx.Do(o), tx.stream(), s.Sync())
				case choice < 9:
					id := txs[rng.IntN(len(txs))]
					s.must(s.open[id].Commit())
					delete(open, id)
				case choice < 10:
					s.play("/ A99")
				case s.first < s.tail:
					m := (*mover)(s.Journal)
					s.must(m.Evacuate(s.t.Context(), s.first, func(int64) {}))
					s.equalsItsLoad()
					s.must(m.DropBefore(s.first + 1))
					s.equalsItsLoad()
				}
			}
		})
	}
}

// equalsItsLoad checks that a follower that opens now finds the writer's records.
func (s *stage) equalsItsLoad() {
	s.t.Helper()
	cfg := s.cfg
	cfg.Storage.ReadOnly = true
	j, err := Open(s.disk.Path("j"), cfg)
	s.must(err)
	defer j.Close()
	s.equal("loaded", (&stage{Journal: j, t: s.t}).holds(), strings.TrimSpace(s.holds()))
	s.equal("live bytes", j.Stats().Files[len(j.Stats().Files)-1], fmt.Sprint(s.Stats().Files[len(s.Stats().Files)-1]))
}

// Compaction cannot pass the damage, but it moves what lies around it.
func TestSalvageKeepsNoPartOfATransactionThatWasDamagedWhileOpen(t *testing.T) {
	onStage(t, "", func(s *stage) {
		s.compactor.Close()
		s.play("7:A1 7:A2 7:C / A9")
		s.spoil(1, 0)
		s.wantErr((*mover)(s.Journal).Evacuate(s.t.Context(), 1, func(int64) {}), engine.ErrCorrupt)
		s.stop(nil)
		s.salvaged()
		s.equal("state", s.holds(), "A9")
	})
}

// spoil damages one piece of a record under the open journal.
func (s *stage) spoil(id uint64, rank uint32) {
	p, _ := s.index.root.piece(id, rank)
	f, err := s.log.FS.Open(s.log.SegmentPath(p.at.file()), true)
	s.must(err)
	f.Bytes()[p.at.pos().Offset+format.RecordHeaderSize] ^= 1
	s.must(f.Close())
}

func TestALoopGoesOnBehindALongRecordThatIsDamaged(t *testing.T) {
	for _, rank := range []uint32{0, 1, window, 2 * window} {
		onStage(t, fmt.Sprint(rank), func(s *stage) {
			s.play("A1 U1 A2 A3 U3")
			_, err := s.Submit(slices.Repeat([]Op{{Update, 2, nil}}, 2*window), false)
			s.must(err, s.Sync())
			s.spoil(2, rank)
			var got []string
			for r, err := range s.Records() {
				got = append(got, fmt.Sprintf("%d %s %s %t", r.ID, r.Data, r.Updates, errors.Is(err, engine.ErrCorrupt)))
			}
			s.equal("records", got, "[1 A1 [U1] false 2  [] true 3 A3 [U3] false]")
			_, err = s.Get(2)
			s.wantErr(err, engine.ErrCorrupt)
		})
	}
}
