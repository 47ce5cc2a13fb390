package admin

import (
	"encoding/hex"
	"errors"
	"path/filepath"
	"time"

	"github.com/shale/shale/internal/contents"
	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/upkeep"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// An Info describes a store.
type Info struct {
	Kind   string `json:"kind"` // as in a [Report]
	Format int    `json:"format"`
	ID     string `json:"id"` // shared by its backups
	// Closed is false while a writer has the store open, and after one has died.
	Closed bool `json:"closed"`

	// First and Next are the bounds of a log or a queue, and of the stored operations in other kinds.
	First uint64 `json:"first,string"`
	Next  uint64 `json:"next,string"`
	// Records counts the live records, items or keys.
	Records   uint64 `json:"records"`
	LiveBytes int64  `json:"liveBytes"` // with the records' headers
	DiskBytes int64  `json:"diskBytes"`

	Consumers []Consumer `json:"consumers,omitempty"`
	Prepared  []Prepared `json:"prepared,omitempty"`
	Files     []File     `json:"files"` // the segment files, oldest first
	// Damaged says that Inspect met damage, and that the figures leave it out. Only [Verify] looks for it.
	Damaged bool `json:"damaged"`
}

// A Consumer is a reader's place in a queue, and its lag.
type Consumer struct {
	Name  string        `json:"name"` // "" for the unnamed one
	Next  uint64        `json:"next,string"`
	Items uint64        `json:"items"`
	Bytes uint64        `json:"bytes"`
	Age   time.Duration `json:"ageNanos"` // of its oldest item
}

// A Prepared is a journal's transaction that waits for its decision.
type Prepared struct {
	ID   uint64 `json:"id,string"`
	Ops  int    `json:"ops"`
	Data []byte `json:"base64"` // what Prepare was given
}

// A File is a segment file.
type File struct {
	Name      string `json:"name"`
	Bytes     int64  `json:"bytes"` // 0 if it is missing
	LiveBytes int64  `json:"liveBytes"`
}

// Inspect describes the store in dir. Of a log or a queue it reads little but the headers; of a journal
// or a TTL store it loads the index.
func Inspect(dir string) (Info, error) {
	l, problems, err := follow(dir)
	if err != nil {
		return Info{}, err
	}
	info := Info{
		Kind: l.ID.Kind.String(), Format: int(l.ID.Version), ID: hex.EncodeToString(l.ID.Store[:]),
		Closed: l.Clean(), Damaged: len(problems) > 0, Files: []File{},
	}
	if err := errors.Join(info.fill(l), l.Close()); err != nil {
		return Info{}, err
	}
	return info, nil
}

var readOnly = segment.Options{ReadOnly: true}

func (info *Info) fill(l *engine.Log) (err error) {
	kind := l.ID.Kind
	if info.First, err = upkeep.FirstLive(l); err != nil {
		return err
	}
	files, err := upkeep.Files(l, info.First)
	if err != nil {
		return err
	}
	_, info.Next = l.Bounds()
	info.Records = info.Next - info.First
	for _, f := range files {
		info.Records -= f.Skipped
	}
	if info.DiskBytes, err = l.StoreBytes(); err != nil {
		return err
	}
	switch {
	case contents.Journaled(kind):
		err = info.fillJournal(l, files)
	case kind == format.Queue && !info.Damaged:
		err = info.fillConsumers(l.Dir)
	}
	for _, f := range files {
		info.Damaged = info.Damaged || f.Size < int64(max(f.End, format.Start))
		live := min(f.Live, f.Size)
		info.Files, info.LiveBytes = append(info.Files, File{filepath.Base(f.Path), f.Size, live}), info.LiveBytes+live
	}
	if kind == format.TTL && err == nil {
		err = info.countKeys(l.Dir)
	}
	return err
}

func (info *Info) fillConsumers(dir string) error {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: readOnly})
	if err != nil {
		return err
	}
	stats, err := q.Stats()
	for _, c := range stats.Consumers {
		info.Consumers = append(info.Consumers, Consumer{c.Name, c.First, c.Items, c.Bytes, c.Age})
	}
	return errors.Join(err, q.Close())
}

// fillJournal also puts each file's live bytes into its Live.
func (info *Info) fillJournal(l *engine.Log, files []upkeep.FileInfo) error {
	j, err := contents.OpenJournal(l, nil)
	if err != nil {
		return err
	}
	stats, live := j.Stats(), map[uint64]int64{}
	for _, f := range stats.Files {
		live[f.ID] = f.Live
	}
	for i := range files {
		files[i].Live = live[files[i].ID]
	}
	for _, p := range j.Prepared() {
		info.Prepared = append(info.Prepared, Prepared{p.ID(), p.Len(), p.Data()})
	}
	info.Records, info.Damaged = uint64(stats.Records), info.Damaged || len(j.Report().Damage) > 0
	return j.Close()
}

// countKeys leaves the count of the journal's records where the store does not open.
func (info *Info) countKeys(dir string) error {
	s, err := ttl.Open(dir, ttl.Options{Storage: readOnly, Salvage: true})
	if errors.Is(err, segment.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	info.Records = uint64(s.Stats().Records)
	return s.Close()
}
