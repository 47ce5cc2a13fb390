package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

// A stage plays scripts that put each entry exactly where a test wants it:
//
//	A1 U1 D1  put, update and delete of record 1
//	7:A1      the same in transaction 7, written at once
//	7:P 7:C   its prepare, its commit, and with 7:R its rollback
//	/         the next entry begins a file
//	~A1       this entry is damaged when the journal is next opened
type stage struct {
	*Journal
	t       *testing.T
	disk    *simdisk.Disk
	cfg     Config
	open    map[uint64]*Tx
	damaged []engine.Pos
}

func onStage(t *testing.T, name string, play func(*stage)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := &stage{t: t, disk: simdisk.New()}
			s.cfg = Config{Kind: format.Journal, Storage: segment.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}}
			defer func() { s.must(s.Close(), s.disk.Close()) }()
			s.must(s.start(false))
			play(s)
		})
	})
}

func (s *stage) must(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

func (s *stage) wantErr(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("got %v, want %v", err, want)
	}
}

func (s *stage) equal(what string, got any, want string) {
	s.t.Helper()
	if fmt.Sprint(got) != want {
		s.t.Fatalf("%s: got %v, want %s", what, got, want)
	}
}

func (s *stage) start(salvage bool) error {
	s.cfg.Salvage, s.open = salvage, map[uint64]*Tx{}
	j, err := Open(s.disk.Path("j"), s.cfg)
	if err == nil {
		s.Journal = j
	}
	return err
}

// moveTo closes the journal, and goes on with another disk.
func (s *stage) moveTo(image *simdisk.Image) {
	s.must(s.Close(), s.disk.Close())
	s.disk = image.Mount()
}

// stop closes the journal, does the damage that the scripts asked for, and then what change does.
func (s *stage) stop(change func(files map[string][]byte)) {
	s.must(s.Close())
	files := s.disk.Snapshot().Files()
	for _, at := range s.damaged {
		files[s.name(at.File)][at.Offset+format.RecordHeaderSize] ^= 1
	}
	if s.damaged = nil; change != nil {
		change(files)
	}
	s.moveTo(simdisk.ImageOf(files))
}

func (s *stage) name(file uint64) string { return "j/" + filepath.Base(s.log.SegmentPath(file)) }

func (s *stage) reload() {
	s.t.Helper()
	s.stop(nil)
	s.must(s.start(false))
}

// salvaged checks that the stopped journal is refused, salvages it, and returns the report.
func (s *stage) salvaged() Report {
	s.t.Helper()
	s.wantErr(s.start(false), engine.ErrCorrupt)
	s.must(s.start(true))
	report, held := s.Report(), s.holds()
	s.reload()
	s.equal("after the salvage", s.holds(), held)
	s.equal("dropped again", s.Report().Dropped, "[]")
	return report
}

var word = regexp.MustCompile(`^(~?)(?:(\d+):)?([AUDPCR])(\d*)$`)

func (s *stage) play(script string) {
	s.t.Helper()
	for w := range strings.FieldsSeq(script) {
		if w == "/" {
			s.log.Roll()
			continue
		}
		parts := word.FindStringSubmatch(w)
		tx, _ := strconv.ParseUint(parts[2], 10, 64)
		id, _ := strconv.ParseUint(parts[4], 10, 64)
		s.must(s.do(tx, parts[3], id))
		if parts[1] != "" {
			s.damaged = append(s.damaged, s.lastEntry().At)
		}
	}
	synctest.Wait()
}

func (s *stage) lastEntry() (last Entry) {
	for e, err := range Entries(s.log) {
		s.must(err)
		last = e
	}
	return last
}

func (s *stage) do(txID uint64, verb string, id uint64) error {
	o := Op{Kind: map[string]Kind{"A": Put, "U": Update, "D": Delete}[verb], ID: id}
	if o.Kind != Delete {
		o.Data = fmt.Append(nil, verb, id)
	}
	if txID == 0 {
		return s.Do(o)
	}
	for _, p := range s.Prepared() {
		if p.ID() == txID {
			return p.Decide(map[string]Kind{"C": Commit, "R": Abort}[verb])
		}
	}
	tx := s.open[txID]
	if tx == nil {
		tx = &Tx{j: s.Journal, id: txID}
		s.open[txID] = tx
		s.nextTx.Store(max(s.nextTx.Load(), txID+100))
	}
	switch verb {
	case "P":
		_, err := tx.Prepare([]byte("x"))
		return err
	case "C":
		return tx.Commit()
	case "R":
		tx.Rollback()
		return nil
	}
	if err := tx.Do(o); err != nil {
		return err
	}
	return errors.Join(tx.stream(), s.Sync())
}

// holds lists the records' pieces, and then the prepared transactions.
func (s *stage) holds() string {
	s.t.Helper()
	var words []string
	for r, err := range s.Records() {
		s.must(err)
		words = append(words, string(r.Data))
		for _, delta := range r.Updates {
			words = append(words, string(delta))
		}
	}
	for _, p := range s.Prepared() {
		var ops []string
		for o, err := range p.Ops() {
			s.must(err)
			ops = append(ops, fmt.Sprint(o.Kind, " ", o.ID))
		}
		words = append(words, fmt.Sprintf("%d(%s: %s)", p.ID(), p.Data(), strings.Join(ops, ", ")))
	}
	return strings.Join(words, " ")
}

func (s *stage) files() (ids []uint64) {
	for _, f := range s.Stats().Files {
		ids = append(ids, f.ID)
	}
	return ids
}

// dropThrough compacts the files through the given one, and no more.
func (s *stage) dropThrough(last uint64) {
	s.t.Helper()
	m := (*mover)(s.Journal)
	s.compactor.Close()
	for file := s.first; file <= last; file++ {
		s.must(m.Evacuate(s.t.Context(), file, func(int64) {}))
	}
	s.must(m.DropBefore(last + 1))
}
