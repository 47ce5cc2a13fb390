package promises

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

func isSegment(name string) bool { return strings.HasSuffix(name, ".seg") }

func harmsManifest(h crashtest.Harm) bool {
	return path.Base(h.File) == "shale.manifest" || h.Kind == "swap" && path.Base(h.Other) == "shale.manifest"
}

// mayRefuse reports whether a harm can leave the manifest without a whole slot.
func mayRefuse(h crashtest.Harm) bool {
	return harmsManifest(h) && !slices.Contains([]string{"flip", "zero sector", "stale", "grow"}, h.Kind)
}

// A tally checks that a reader is given each record, or is told that it is lost, in order.
type tally struct {
	harm       crashtest.Harm
	want       crashtest.State
	next, lost uint64
}

func (t *tally) add(record segment.Record, err error) error {
	damage, isDamage := errors.AsType[*segment.CorruptError](err)
	switch {
	case err == nil:
		// An older manifest brings back records from before the front, which want does not list.
		if got := crashtest.Digest(record.Data); record.Seq != t.next || got != t.want[key(t.next)] && !beforeFront(t.want, key(t.next)) {
			return fmt.Errorf("got record %d as %s, want record %d as %s", record.Seq, got, t.next, t.want[key(t.next)])
		}
		t.next++
		return nil
	case !isDamage:
		return err
	case damage.First != t.next || damage.Last < damage.First:
		return fmt.Errorf("at record %d: %w", t.next, err)
	case !harmsManifest(t.harm) && !slices.Contains([]string{path.Base(t.harm.File), path.Base(t.harm.Other)}, filepath.Base(damage.File)):
		return fmt.Errorf("the wrong file is named: %w", err)
	}
	for ; t.next <= damage.Last; t.next++ {
		if t.want[key(t.next)] != "" {
			t.lost++
		}
	}
	return nil
}

func (t *tally) end() error {
	switch {
	case t.want[key(t.next)] != "":
		return fmt.Errorf("the records from %d on are gone without a word", t.next)
	case t.harm.Kind == "flip" && t.lost > 1, harmsManifest(t.harm) && t.lost > 0:
		return fmt.Errorf("%d records are lost", t.lost)
	}
	return nil
}

// reclaimed checks that a store that was emptied gives back its files, the damaged one too.
func reclaimed(dir string) error {
	time.Sleep(5 * time.Second)
	names, err := disk.At(dir).List(dir)
	if names = slices.DeleteFunc(names, func(name string) bool { return !isSegment(name) }); len(names) > 2 {
		return fmt.Errorf("an empty store keeps %q", names)
	}
	return err
}

func judgeLog(dir string, h crashtest.Harm, want crashtest.State) (err error) {
	l, err := segment.Open(dir, options(segment.SyncAlways))
	if err != nil {
		if mayRefuse(h) {
			return nil
		}
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	first, next := l.Bounds()
	seen := tally{harm: h, want: want, next: first}
	if want[key(first-1)] != "" {
		return fmt.Errorf("the records before %d are gone without a word", first)
	}
	for record, err := range l.Records(first) {
		if err := seen.add(record, err); err != nil {
			return err
		}
	}
	if err := seen.end(); err != nil {
		return err
	}
	for range 3 {
		if _, err := l.Append(make([]byte, 40<<10)); err != nil {
			return err
		}
	}
	if data, err := l.Get(next); len(data) != 40<<10 {
		return fmt.Errorf("the first new record has %d bytes: %w", len(data), err)
	}
	return errors.Join(l.TruncateFront(next+3), reclaimed(dir))
}

func judgeQueue(dir string, h crashtest.Harm, want crashtest.State) (err error) {
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: options(segment.SyncAlways)})
	if err != nil {
		if mayRefuse(h) {
			return nil
		}
		return err
	}
	defer func() { err = errors.Join(err, q.Close()) }()
	last, err := q.Add([]byte("behind the damage"))
	if err != nil {
		return err
	}
	seen := tally{harm: h, want: want, next: last + 1 - uint64(q.Len())}
	for seen.next < last {
		if err := errors.Join(seen.add(q.Peek()), q.Remove(seen.next-1)); err != nil {
			return err
		}
	}
	if item, err := q.PeekWait(context.Background()); string(item.Data) != "behind the damage" {
		return fmt.Errorf("the new item is %q: %w", item.Data, err)
	}
	return errors.Join(seen.end(), q.Remove(last), reclaimed(dir))
}

// smallFilesSubject leaves a few small records in each of several files, so that a thorough run
// flips every byte of every header, seal and record.
func smallFilesSubject() crashtest.Subject[*segment.Log] {
	s := logSubject(segment.SyncAlways)
	s.Steps = 6
	s.Step = func(l *segment.Log, r *crashtest.Run) error {
		_, next := l.Bounds()
		records := [][]byte{r.Bytes(r.IntN(50)), nil, r.Bytes(r.IntN(700)), r.Bytes(9)}
		change := crashtest.State{}
		for i, data := range records {
			change[key(next+uint64(i))] = crashtest.Digest(data)
		}
		err := r.Do(change, crashtest.Durable, func() error { _, err := l.AppendBatch(records); return err })
		if err != nil {
			return err
		}
		return truncateBack(l, r, next+3)
	}
	return s
}

func TestDamageToALogIsNamedAndStaysLocal(t *testing.T) {
	t.Run("small files", func(t *testing.T) { smallFilesSubject().Damage(t, judgeLog) })
	t.Run("full files", func(t *testing.T) {
		s := logSubject(segment.SyncAlways)
		s.Steps, s.Step = 24, func(l *segment.Log, r *crashtest.Run) error { return appendSome(l, r, segment.SyncAlways) }
		s.Damage(t, judgeLog)
	})
	t.Run("truncated", func(t *testing.T) {
		s := logSubject(segment.SyncAlways)
		s.Step = func(l *segment.Log, r *crashtest.Run) error { return appendOrTruncate(l, r, segment.SyncAlways) }
		s.Damage(t, judgeLog)
	})
	t.Run("reset", func(t *testing.T) { resetSubject(segment.SyncAlways).Damage(t, judgeLog) })
}

func TestDamageNeitherJamsAQueueNorStopsReclaiming(t *testing.T) {
	s := queueSubject(segment.SyncAlways)
	s.Steps = 40
	s.Damage(t, judgeQueue)
}
