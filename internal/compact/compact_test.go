package compact_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shale/shale/internal/compact"
	"github.com/shale/shale/segment"
)

func withToy(t *testing.T, test func(*testing.T, *toy)) {
	synctest.Test(t, func(t *testing.T) {
		s := newToy()
		defer s.Close()
		test(t, s)
	})
}

func TestLedger(t *testing.T) {
	var l compact.Ledger
	l.Add(4, 100)
	l.Add(5, 50)
	l.Add(7, 30) // File 6 is lost, or holds nothing.
	l.Release(5, 20)
	l.DropBefore(5)
	l.Release(4, 100)
	live, dead := l.Totals()
	if got := fmt.Sprint(l.Files(), live, dead, l.Live(4), l.Live(5)); got != "[{5 50 30} {6 0 0} {7 30 30}] 60 20 0 30" {
		t.Error(got)
	}
}

// Cold records that are copied on each pass, and a device that takes its time, are the worst case.
func TestWritersThatOutrunCompactionAreSlowed(t *testing.T) {
	withToy(t, func(t *testing.T, s *toy) {
		const cold, puts = 2000, 40_000
		s.beforeDrop = func() error { time.Sleep(time.Millisecond); return nil }
		for i := range puts {
			s.put(min(i, cold))
			if live, dead := s.totals(); dead > live*3/2+4*fileSize {
				t.Fatalf("%d dead bytes beside %d live ones", dead, live)
			}
		}
		if s.Close(); s.copies > puts {
			t.Errorf("%d copies for %d writes", s.copies, puts)
		}
	})
}

func TestAFailingStoreHoldsUpNoWriterAndIsTriedAgain(t *testing.T) {
	withToy(t, func(t *testing.T, s *toy) {
		errDevice, failures := errors.New("device"), 0
		s.beforeDrop = func() error { failures++; return errDevice }
		for range 1000 {
			s.put(1)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if failures > 2 {
			t.Fatalf("an idle store was tried %d times", failures)
		}
		if err := s.Compact(t.Context()); !errors.Is(err, errDevice) {
			t.Fatalf("Compact: %v", err)
		}
		time.Sleep(time.Hour) // Its progress has started a try in the background too.
		synctest.Wait()
		s.beforeDrop = func() error { return nil }
		s.put(1)
		synctest.Wait()
		if _, dead := s.totals(); dead > fileSize {
			t.Errorf("%d dead bytes are left", dead)
		}
	})
}

func TestAFullDiskMakesLessGarbageWorthIt(t *testing.T) {
	withToy(t, func(t *testing.T, s *toy) {
		for i := range 1000 {
			s.put(i)
		}
		if s.MakeRoom() {
			t.Error("it made room where there is no garbage")
		}
		for i := range 300 {
			s.put(500 + i)
		}
		for s.MakeRoom() {
		}
		if live, dead := s.totals(); dead > live/4 {
			t.Errorf("%d dead bytes are left beside %d", dead, live)
		}
	})
}

func TestCompactEndsWithItsContextAndWithClose(t *testing.T) {
	withToy(t, func(t *testing.T, s *toy) {
		for i := range 1000 {
			s.put(i)
		}
		s.beforeDrop = func() error { time.Sleep(time.Second); return nil }
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		if err := s.Compact(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a deadline: %v", err)
		}
		time.AfterFunc(2500*time.Millisecond, s.Close)
		if err := s.Compact(t.Context()); !errors.Is(err, segment.ErrClosed) {
			t.Errorf("with Close: %v", err)
		}
	})
}
