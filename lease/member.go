package lease

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// A profile is the value of a member's key.
type profile struct {
	Slots map[string]int `json:"slots"` // by pool
}

// A member is another Queue that shares the backend.
type member struct {
	profile
	tickets map[string]*ticket // by key
}

// memberIDLen is the length of a member's id, which holds 130 random bits.
const memberIDLen = 26

// encode returns the JSON of a value that holds no NaN and no infinity, and so cannot fail.
func encode[T profile | request](v T) []byte {
	data, _ := json.Marshal(v)
	return data
}

func (s *shared) profile() []byte {
	slots := map[string]int{}
	for _, p := range s.q.pools {
		slots[p.terms.Pool] = p.terms.Slots
	}
	return encode(profile{slots})
}

// join makes the queue a member. It takes a new id each time, so that no ticket that was once seen to
// be void counts again. It takes the lock.
func (s *shared) join(ctx context.Context) error {
	s.q.mu.Lock()
	s.self, s.announce = rand.Text()[:memberIDLen], false
	put := ttl.Write{Key: s.prefix + s.self, Value: s.profile(), TTL: s.ttl}
	s.q.mu.Unlock()

	began := s.q.now()
	revision, err := s.apply(ctx, put)
	if err != nil {
		return err
	}
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.joined = revision
	s.renewed(began)
	s.work.raise()
	return nil
}

// renew keeps the queue a member, and makes it one again when it was expelled.
func (s *shared) renew(ctx context.Context) {
	tick := time.NewTicker(s.ttl / 4)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-s.expelled:
		}
		for {
			err := s.renewOnce(ctx)
			if !s.report(ctx, err) {
				return
			}
			if err == nil {
				break
			}
		}
	}
}

func (s *shared) renewOnce(ctx context.Context) error {
	s.q.mu.Lock()
	key, isMember := s.prefix+s.self, s.joined != 0
	s.q.mu.Unlock()
	if !isMember {
		return s.join(ctx)
	}

	// This leaves time for a second try before the leases lapse.
	ctx, cancel := context.WithTimeout(ctx, s.ttl/4)
	defer cancel()
	began := s.q.now()
	err := s.backend.Renew(ctx, key)

	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	if errors.Is(err, segment.ErrNotFound) {
		s.expel()
		return nil
	}
	if err == nil {
		s.renewed(began)
	}
	return err
}

// renewed notes that the member's key lives for a whole ttl from began. The last quarter is left to the
// holders to stop in, and to clocks that run at different rates.
func (s *shared) renewed(began time.Duration) {
	if s.joined != 0 && s.q.err == nil {
		s.setSafeUntil(began + s.ttl - s.ttl/4)
		s.q.admit()
	}
}

func (s *shared) isSafe() bool { return s.q.now() < s.safeUntil }

func (s *shared) setSafeUntil(t time.Duration) {
	if s.lapse != nil {
		s.lapse.Stop()
	}
	s.safeUntil = t
	s.checkLapse()
	if t > 0 {
		s.lapse = time.AfterFunc(t-s.q.now(), func() {
			s.q.mu.Lock()
			defer s.q.mu.Unlock()
			s.checkLapse()
		})
	}
}

// checkLapse tells the holders if the membership is no longer sure. Their tickets stay, so if it turns
// out to have lasted, they keep their slots until they release them, and those who wait keep their places.
func (s *shared) checkLapse() {
	if s.isSafe() {
		return
	}
	for _, p := range s.q.pools {
		for u := range p.running.all() {
			u.ticket.lose()
		}
	}
}

// expel acts on the news that the member's key is gone, and so all its tickets are void.
func (s *shared) expel() {
	if s.joined == 0 {
		return
	}
	s.joined = 0
	s.setSafeUntil(0)
	for _, t := range s.mine {
		s.withdraw(t)
	}
	for _, p := range s.q.pools {
		s.reissue(p.waiting.head)
	}
	s.expelled.raise()
}
