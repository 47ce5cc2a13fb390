package ttl

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// The example in docs/ttl.md.
func TestTheBytesOfEachRecord(t *testing.T) {
	h := valueHeader{revision: 7, created: 5, ttl: time.Second, deadline: 1 << 60}
	for want, got := range map[string][]byte{
		"0700000000000000 0500000000000000 00ca9a3b00000000 0000000000000010 0200 00 2f61 6869": h.appendTo(nil, "/a", []byte("hi")),
		"0700000000000000 0100000000000010":                                                     touch{7, 1<<60 + 1}.appendTo(nil),
		"0800000000000000 0000000100000000 04":                                                  counter{8, 1 << 24, Expired}.appendTo(nil),
	} {
		if hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func writeJournal(t *testing.T, records map[uint64][]byte) (dir string) {
	dir = t.TempDir()
	j, err := journal.Open(dir, journal.Config{Kind: format.TTL})
	if err != nil {
		t.Fatal(err)
	}
	for id, data := range records {
		err = errors.Join(err, j.Do(journal.Op{Kind: journal.Put, ID: id, Data: data}))
	}
	if err := errors.Join(err, j.Close()); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOpenTidiesWhatASalvageLeaves(t *testing.T) {
	value := func(key string, revision uint64) []byte {
		return (&valueHeader{revision: revision, created: revision}).appendTo(nil, key, fmt.Append(nil, revision))
	}
	s, err := Open(writeJournal(t, map[uint64][]byte{
		2: value("a", 1), 3: touch{}.appendTo(nil), 4: value("a", 2),
		6: value("b", 4), 8: value("b", 3), 9: touch{}.appendTo(nil),
		11: touch{}.appendTo(nil),
	}), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	a, errA := s.Get("a")
	b, errB := s.Get("b")
	got := fmt.Sprintf("%s %s %v %d %d", a, b, errors.Join(errA, errB), s.journal.Len(), s.Stats().Revision-revisionBlock)
	if want := "2 4 <nil> 2 4"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAMalformedRecordIsDamage(t *testing.T) {
	_, err := Open(writeJournal(t, map[uint64][]byte{2: []byte("short")}), Options{})
	if !errors.Is(err, segment.ErrCorrupt) || !strings.Contains(err.Error(), "record 2") {
		t.Fatalf("got %v", err)
	}
}
