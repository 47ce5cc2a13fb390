// Package ops fuzzes sequences of calls and crashes against a model of the log.
package ops

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"

	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

const maxOps = 48

// Fuzz reads data as pairs of an operation and its argument, and runs them on a log and on a
// model. It panics where the two differ.
func Fuzz(data []byte) int {
	if len(data) < 2 || len(data) > 2*maxOps {
		return -1
	}
	m := &model{disk: simdisk.New(), base: 1, front: 1, safeFront: 1, safeNext: 1, ends: map[uint64]bool{}}
	m.open(data[0])
	for ; len(data) >= 2; data = data[2:] {
		m.step(data[0], data[1])
	}
	m.compare()
	must(errors.Join(m.log.Close(), m.disk.Close()))
	return 1
}

type model struct {
	disk *simdisk.Disk
	log  *segment.Log
	mode segment.SyncMode

	base, front         uint64
	records             [][]byte        // from base on, also those before the front
	ends                map[uint64]bool // the numbers at which a batch ends
	safeFront, safeNext uint64          // what a power cut must leave
	written             byte
}

func (m *model) next() uint64 { return m.base + uint64(len(m.records)) }

func (m *model) open(arg byte) {
	var err error
	m.mode = segment.SyncMode(arg % 3)
	m.log, err = segment.Open(m.disk.Path("log"), segment.Options{
		Sync: m.mode, SegmentSize: 64 << 10 << (arg / 3 % 2), Logger: slog.New(slog.DiscardHandler),
	})
	must(err)
}

func (m *model) step(op, arg byte) {
	seq := m.front + uint64(arg)%(m.next()-m.front+1)
	switch op % 12 {
	case 0, 1:
		m.append(1, int(arg))
	case 2:
		m.append(1, int(arg)*int(arg)*5/4)
	case 3:
		m.append(int(arg%8), int(arg)*40)
	case 4:
		must(m.log.TruncateFront(seq))
		m.front = seq
	case 5:
		must(m.log.TruncateBack(seq))
		m.records, m.safeNext = m.records[:seq-m.base], seq
	case 6:
		to := uint64(arg)<<(op/12*2) + 1
		must(m.log.Reset(to))
		m.base, m.front, m.safeFront, m.safeNext, m.records = to, to, to, to, nil
	case 7:
		must(m.log.Sync())
		m.safeFront, m.safeNext = m.front, m.next()
	case 8:
		must(m.log.Close())
		m.open(arg)
		m.safeFront, m.safeNext = m.front, m.next()
	case 9:
		m.restart(m.disk.Snapshot(), arg)
		m.safeNext = m.next()
	case 10:
		m.restart(m.disk.Snapshot().Cut(rand.New(rand.NewPCG(uint64(op), uint64(arg)))), arg)
		m.acceptLoss()
	case 11:
		m.compare()
	}
}

func (m *model) append(count, size int) {
	var batch [][]byte
	for range count {
		m.written++
		batch = append(batch, bytes.Repeat([]byte{m.written}, size))
	}
	first, err := m.log.AppendBatch(batch)
	if must(err); first != m.next() {
		panic(fmt.Sprintf("record %d is numbered %d", m.next(), first))
	}
	for _, data := range batch {
		m.records = append(m.records, data)
		m.ends[m.next()] = m.next() == first+uint64(count)
	}
	if m.mode == segment.SyncAlways {
		m.safeNext = m.next()
	}
}

func (m *model) restart(image *simdisk.Image, arg byte) {
	must(errors.Join(m.log.Close(), m.disk.Close()))
	m.disk = image.Mount()
	m.open(arg)
}

// acceptLoss goes on from what a power cut has left, if that is all that was promised.
func (m *model) acceptLoss() {
	front, next := m.log.Bounds()
	whole := next == m.safeNext || next == front || m.ends[next]
	if front < m.safeFront || front > m.front || next < m.safeNext || next > m.next() || !whole {
		panic(fmt.Sprintf("a power cut leaves %d to before %d; written %d to %d, promised %d to %d",
			front, next, m.front, m.next(), m.safeFront, m.safeNext))
	}
	m.front, m.safeFront, m.safeNext, m.records = front, front, next, m.records[:next-m.base]
	m.compare()
}

func (m *model) compare() {
	if front, next := m.log.Bounds(); front != m.front || next != m.next() {
		panic(fmt.Sprintf("the log holds %d to before %d, want %d and %d", front, next, m.front, m.next()))
	}
	want := m.records[m.front-m.base:]
	var got [][]byte
	for record, err := range m.log.Records(m.front) {
		must(err)
		got = append(got, record.Data)
	}
	if !slices.EqualFunc(got, want, bytes.Equal) {
		panic("the records differ from the model's")
	}
	for i, data := range slices.Backward(want) {
		if got, err := m.log.Get(m.front + uint64(i)); err != nil || !bytes.Equal(got, data) {
			panic(fmt.Sprintf("Get(%d) differs from the model's: %v", m.front+uint64(i), err))
		}
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
