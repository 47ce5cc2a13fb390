package lease

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/shale/shale/ttl"
)

// follow keeps up with the queue's keys, and reads them anew whenever it may have missed a change.
func (s *shared) follow(ctx context.Context, stream ttl.Stream) {
	for {
		dozing, rouse := context.WithCancel(ctx)
		on, err := s.drain(ctx, stream, rouse)
		if err = errors.Join(err, stream.Close()); err == nil {
			s.doze(dozing, on)
		}
		if rouse(); err == nil || errors.Is(err, ttl.ErrLagged) {
			stream, err = s.observe(ctx)
		}
		for err != nil {
			if !s.report(ctx, err) {
				return
			}
			if stream, err = s.observe(ctx); err == nil {
				s.report(ctx, nil)
			}
		}
	}
}

// drain acts on each event, until the stream fails or the queue can doze. Then rouse is to end that.
func (s *shared) drain(ctx context.Context, stream ttl.Stream, rouse func()) (on landmarks, err error) {
	for on == nil {
		e, err := stream.Next(ctx)
		if err != nil {
			return nil, err
		}
		s.q.mu.Lock()
		s.revision = e.Revision
		if e.Op.Gone() {
			s.sawRemoved(e.Key)
		} else {
			s.sawWritten(e.Key, e.Value, e.Created)
		}
		s.q.admit()
		s.heard++
		if on = s.findLandmarks(); on != nil {
			s.rouse = rouse
		}
		s.q.mu.Unlock()
	}
	return on, nil
}

// observe replaces what is known of the keys, and returns their changes from then on. It takes the lock.
func (s *shared) observe(ctx context.Context) (ttl.Stream, error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	snapshot, stream, err := s.backend.Observe(ctx, ttl.Query{Key: s.prefix, Prefix: true})
	if err != nil {
		return nil, err
	}
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.revision, s.others = snapshot.Revision, map[string]*member{}
	s.rebuild()
	present := make(map[string]bool, len(snapshot.Entries))
	for _, e := range snapshot.Entries {
		present[e.Key] = true
		s.sawWritten(e.Key, e.Value, e.Created)
	}
	if s.joined <= snapshot.Revision && !present[s.prefix+s.self] {
		s.expel()
	}
	for key, t := range s.mine {
		if t.fence != 0 && t.revision() <= snapshot.Revision && !present[key] {
			s.sawRemoved(key)
		}
	}
	s.q.admit()
	return stream, nil
}

// parseKey returns the member that a key belongs to, or "" if no queue wrote it.
func (s *shared) parseKey(key string) (id string, isTicket bool) {
	id, n, isTicket := strings.Cut(key[len(s.prefix):], "/")
	if len(id) != memberIDLen {
		return "", false
	}
	if isTicket {
		if _, err := strconv.ParseUint(n, 10, 64); err != nil {
			return "", false
		}
	}
	return id, isTicket
}

func (s *shared) sawWritten(key string, value []byte, created uint64) {
	id, isTicket := s.parseKey(key)
	m := s.others[id]
	switch {
	case id == "":
	case id == s.self:
		if isTicket && s.mine[key] == nil {
			s.discard(key) // a write that was given up has landed after all
		}
	case !isTicket && m == nil:
		s.others[id] = &member{decode[profile](value), map[string]*ticket{}}
		s.allowFor(s.others[id])
	case !isTicket:
		m.profile = decode[profile](value)
		s.agreeOnSlots()
	case m == nil:
		s.discard(key)
	case m.tickets[key] == nil:
		t := &ticket{key: key, request: decode[request](value)}
		t.setRevision(created)
		m.tickets[key] = t
		s.enterLine(t)
	}
}

// decode returns the zero value for what it cannot read, so such a ticket still takes a slot.
func decode[T profile | request](data []byte) T {
	var v T
	if json.Unmarshal(data, &v) != nil {
		return *new(T)
	}
	return v
}

func (s *shared) sawRemoved(key string) {
	id, isTicket := s.parseKey(key)
	m := s.others[id]
	switch t := s.mine[key]; {
	case t != nil && t.lost != nil:
		t.lose()
		s.withdraw(t)
	case t != nil:
		s.reissue(t.query)
	case id == s.self && !isTicket:
		s.expel()
	case m == nil:
	case !isTicket:
		for key, t := range m.tickets {
			s.leaveLine(t)
			s.discard(key)
		}
		delete(s.others, id)
		s.agreeOnSlots()
	case m.tickets[key] != nil:
		s.leaveLine(m.tickets[key])
		delete(m.tickets, key)
	}
}
