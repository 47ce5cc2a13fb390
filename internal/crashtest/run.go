package crashtest

import (
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/shale/shale/internal/engine"
)

// A Run is one process's life with a store. It is the source of a workload's choices, and keeps
// the history of what the store promised. All but the embedded Rand is safe for concurrent use.
type Run struct {
	*rand.Rand
	fakeTime bool
	publish  func(event) // set where the history must outlive the process

	mu      sync.Mutex
	past    history
	current State
	latest  map[string]int // the change that last set each key
	failed  bool           // the store has answered ErrFailed
	broken  error          // a promise that it broke while it ran
}

func newRun(h history, seed uint64) *Run {
	r := &Run{Rand: rand.New(rand.NewPCG(seed, 0))}
	r.restart(h)
	return r
}

func (r *Run) restart(h history) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.past, r.current, r.latest = history{h.Base, slices.Clip(h.Events)}, State{}, map[string]int{}
	r.current.apply(h.Base)
	for _, e := range h.Events {
		r.current.apply(e.Change)
	}
}

func (r *Run) history() history {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.past
}

func (r *Run) note(e event) (index int) {
	if r.publish != nil {
		r.publish(e)
	}
	r.past.Events = append(r.past.Events, e)
	return len(r.past.Events) - 1
}

// Do makes a call that changes the store, all at once, and returns its error. After ErrFailed the
// change may or may not survive; after any other error it must not.
func (r *Run) Do(change State, level Level, call func() error) error {
	r.mu.Lock()
	at, failedBefore := r.note(event{Kind: begun, Change: maps.Clone(change), Level: level}), r.failed
	for key := range change {
		r.latest[key] = at
	}
	r.mu.Unlock()

	err := call()

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.note(event{Kind: returned, Ref: at})
		r.current.apply(change)
		if failedBefore && level == Durable && len(change) > 0 {
			r.broken = errors.New("the store took a write after ErrFailed")
		}
	case errors.Is(err, engine.ErrFailed):
		r.failed = true
	default:
		r.note(event{Kind: refused, Ref: at})
	}
	return err
}

// Sync makes a call that, if it succeeds, has made all earlier changes durable.
func (r *Run) Sync(call func() error) error {
	start := len(r.history().Events)
	if err := call(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.note(event{Kind: synced, Ref: start})
	return nil
}

// Saw notes that a reader was shown the latest change to key by a store that shows only what is durable.
func (r *Run) Saw(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if at, ok := r.latest[key]; ok {
		r.note(event{Kind: seen, Ref: at})
	}
}

// Get returns the value of key after all changes that have returned.
func (r *Run) Get(key string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current[key]
}

// Bytes returns n random bytes.
func (r *Run) Bytes(n int) []byte {
	data := make([]byte, 0, n+8)
	for len(data) < n {
		data = binary.LittleEndian.AppendUint64(data, r.Uint64())
	}
	return data[:n]
}

// Idle lets the store's background work and timers run for d, where time is faked.
// On a real disk it does nothing.
func (r *Run) Idle(d time.Duration) {
	if r.fakeTime {
		time.Sleep(d)
	}
}
