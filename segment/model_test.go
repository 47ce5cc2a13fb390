package segment_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shale/shale/segment"
)

var modelSeeds = flag.Uint64("model.seeds", 12, "how many random runs to compare with the model")

// A model is a log in plain memory, with the real one and a follower beside it.
type model struct {
	*testing.T
	rng           *rand.Rand
	dir           string
	log, follower *segment.Log
	first         uint64
	records       [][]byte
}

func TestRandomRunsAgreeWithModel(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := &model{T: t, rng: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), first: 1}
			m.reopen()
			m.follower = open(t, m.dir, segment.Options{ReadOnly: true})
			for range 400 {
				m.step()
				m.compare(m.log, false)
				if m.rng.IntN(4) == 0 {
					m.compare(m.follower, false)
				}
			}
			m.compare(m.follower, true)
			m.reopen()
			m.compare(m.log, true)
		})
	}
}

func (m *model) next() uint64 { return m.first + uint64(len(m.records)) }

func (m *model) reopen() {
	if m.log != nil {
		must(m.T, m.log.Close())
	}
	m.log = open(m.T, m.dir, segment.Options{
		Sync:        modes[m.rng.IntN(len(modes))],
		SegmentSize: []int64{64 << 10, 100_001, 1 << 20, 0}[m.rng.IntN(4)],
	})
}

func (m *model) payload() []byte {
	limit := []int{1, 20, 20, 300, 300, 300, 5000, 5000}[m.rng.IntN(8)]
	if m.rng.IntN(300) == 0 {
		limit = 1500 << 10
	}
	data := make([]byte, m.rng.IntN(limit))
	_, _ = rand.NewChaCha8([32]byte{byte(m.rng.Int()), byte(m.rng.Int()), byte(m.rng.Int())}).Read(data)
	return data
}

func (m *model) batch() [][]byte {
	batch := make([][]byte, m.rng.IntN(50))
	for i := range batch {
		batch[i] = m.payload()
	}
	return batch
}

func (m *model) appended(first uint64, err error, records ...[]byte) {
	if err != nil || first != m.next() {
		m.Fatalf("appended at %d, %v; want %d", first, err, m.next())
	}
	m.records = append(m.records, records...)
}

func (m *model) step() {
	some := m.rng.IntN(len(m.records) + 1)
	switch op := m.rng.IntN(100); {
	case op < 40:
		data := m.payload()
		seq, err := m.log.Append(data)
		m.appended(seq, err, data)
	case op < 65:
		batch := m.batch()
		first, err := m.log.AppendBatch(batch)
		m.appended(first, err, batch...)
	case op < 75:
		batch := m.batch()
		last, err := m.log.AppendAsync(batch...)
		m.appended(last+1-uint64(len(batch)), err, batch...)
		must(m.T, m.log.WaitDurable(m.Context(), last))
	case op < 83:
		m.first, m.records = m.first+uint64(some), m.records[some:]
		must(m.T, m.log.TruncateFront(m.first))
	case op < 88:
		m.records = m.records[:some]
		must(m.T, m.log.TruncateBack(m.next()))
	case op < 89:
		m.first, m.records = 1+m.rng.Uint64N(1<<m.rng.IntN(63)), nil
		must(m.T, m.log.Reset(m.first))
	case op < 92:
		must(m.T, m.log.Sync())
	case op < 96:
		m.reopen()
	default:
		m.compare(m.log, true)
	}
}

func (m *model) compare(log *segment.Log, whole bool) {
	if first, next := log.Bounds(); first != m.first || next != m.next() {
		m.Fatalf("Bounds = %d, %d; want %d, %d", first, next, m.first, m.next())
	}
	for _, outside := range []uint64{m.first - 1, m.next()} {
		if _, err := log.Get(outside); !errors.Is(err, segment.ErrNotFound) {
			m.Fatalf("Get(%d) outside the bounds: %v", outside, err)
		}
	}
	for range min(len(m.records), 3) {
		i := m.rng.IntN(len(m.records))
		if got, err := log.Get(m.first + uint64(i)); err != nil || !bytes.Equal(got, m.records[i]) {
			m.Fatalf("Get(%d) = %d bytes, %v; want %d bytes", m.first+uint64(i), len(got), err, len(m.records[i]))
		}
	}
	if !whole {
		return
	}
	seq := m.first
	check := func(r segment.Record) bool {
		if r.Seq != seq || !bytes.Equal(r.Data, m.records[seq-m.first]) {
			m.Fatalf("record %d of %d bytes is not record %d", r.Seq, len(r.Data), seq)
		}
		seq++
		return true
	}
	for r, err := range log.Records(seq) {
		must(m.T, err)
		check(r)
	}
	ended := seq
	seq = m.first + uint64(m.rng.IntN(len(m.records)+1))
	must(m.T, log.View(seq, check))
	if ended != m.next() || seq != m.next() {
		m.Fatalf("Records ended at %d and View at %d, want %d", ended, seq, m.next())
	}
}
