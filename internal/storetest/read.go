package storetest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/upkeep"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/ttl"
	"github.com/shale/shale/txjournal"
)

// A State is what a store's users can see of it.
type State struct {
	Records []Record
	Facts   map[string]string // all else
}

// A Record is a payload, and its number, id or key.
type Record struct{ Name, Data string }

// Read opens a store for writing, and reads all of it.
func Read(dir string, kind format.Kind) (State, error) {
	s := State{Facts: map[string]string{}}
	read := s.readLog
	switch kind {
	case format.Queue:
		read = s.readQueue
	case format.Journal:
		read = s.readJournal
	case format.TTL:
		read = s.readKeys
	}
	err := read(dir, kind)
	return s, err
}

// MustRead is Read that fails the test.
func MustRead(t testing.TB, dir string, kind format.Kind) State {
	t.Helper()
	s, err := Read(dir, kind)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *State) readLog(dir string, kind format.Kind) error {
	l, err := openLog(dir, kind, Storage)
	if err != nil {
		return err
	}
	defer l.Close()
	first, next := l.Bounds()
	s.Facts["bounds"] = fmt.Sprint(first, next)
	for r, err := range l.Records(first) {
		if err != nil {
			return err
		}
		s.Records = append(s.Records, Record{fmt.Sprint(r.Seq), string(r.Data)})
	}
	if kind == format.Raft {
		var vote []byte
		vote, err = upkeep.ReadStable(l)
		s.Facts["vote"] = string(vote)
	}
	return errors.Join(err, l.Close())
}

func (s *State) readQueue(dir string, _ format.Kind) error {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: Storage})
	if err != nil {
		return err
	}
	defer q.Close()
	for item, err := range q.Items(0) {
		if err != nil {
			return err
		}
		s.Records = append(s.Records, Record{fmt.Sprint(item.Seq), string(item.Data)})
	}
	stats, err := q.Stats()
	if err == nil && stats.Items != uint64(len(s.Records)) {
		err = fmt.Errorf("%d items are counted, and %d read", stats.Items, len(s.Records))
	}
	for _, c := range stats.Consumers {
		s.Facts["consumer "+c.Name] = fmt.Sprint(c.First)
	}
	return errors.Join(err, q.Close())
}

func (s *State) readJournal(dir string, _ format.Kind) error {
	j, err := txjournal.Open(dir, txjournal.Options{Storage: Storage})
	if err != nil {
		return err
	}
	defer j.Close()
	for r, err := range j.Records() {
		if err != nil {
			return err
		}
		if s.Records = append(s.Records, Record{fmt.Sprint(r.ID), string(r.Data)}); len(r.Updates) > 0 {
			s.Facts[fmt.Sprint("updates ", r.ID)] = fmt.Sprintf("%q", r.Updates)
		}
	}
	for _, p := range j.Prepared() {
		fact := string(p.Data())
		for op, err := range p.Ops() {
			if err != nil {
				return err
			}
			fact += fmt.Sprint(op)
		}
		s.Facts[fmt.Sprint("prepared ", p.ID())] = fact
	}
	s.Facts["highest"] = fmt.Sprint(j.HighestID())
	return j.Close()
}

func (s *State) readKeys(dir string, _ format.Kind) error {
	store, err := ttl.Open(dir, ttl.Options{Storage: Storage})
	if err != nil {
		return err
	}
	defer store.Close()
	for r, err := range store.List("") {
		if err != nil {
			return err
		}
		s.Records = append(s.Records, Record{r.Key, string(r.Value)})
		s.Facts[r.Key] = fmt.Sprint(r.Revision, r.Created, r.TTL, r.Deadline.UnixNano(), r.Container)
	}
	return store.Close()
}
