package journal

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

// These are the cases that define HornetQ's journal, with the results that shale gives.
func TestScenarios(t *testing.T) {
	onStage(t, "J1 plain writes", func(s *stage) {
		s.play("A1 A2 U1 D2")
		s.reload()
		highest, _ := s.HighestID()
		s.equal("state", []any{s.holds(), s.Len(), highest}, "[A1 U1 1 2]")
		s.wantErr(s.do(0, "U", 2), engine.ErrNotFound)
		s.wantErr(s.do(0, "D", 2), engine.ErrNotFound)
	})
	onStage(t, "J2 records load by id", func(s *stage) {
		s.play("7:A1 A2 7:A3 7:C")
		s.reload()
		s.equal("state", s.holds(), "A1 A2 A3")
	})
	onStage(t, "J3 an unfinished transaction is reported once", func(s *stage) {
		s.play("7:A1 8:A2 8:R")
		tx := s.open[7]
		s.reload()
		s.equal("state", s.holds(), "")
		s.equal("dropped", s.Report().Dropped, "[{7 unfinished [{put 1 []}] []}]")
		s.wantErr(tx.Commit(), engine.ErrClosed)
		s.reload()
		s.equal("dropped again", s.Report().Dropped, "[]")
	})
	for decision, want := range map[string]string{"7:C": "A2", "7:R": "A1"} {
		onStage(t, "J4 prepared, then "+decision, func(s *stage) {
			s.play("A1 7:A2 7:D1 7:P")
			s.reload()
			s.equal("state", s.holds(), "A1 7(x: put 2, delete 1)")
			s.play(decision)
			s.reload()
			s.equal("decided", s.holds(), want)
		})
	}
	for _, c := range []struct{ name, script, holds, dropped string }{
		{"J5 damage voids a commit", "~7:A1 8:A2 7:A3 7:C 8:C", "A2", "[{7 voided [{put 3 []}] []}]"},
		{"J6 damage voids a prepare", "~7:A1 7:A2 7:P", "", "[{7 voided [{put 2 []}] [120]}]"},
		{"J7 damage in an earlier file", "~7:A1 7:A2 / 7:A3 7:C", "", "[{7 voided [{put 2 []} {put 3 []}] []}]"},
		{"a damaged commit", "A5 7:A1 ~7:C A6", "A5 A6", "[{7 unfinished [{put 1 []}] []}]"},
		{"a damaged decision", "7:A1 7:P ~7:C", "7(x: put 1)", "[]"},
		{"a damaged prepare that was committed", "7:A1 ~7:P 7:C", "A1", "[]"},
		{"a voided prepare that was committed", "~7:A1 7:A2 7:P / 7:C", "", "[{7 voided [{put 2 []}] [120]}]"},
	} {
		onStage(t, c.name, func(s *stage) {
			s.play(c.script)
			s.stop(nil)
			report := s.salvaged()
			s.equal("state", s.holds(), c.holds)
			s.equal("dropped", report.Dropped, c.dropped)
			s.equal("damage and copies", []int{len(report.Damage), len(report.Kept)}, "[1 1]")
		})
	}
	onStage(t, "J8 a reclaimed file voids nothing", func(s *stage) {
		s.play("7:A1 / 7:A2 7:C D1 /")
		s.reload()
		s.equal("state", []any{s.holds(), s.files()}, "[A2 [2 3]]")
	})
	onStage(t, "J9 a delete outlives its target", func(s *stage) {
		s.play("A1 A2 / D1 / A3")
		s.equal("files", s.files(), "[1 2 3]")
		s.play("D2")
		s.reload()
		s.equal("state", []any{s.holds(), s.files()}, "[A3 [3]]")
	})
	onStage(t, "J10 a prepare pins no file for good", func(s *stage) {
		s.play("7:P / A1 D1 /")
		s.must(s.Compact(s.t.Context()))
		s.reload()
		s.equal("state", []any{s.holds(), len(s.files())}, "[7(x: ) 1]")
		s.play("7:C")
		s.reload()
		s.equal("decided", s.holds(), "")
	})
	const beforeCompaction = "A1 A2 U1 D2 7:A3 8:A4 8:P 9:A5 9:C"
	onStage(t, "J11 writes during compaction", func(s *stage) {
		s.play(beforeCompaction)
		s.compactor.Close()
		m := (*mover)(s.Journal)
		s.must(m.Roll(0))
		s.must(m.Evacuate(s.t.Context(), 1, func(int64) { s.play("D1 7:C A6") }), m.DropBefore(2))
		s.reload()
		s.equal("state", []any{s.holds(), s.files()}, "[A3 A5 A6 8(x: put 4) [2]]")
	})
	onStage(t, "J12 a power cut at each step of compaction", func(s *stage) {
		s.play(beforeCompaction)
		var mu sync.Mutex
		var images []*simdisk.Image
		s.disk.SetHook(func(simdisk.Call) error {
			mu.Lock()
			defer mu.Unlock()
			images = append(images, s.disk.Snapshot())
			return nil
		})
		s.must(s.Compact(s.t.Context()), s.Close())
		rng := rand.New(rand.NewPCG(1, 2))
		for _, image := range images {
			for _, crashed := range []*simdisk.Image{image, image.Synced(), image.Cut(rng), image.Cut(rng)} {
				s.moveTo(crashed)
				s.must(s.start(false))
				s.equal("state", s.holds(), "A1 U1 A5 8(x: put 4)")
				s.equal("dropped", s.Report().Dropped, "[{7 unfinished [{put 3 []}] []}]")
			}
		}
	})
}

func TestCountsOfATransactionOverThreeFiles(t *testing.T) {
	const script = "7:A1 7:A2 / 7:A3 A9 / 7:A4 7:A5 7:A6 7:C"
	onStage(t, "are stored", func(s *stage) {
		s.play(script)
		last := s.lastEntry()
		s.equal("commit", []any{last.Kind, last.N, last.Counts}, "[commit 6 [{1 2} {2 1} {3 3}]]")
	})
	for through := range uint64(2) {
		onStage(t, fmt.Sprint("hold without the files through ", through+1), func(s *stage) {
			s.play(script)
			s.dropThrough(through + 1)
			s.reload()
			s.equal("state", []any{s.holds(), s.files()[0] == through+2}, "[A1 A2 A3 A4 A5 A6 A9 true]")
		})
	}
	onStage(t, "void it when a file is lost", func(s *stage) {
		s.play(script)
		s.stop(func(files map[string][]byte) { delete(files, s.name(1)) })
		s.equal("dropped", s.salvaged().Dropped[0].Reason, "voided")
		s.equal("state", s.holds(), "A9")
	})
	// Every checksum is right here, so only the counts can tell.
	for _, counts := range [][]FileCount{{{1, 1}, {2, 1}, {3, 3}}, {{1, 2}, {2, 2}, {3, 3}}, {{1, 2}, {2, 1}, {3, 2}}} {
		onStage(t, fmt.Sprint("void it when they are ", counts), func(s *stage) {
			s.play(strings.TrimSuffix(script, "7:C"))
			commit := entry{head: head{kind: Commit, tx: 7, n: 6}, earlier: counts}
			_, err := s.log.Append(commit.appendTo(nil))
			s.must(err)
			s.stop(nil)
			s.equal("dropped", s.salvaged().Dropped[0].Reason, "voided")
			s.equal("state", s.holds(), "A9")
		})
	}
}

func TestCompactionOfTransactions(t *testing.T) {
	for _, c := range []struct {
		name, before string
		through      uint64
		after, want  string
	}{
		{"a delete that is reclaimed before its commit", "A8 7:D1 / A1 A9 7:C", 1, "", "A8 A9"},
		{"a delete behind a put that was moved", "A8 7:A1 / 7:D1 A9 /", 1, "7:C", "A8 A9"},
		{"a delete whose record is put again", "A8 7:D1 / A1 7:C A1", 1, "", "A1 A8"},
		{"an update that lies before its put", "A8 7:U1 / A1 7:C", 1, "", "A1 U1 A8"},
		{"operations keep their order", "7:A1 / 7:U1 7:D2 7:P / A2", 1, "7:C", "A1 U1"},
		{"a prepare that is moved", "7:A1 7:P / A2", 1, "", "A2 7(x: put 1)"},
	} {
		onStage(t, c.name, func(s *stage) {
			s.play(c.before)
			s.dropThrough(c.through)
			s.play(c.after)
			for next := c.through + 1; next <= 4; next++ {
				s.reload()
				s.equal(fmt.Sprint("from file ", next), s.holds(), c.want)
				s.play("/ A99 D99")
				s.dropThrough(max(next, s.files()[0]))
			}
		})
	}
	onStage(t, "a commit between the mark and the drop", func(s *stage) {
		s.compactor.Close()
		s.play("7:A1 / 7:A2")
		s.must((*mover)(s.Journal).Evacuate(s.t.Context(), 1, func(int64) {}), s.writeMark(2), s.Sync())
		s.play("7:C")
		s.must(s.log.DropBefore(2))
		s.reload()
		s.equal("state", s.holds(), "A1 A2")
	})
	onStage(t, "damage to an operation that was moved behind its prepare", func(s *stage) {
		s.play("7:A1 / 7:A2 7:P")
		s.dropThrough(1)
		s.damaged = append(s.damaged, s.txs.find(7).ops[0].at.pos())
		s.stop(nil)
		s.equal("dropped", s.salvaged().Dropped, "[{7 voided [{put 2 []}] [120]}]")
	})
}

// A copy must hold what is written before it, although readers cannot see that yet.
func TestCopiesHeedWritesThatAreNotDurableYet(t *testing.T) {
	onStage(t, "", func(s *stage) {
		s.play("A1 A2 A3 A4 / A9")
		s.compactor.Close()
		f, err := s.log.Pin(1)
		s.must(err)
		p := pass{j: s.Journal, file: f, b: newBatch()}
		s.must(p.run(func() error { return nil }))
		_, err = s.Submit([]Op{{Update, 1, []byte("U1")}, {Delete, 2, nil}, {Put, 3, []byte("B3")}}, false)
		p.chunk = p.ready
		s.must(err, p.copyChunk())
		f.Release()
		s.equal("before the flush", s.holds(), "A1 A2 A3 A4 A9")
		s.must(s.Sync())
		s.equal("state", []any{s.holds(), s.liveIn(1)}, "[A1 U1 B3 A4 A9 0]")
		s.reload()
		s.equal("loaded", s.holds(), "A1 U1 B3 A4 A9")
	})
}

func TestEntriesThatCannotBeRead(t *testing.T) {
	for payload, want := range map[string]error{
		"": engine.ErrCorrupt, "\x01": engine.ErrCorrupt, "\x05\x00\x00": engine.ErrCorrupt, "\x15\x01\x01\x00\x7f": engine.ErrCorrupt,
		"\x08\x01": engine.ErrFormat, "\x81\x01": engine.ErrFormat,
	} {
		onStage(t, fmt.Sprintf("%q", payload), func(s *stage) {
			_, err := s.log.Append([]byte(payload))
			s.must(err)
			s.stop(nil)
			s.wantErr(s.start(false), want)
		})
	}
}

// The example of docs/format-journal.md.
func TestBytesOfEntries(t *testing.T) {
	onStage(t, "", func(s *stage) {
		s.compactor.Close()
		s.play("A300 7:U300 / 7:D1 7:P 7:C")
		s.must((*mover)(s.Journal).Evacuate(s.t.Context(), 1, func(int64) {}), s.writeMark(2), s.Sync())
		var got []string
		s.must(s.log.Scan(1, func(r engine.Record, _ engine.Pos) bool { got = append(got, fmt.Sprintf("% x", r.Data)); return true }))
		s.equal("payloads", strings.Join(got, "\n"), `01 ac 02 41 33 30 30
12 07 00 ac 02 55 33 30 30
13 07 01 01
14 07 02 00 02 01 01 02 01 78
15 07 02 00 02 01 01 02 01
61 ac 02 01 00 41 33 30 30
72 07 00 ac 02 05 01 55 33 30 30
35 07 00 00 01 02 02
17 07 01 ac 02`)
	})
}

type listener []string

func (l *listener) Apply(o Op) { *l = append(*l, fmt.Sprintf("%v %d %s", o.Kind, o.ID, o.Data)) }
func (l *listener) Reset()     { *l = append((*l)[:0], "reset") }

func TestObserverHearsWhatTakesEffect(t *testing.T) {
	onStage(t, "", func(s *stage) {
		var writer, reader listener
		s.cfg.Observer = &writer
		s.reload()
		follower, err := Open(s.disk.Path("j"), Config{Kind: format.Journal, Observer: &reader, Storage: segment.Options{ReadOnly: true}})
		s.must(err)
		defer follower.Close()
		woken := make(chan error, 1)
		go func() { woken <- follower.Wait(s.t.Context()) }()
		synctest.Wait()
		s.equal("woken early", len(woken), "0")

		s.play("7:A1 A2 7:U1 7:D5 8:A3 8:R 7:C D2")
		s.must(<-woken, follower.Refresh())
		const heard = "[put 2 A2 put 1 A1 update 1 U1 delete 2 ]"
		s.equal("the follower", reader, heard)
		s.play("/ A4")
		s.must(s.Compact(s.t.Context()), follower.Refresh())
		s.equal("the writer", writer[:4], heard)
		s.equal("the writer, of compaction", writer[4:], "[put 4 A4]")
		s.equal("the follower, overtaken", reader, "[reset put 4 A4 put 1 A1 update 1 U1]")
	})
}

type probe func(Op)

func (p probe) Apply(o Op) { p(o) }
func (probe) Reset()       {}

// The observer runs in the middle of the commit, where Get must neither wait nor see a part of it.
func TestGetGoesOnDuringAHugeCommit(t *testing.T) {
	onStage(t, "", func(s *stage) {
		var seen Record
		s.cfg.Observer = probe(func(o Op) {
			if o.ID == 2*manyOps {
				seen, _ = s.Get(1)
			}
		})
		s.reload()
		s.play("A1")
		tx := s.Begin()
		for id := range uint64(2*manyOps + 1) {
			s.must(tx.Do(Op{Put, id, []byte("new")}))
		}
		s.must(tx.Commit())
		after, err := s.Get(1)
		s.equal("during and after", []any{string(seen.Data), string(after.Data), err}, "[A1 new <nil>]")
	})
}

func TestLoadFromADump(t *testing.T) {
	onStage(t, "", func(s *stage) {
		tx, err := s.BeginAs(40)
		s.must(err, tx.Do(Op{Put, 1, nil}))
		_, err = tx.Prepare([]byte("x"))
		s.must(err)
		s.reload()
		_, err = s.BeginAs(40)
		s.equal("state", []any{s.holds(), err != nil}, "[40(x: put 1) true]")
	})
}
