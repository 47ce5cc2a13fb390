package mmapqueue

import (
	"errors"
	"slices"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/roster"
)

// A ledger counts what was dropped and refused, and dates the items. They carry no time of their
// own, so that an add need read no clock: the first add after a tick begins a span, and the next
// tick ends it. When the spans are too many, the two that are closest in time become one.
type ledger struct {
	format.Ledger
	note    *roster.Note // nil except in the producer
	encoded []byte
}

func (l *ledger) open(r *roster.Roster) (err error) {
	log := r.Log()
	if l.note, err = r.OwnLedger(l.Append(nil)); err != nil {
		return err
	}
	l.Ledger = format.ParseLedger(l.note.Value())
	// A crash may have come between counting a drop and making it, or may have taken the items.
	if _, end := log.Bounds(); l.Floor > end {
		return log.Reset(l.Floor)
	}
	return log.TruncateFront(l.Floor)
}

func (l *ledger) save() error {
	l.encoded = l.Append(l.encoded[:0])
	return l.note.Store(l.encoded)
}

func (l *ledger) close(end uint64) error {
	if l.note == nil {
		return nil
	}
	var err error
	if l.endSpan(end, time.Now()) {
		err = l.save()
	}
	if err == nil {
		err = l.note.Flush()
	}
	return errors.Join(err, l.note.Close())
}

func (l *ledger) beginSpan(now time.Time) {
	if n := len(l.Spans); n > 0 && l.Spans[n-1].Next == format.Unending {
		return
	}
	if len(l.Spans) == format.MaxSpans {
		l.mergeClosest()
	}
	l.Spans = append(l.Spans, format.Span{Next: format.Unending, From: now.UnixNano()})
}

// endSpan makes the spans end exactly where the items do, and reports whether that is a change.
func (l *ledger) endSpan(end uint64, now time.Time) (changed bool) {
	i := l.spanOf(end - 1)
	if i == len(l.Spans) {
		l.beginSpan(now)
		i = len(l.Spans) - 1
	}
	last := &l.Spans[i]
	if last.Next == end && i == len(l.Spans)-1 {
		return false
	}
	if last.Next == format.Unending {
		last.To = max(now.UnixNano(), last.From)
	}
	last.Next, l.Spans = end, l.Spans[:i+1]
	return true
}

func (l *ledger) mergeClosest() {
	length := func(i int) int64 { return l.Spans[i].To - l.Spans[i-1].From }
	best := 1
	for i := 2; i < len(l.Spans); i++ {
		if length(i) < length(best) {
			best = i
		}
	}
	earlier, later := l.Spans[best-1], &l.Spans[best]
	later.From, later.To = min(earlier.From, later.From), max(earlier.To, later.To)
	l.Spans = slices.Delete(l.Spans, best-1, best)
}

// spanOf returns the index of the span that dates seq, or the number of spans if none does.
func (l *ledger) spanOf(seq uint64) int {
	if i := slices.IndexFunc(l.Spans, func(s format.Span) bool { return seq < s.Next }); i >= 0 {
		return i
	}
	return len(l.Spans)
}

// forgetBefore drops the spans of the items before head, except the last span.
func (l *ledger) forgetBefore(head uint64) {
	l.Spans = slices.Delete(l.Spans, 0, max(min(l.spanOf(head), len(l.Spans)-1), 0))
}

// age returns the most that seq's age can be.
func (l *ledger) age(seq uint64, now time.Time) time.Duration {
	if i := l.spanOf(seq); i < len(l.Spans) {
		return max(now.Sub(time.Unix(0, l.Spans[i].From)), 0)
	}
	return 0
}

// addedBy returns the number before which all items are sure to have been added by the given time.
func (l *ledger) addedBy(t time.Time) (next uint64) {
	for _, s := range l.Spans {
		if s.Next == format.Unending || time.Unix(0, s.To).After(t) {
			break
		}
		next = s.Next
	}
	return next
}
