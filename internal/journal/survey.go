package journal

import (
	"cmp"
	"slices"
)

// A survey says where the live entries of the oldest files lay at some time. With it, compaction reads
// a file without a lock or a lookup, which would hold up writers for each dead entry.
type survey map[uint64][]spot

type spot struct {
	at        place
	rank      uint32 // in its record
	undecided bool   // it is of a transaction, and in no record
}

// takeSurvey returns the spots of a file, in their order. The next call for that file looks again.
func (j *Journal) takeSurvey(file uint64) []spot {
	if _, ok := j.survey[file]; !ok {
		j.survey = j.surveyFrom(file)
	}
	spots := j.survey[file]
	delete(j.survey, file)
	slices.SortFunc(spots, func(a, b spot) int { return cmp.Compare(a.at, b.at) })
	return spots
}

// surveyFrom walks the whole index. It covers enough files that a lap needs only so many walks.
func (j *Journal) surveyFrom(first uint64) survey {
	const walksPerLap, piecesPerHold = 16, 4 << 10
	j.mu.RLock()
	defer j.mu.RUnlock()
	live, _ := j.ledger.Totals()
	files, settled := uint64(1), j.tail
	if len(j.pending) > 0 { // A commit that is applied during the walk would be seen in part.
		settled = j.pending[j.applied].file
	}
	for covered := j.ledger.Live(first); covered < live/walksPerLap && first+files < settled; files++ {
		covered += j.ledger.Live(first + files)
	}
	spots := make([][]spot, files)
	note := func(p *piece, undecided bool) {
		if i := p.at.file() - first; i < files {
			spots[i] = append(spots[i], spot{p.at, p.n, undecided})
		}
	}
	for t := range j.txs.each {
		for i := range t.ops {
			note(&t.ops[i].piece, true)
		}
		if t.prepare != nil {
			note(&t.prepare.piece, true)
		}
	}
	for from, done := (piece{}), false; !done; {
		seen := 0
		done = j.index.root.leavesFrom(from.id, from.n, func(pieces []piece) bool {
			if seen >= piecesPerHold {
				from = pieces[0]
				return false
			}
			for i := range pieces {
				note(&pieces[i], false)
			}
			seen += len(pieces)
			return true
		})
		j.mu.RUnlock()
		j.mu.RLock() // A writer that waits gets in between.
	}
	s := survey{}
	for i := range files {
		s[first+i] = spots[i]
	}
	return s
}
