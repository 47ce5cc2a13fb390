package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// A server checks that each key's events come in order. Delivery is at least once, so like any
// receiver it must know an event that it has had.
type server struct {
	address string
	http    *http.Server

	mu               sync.Mutex
	next             map[string]int // by key
	arrived, repeats int
	disorder         error
}

// start listens where the server did before, if it did.
func (s *server) start() error {
	listener, err := net.Listen("tcp", cmp.Or(s.address, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	if s.address == "" {
		s.address, s.next = listener.Addr().String(), map[string]int{}
	}
	running := &http.Server{Handler: s}
	go func() { _ = running.Serve(listener) }() // It returns at stop.
	s.http = running
	return nil
}

func (s *server) stop() { _ = s.http.Close() }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for line := range bytes.Lines(body) {
		var key string
		var n int
		switch _, err := fmt.Sscan(string(line), &key, &n); {
		case err != nil || n > s.next[key]:
			s.disorder = fmt.Errorf("%s got %q before event %d of that key", s.address, line, s.next[key])
		case n < s.next[key]:
			s.repeats++
		default:
			s.next[key]++
			s.arrived++
		}
	}
	w.WriteHeader(http.StatusNoContent)
}

// await returns once so many events have arrived, and says how many came again.
func (s *server) await(ctx context.Context, events int) (repeats int, err error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		s.mu.Lock()
		arrived, repeats, disorder := s.arrived, s.repeats, s.disorder
		s.mu.Unlock()
		if arrived == events || disorder != nil {
			return repeats, disorder
		}
		if ctx.Err() != nil {
			return repeats, fmt.Errorf("%s got only %d of %d events", s.address, arrived, events)
		}
	}
}
