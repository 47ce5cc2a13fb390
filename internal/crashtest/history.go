package crashtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Level is what a call promises of its change when it returns.
type Level uint8

const (
	// Cached survives the death of the process, and a power cut after the next [Run.Sync].
	Cached Level = iota + 1
	// Durable survives a power cut, with all before it in its lanes, as soon as anyone can see it.
	Durable
)

type eventKind uint8

const (
	begun     eventKind = iota // a change, which may survive from now on
	returned                   // the change at Ref has its level
	refused                    // the change at Ref wrote nothing
	seen                       // the change at Ref is durable
	synced                     // the changes that had returned before Ref are durable
	powerLost                  // what was only cached may be gone
)

type event struct {
	Kind   eventKind
	Ref    int   `json:",omitempty"` // an index into Events
	Change State `json:",omitempty"`
	Level  Level `json:",omitempty"`
}

// A history is what a workload did to a store since a state that is known to be durable.
type history struct {
	Base   State
	Events []event
}

func (h history) with(e event) history {
	h.Events = append(slices.Clip(h.Events), e)
	return h
}

func (s State) apply(change State) {
	for key, value := range change {
		if s[key] = value; value == "" {
			delete(s, key)
		}
	}
}

// promises returns, by index, how safe each change that may have been written is; 0 is no promise.
func (h history) promises() (levels map[int]Level, powerWasLost bool) {
	levels = map[int]Level{}
	var cached []int // the events in which changes returned as Cached
	for i, e := range h.Events {
		switch e.Kind {
		case begun:
			levels[i] = 0
		case returned:
			if levels[e.Ref] = max(levels[e.Ref], h.Events[e.Ref].Level); levels[e.Ref] == Cached {
				cached = append(cached, i)
			}
		case refused:
			delete(levels, e.Ref)
		case seen:
			levels[e.Ref] = Durable
		case synced:
			for ; len(cached) > 0 && cached[0] < e.Ref; cached = cached[1:] {
				levels[h.Events[cached[0]].Ref] = Durable
			}
		case powerLost:
			for _, at := range cached {
				if change := h.Events[at].Ref; levels[change] == Cached {
					levels[change] = 0
				}
			}
			cached, powerWasLost = nil, true
		}
	}
	return levels, powerWasLost
}

// A lane follows the search for the prefix that gives one lane of a recovered state.
type lane struct {
	promised int // the last change that must be in the prefix, or -1
	end      int // the last change that is in it, once matched
	matched  bool
	wrong    map[string]string // the keys that differ after the changes so far, with their values then
	nearest  map[string]string // the smallest such difference, for the message
}

func (l *lane) try(end int) {
	if l.matched || end < l.promised {
		return
	}
	l.end, l.matched = end, len(l.wrong) == 0
	if l.nearest == nil || len(l.wrong) < min(len(l.nearest), 100) {
		l.nearest = maps.Clone(l.wrong)
	}
}

// settle checks that found is a state that the history allows, and returns the history that goes on
// from it. A change that was not found is no longer in it, and so must never come back.
func (h history) settle(found State, laneOf func(string) string, hidden func(State, string) bool) (history, error) {
	lanes := map[string]*lane{}
	laneFor := func(key string) *lane {
		name := ""
		if laneOf != nil {
			name = laneOf(key)
		}
		if lanes[name] == nil {
			lanes[name] = &lane{promised: -1, wrong: map[string]string{}}
		}
		return lanes[name]
	}
	expect := func(key, value string) {
		if l := laneFor(key); found[key] == value || found[key] == "" && hidden != nil && hidden(found, key) {
			delete(l.wrong, key)
		} else {
			l.wrong[key] = value
		}
	}

	levels, powerWasLost := h.promises()
	changes := slices.Sorted(maps.Keys(levels))
	for _, i := range changes {
		for key := range h.Events[i].Change {
			if l := laneFor(key); levels[i] > 0 {
				l.promised = i
			}
		}
	}
	for _, state := range []State{found, h.Base} {
		for key := range state {
			expect(key, h.Base[key])
		}
	}
	for _, i := range slices.Insert(slices.Clone(changes), 0, -1) {
		if i >= 0 {
			for key, value := range h.Events[i].Change {
				expect(key, value)
			}
		}
		for _, l := range lanes {
			l.try(i)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(lanes)) {
		if l := lanes[name]; !l.matched {
			return h, fmt.Errorf("the store holds no prefix of its changes that has all that was promised; nearest:%s", difference(found, l.nearest))
		}
	}
	if powerWasLost {
		return history{Base: found}, nil
	}

	// What was found in the cache may still go with the power, unless it was to be durable when seen.
	next := history{Base: h.Base}
	for _, i := range changes {
		kept := maps.Clone(h.Events[i].Change)
		maps.DeleteFunc(kept, func(key, _ string) bool { return i > laneFor(key).end })
		next.Events = append(next.Events,
			event{Kind: begun, Change: kept, Level: max(levels[i], h.Events[i].Level)},
			event{Kind: returned, Ref: len(next.Events)})
	}
	return next, nil
}

func difference(found, want State) string {
	var text strings.Builder
	for i, key := range slices.Sorted(maps.Keys(want)) {
		if i == 8 {
			fmt.Fprintf(&text, "\n\tand %d more", len(want)-i)
			break
		}
		fmt.Fprintf(&text, "\n\t%q is %.60q, want %.60q", key, found[key], want[key])
	}
	return text.String()
}
