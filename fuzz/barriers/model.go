package barriers

import (
	"slices"

	"github.com/shale/shale/barrier"
)

// model is the Aligner's rule, taken literally and slowly: handle the earliest-arrived item whose
// channel is not blocked.
func (s *stream) model() (events []event) {
	var (
		arrived   []barrier.Item
		input     = s.items
		blocked   = map[int]bool{}
		current   = int64(-1)
		open      = len(s.byChannel)
		exhausted bool
	)
	abort := func(why barrier.Reason) {
		if len(blocked) > 0 {
			events = append(events, event{id: current, why: why})
			clear(blocked)
		}
	}
	for {
		i := slices.IndexFunc(arrived, func(it barrier.Item) bool { return !blocked[it.Channel] })
		if i < 0 {
			switch {
			case s.maxHeld > 0 && payload(arrived) > s.maxHeld:
				abort(barrier.LimitExceeded)
			case len(input) > 0:
				arrived, input = append(arrived, input[0]), input[1:]
			case exhausted:
				return events
			default:
				exhausted = true
				abort(barrier.InputEnded)
			}
			continue
		}
		it := arrived[i]
		arrived = slices.Delete(arrived, i, i+1)
		isNew, isPending := it.Checkpoint > current, it.Checkpoint == current && len(blocked) > 0
		switch {
		case !isMarker(it):
			if it.Kind == barrier.End {
				open--
				abort(barrier.InputEnded)
			}
			events = append(events, event{channel: it.Channel, seq: it.Seq})
		case it.Kind == barrier.Cancel && isNew:
			abort(barrier.Subsumed)
			current = it.Checkpoint
			events = append(events, event{id: current, why: barrier.Canceled})
		case it.Kind == barrier.Cancel && isPending:
			abort(barrier.Canceled)
		case it.Kind == barrier.Barrier && !exhausted && (isNew || isPending):
			if isNew {
				abort(barrier.Subsumed)
			}
			current, blocked[it.Channel] = it.Checkpoint, true
			if len(blocked) == open {
				events = append(events, event{id: current})
				clear(blocked)
			}
		}
	}
}

func payload(items []barrier.Item) (bytes int64) {
	for _, it := range items {
		bytes += int64(len(it.Data))
	}
	return bytes
}
