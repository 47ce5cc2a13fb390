package promises

import (
	"testing"

	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

func TestLogSurvivesCrashes(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
		s := logSubject(mode)
		s.Cuts(t)
		s.Failures(t)
		s.Kills(t)
		if mode != segment.SyncInterval {
			s.PowerCuts(t)
		}
	})
}

func TestQueueSurvivesCrashes(t *testing.T) {
	for _, mode := range []segment.SyncMode{segment.SyncAlways, segment.SyncNever} {
		t.Run(mode.String(), func(t *testing.T) {
			s := queueSubject(mode)
			s.Cuts(t)
			s.Failures(t)
			s.Kills(t)
			s.PowerCuts(t)
		})
	}
}

func TestResetIsAtomic(t *testing.T) { resetSubject(segment.SyncNever).Cuts(t) }

func TestLogOnAFullDisk(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode segment.SyncMode) {
		logSubject(mode).FullDisk(t,
			func(l *segment.Log, r *crashtest.Run) error { return appendSome(l, r, mode) },
			func(l *segment.Log, r *crashtest.Run) error {
				first, next := l.Bounds()
				middle := (first + next) / 2
				if err := truncateBack(l, r, middle); err != nil {
					return err
				}
				return r.Do(frontAt(middle), crashtest.Cached, func() error { return l.TruncateFront(middle) })
			})
	})
}

func TestQueueOnAFullDisk(t *testing.T) {
	queueSubject(segment.SyncAlways).FullDisk(t,
		func(q *mmapqueue.Queue, r *crashtest.Run) error { return addSome(q, r, segment.SyncAlways) },
		func(q *mmapqueue.Queue, r *crashtest.Run) (err error) {
			for q.Len() > 0 && err == nil {
				err = removeSome(q, r, 10)
			}
			return err
		})
}
