package crashtest

import (
	"strings"
	"testing"
)

// build returns the history of changes to one key, written as "D" and "C" for a change that
// returned as Durable or Cached, "?" for one in flight, "x" for one refused, "s" for a sync and "!"
// for a power cut. The changes set the key to "1", "2" and so on.
func build(h history, script string) history {
	value := '0'
	for _, op := range script {
		at := len(h.Events)
		switch op {
		case 's':
			h = h.with(event{Kind: synced, Ref: at})
		case '!':
			h = h.with(event{Kind: powerLost})
		default:
			value++
			level := Durable
			if op == 'C' {
				level = Cached
			}
			h = h.with(event{Kind: begun, Change: State{"k": string(value)}, Level: level})
			if op == 'x' {
				h = h.with(event{Kind: refused, Ref: at})
			} else if op != '?' {
				h = h.with(event{Kind: returned, Ref: at})
			}
		}
	}
	return h
}

func allowed(h history) (values string) {
	for _, value := range strings.Split("01234", "") {
		if _, err := h.settle(State{"k": value}, nil, nil); err == nil {
			values += value
		}
	}
	return values
}

func TestHistoryAllowsOnlyPrefixesThatKeepThePromises(t *testing.T) {
	for script, want := range map[string]string{
		"": "0", "DD!": "2", "D?!": "12", "CC": "2", "CC!": "012", "CsC!": "12", "CDC!": "23", "Dx?!": "13",
	} {
		if got := allowed(build(history{Base: State{"k": "0"}}, script)); got != want {
			t.Errorf("%q allows %q, want %q", script, got, want)
		}
	}
}

func TestHistoryHoldsARecoveryToWhatItShowed(t *testing.T) {
	for _, c := range []struct{ script, found, afterCut string }{
		{"D?", "2", "2"}, {"D?", "1", "1"}, {"CC", "2", "012"}, {"CCC!", "1", "1"},
	} {
		h, err := build(history{Base: State{"k": "0"}}, c.script).settle(State{"k": c.found}, nil, nil)
		if got := allowed(build(h, "!")); err != nil || got != c.afterCut {
			t.Errorf("%q, found at %s: a power cut allows %q, %v; want %q", c.script, c.found, got, err, c.afterCut)
		}
	}
}

func TestHistoryRefusesHolesAndHalfChangesWithinALane(t *testing.T) {
	h := history{}.with(event{Change: State{"a1": "x", "a2": "x"}}).with(event{Change: State{"b": "x"}})
	byLetter := func(key string) string { return key[:1] }
	for _, c := range []struct {
		found State
		lane  func(string) string
		ok    bool
	}{
		{State{"a1": "x", "a2": "x"}, nil, true},
		{State{"a1": "x"}, nil, false},
		{State{"b": "x"}, nil, false},
		{State{"b": "x"}, byLetter, true},
		{State{"a2": "x"}, byLetter, false},
		{State{"c": "x"}, byLetter, false},
	} {
		if _, err := h.settle(c.found, c.lane, nil); (err == nil) != c.ok {
			t.Errorf("%v: %v, want allowed: %t", c.found, err, c.ok)
		}
	}
}
