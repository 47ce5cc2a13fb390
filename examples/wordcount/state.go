package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"unicode"

	"github.com/shale/shale/barrier"
	"github.com/shale/shale/txjournal"
)

// The journal's record 0 is the last checkpoint. Each other is a count in 8 bytes, and its word.
const checkpointRecord = 0

// A state is the counts in memory, and the journal that has them as of the last checkpoint.
type state struct {
	journal  *txjournal.Journal
	restored *barrier.Checkpoint
	words    map[string]*tally
	changed  []*tally
}

type tally struct {
	record       uint64
	word         string
	count, saved uint64
}

func openState(dir string) (*state, error) {
	journal, err := txjournal.Open(dir, txjournal.Options{})
	if err != nil {
		return nil, err
	}
	s := &state{journal: journal, words: map[string]*tally{}}
	for r, err := range journal.Records() {
		if err == nil && r.ID == checkpointRecord {
			err = json.Unmarshal(r.Data, &s.restored)
		} else if err == nil {
			n, word := binary.LittleEndian.Uint64(r.Data), string(r.Data[8:])
			s.words[word] = &tally{record: r.ID, word: word, count: n, saved: n}
		}
		if err != nil {
			return nil, errors.Join(err, journal.Close())
		}
	}
	return s, nil
}

func (s *state) count(line []byte) {
	for word := range bytes.FieldsFuncSeq(line, func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) }) {
		t := s.words[string(word)]
		if t == nil {
			t = &tally{record: uint64(len(s.words) + 1), word: string(word)}
			s.words[t.word] = t
		}
		if t.count == t.saved {
			s.changed = append(s.changed, t)
		}
		t.count++
	}
}

// commit saves the counts and the positions that they go with, both or neither.
func (s *state) commit(c barrier.Checkpoint) error {
	checkpoint, err := json.Marshal(c)
	if err != nil {
		return err
	}
	tx := s.journal.Begin()
	defer tx.Rollback()
	if err := tx.Put(checkpointRecord, checkpoint); err != nil {
		return err
	}
	for _, t := range s.changed {
		if err := tx.Put(t.record, append(binary.LittleEndian.AppendUint64(nil, t.count), t.word...)); err != nil {
			return err
		}
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	for _, t := range s.changed {
		t.saved = t.count
	}
	s.changed = s.changed[:0]
	return nil
}

func (s *state) counts() map[string]uint64 {
	counts := make(map[string]uint64, len(s.words))
	for word, t := range s.words {
		counts[word] = t.count
	}
	return counts
}
