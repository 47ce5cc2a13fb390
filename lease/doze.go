package lease

// If each of N processes heard of each ticket, the backend's work for one admission would grow with N.
// So a Queue whose queries all stand far back stops following the keys, and watches only a few
// landmarks: as many tickets as the pool has slots, a little before its own. Its turn cannot come while
// they are all there. When one goes it reads all the keys anew. To be behind is always safe.

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/shale/shale/ttl"
)

const (
	// lead is how many tickets stand between a query and its landmarks. It wakes that many turns
	// early, and so has caught up by its own.
	lead = 4
	// A doze must spare the queue the news of minSpared tickets for each landmark, which costs a watch,
	// and of one for every keysPerSpared keys, which it has to read again.
	minSpared     = 16
	keysPerSpared = 4
)

// landmarks are the keys of tickets, by the key of their member, which one watch covers.
type landmarks map[string][]string

// findLandmarks returns nil if the queue should go on following.
func (s *shared) findLandmarks() (found landmarks) {
	if s.q.waiters == 0 {
		return nil
	}
	spared := math.MaxInt
	for _, p := range s.q.pools {
		if p.running.len > 0 { // A holder must hear at once if its ticket is taken away.
			return nil
		}
		if p.waiting.len == 0 {
			continue
		}
		t := p.waiting.head.ticket
		if t.line == nil || t.revision() > s.revision {
			return nil
		}
		end := t.line.place(t) - lead
		if spared = min(spared, end); end/t.line.slots < minSpared {
			return nil
		}
		if found == nil {
			found = landmarks{}
		}
		for _, landmark := range t.line.tickets[end-t.line.slots : end] {
			member := landmark.key[:len(s.prefix)+memberIDLen]
			found[member] = append(found[member], landmark.key)
		}
	}
	keys := len(s.others) + len(s.mine)
	for _, m := range s.others {
		keys += len(m.tickets)
	}
	if s.overslept {
		spared = min(spared, s.heard)
	}
	if spared < keys/keysPerSpared {
		return nil
	}
	return found
}

// doze returns when a landmark has gone, or ctx ends. It takes the lock.
func (s *shared) doze(ctx context.Context, on landmarks) {
	// The limit is for what no landmark shows, such as a pool that was given more slots.
	ctx, cancel := context.WithTimeout(ctx, s.ttl/4)
	defer cancel()
	var watches sync.WaitGroup
	passed := make(chan bool, len(on))
	for member, tickets := range on {
		watches.Go(func() { passed <- s.awaitPassing(ctx, member, tickets) })
	}
	overslept := !<-passed
	cancel()
	watches.Wait()

	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.heard, s.overslept = 0, overslept
}

// awaitPassing returns true when a member or one of these tickets of it is gone, and false if it can
// watch no longer.
func (s *shared) awaitPassing(ctx context.Context, member string, tickets []string) bool {
	limited, cancel := s.bounded(ctx)
	defer cancel()
	snapshot, stream, err := s.backend.Observe(limited, ttl.Query{Key: member, Prefix: true})
	if err != nil {
		return false
	}
	defer stream.Close()
	keys := append(tickets, member)
	present := slices.DeleteFunc(snapshot.Entries, func(e ttl.Entry) bool { return !slices.Contains(keys, e.Key) })
	for gone := len(present) < len(keys); !gone; {
		e, err := stream.Next(ctx)
		if err != nil {
			return false
		}
		gone = e.Op.Gone() && slices.Contains(keys, e.Key)
	}
	return true
}
