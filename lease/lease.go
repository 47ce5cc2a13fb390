package lease

// A Lease is the right to run one query: a slot, and a share of the memory. It is safe for concurrent use.
type Lease struct {
	queue  *Queue
	query  *query // this lease's for as long as it has this serial
	serial uint64
	terms  *terms
	ticket *ticket // nil unless the queue is shared
}

// Pool returns the name of the pool that admitted the query.
func (l *Lease) Pool() string { return l.terms.Pool }

// Memory returns the bytes that the query may use on each node. It never changes.
func (l *Lease) Memory() int64 { return l.terms.Memory }

// Fence returns the lease's fencing number. No other lease of the queue has it, and whoever is admitted
// to the pool in this lease's place has a higher one. A resource that has one user at a time can
// remember the highest number that it has seen, and so refuse a holder that has been replaced. The numbers
// of a shared queue rise for as long as its backend lives; those of a local one start again with each Queue.
func (l *Lease) Fence() uint64 {
	if l.ticket != nil {
		return l.ticket.fence
	}
	return l.serial
}

// Lost returns a channel that is closed when a shared lease may be lost: its queue was closed, or has
// not renewed it for three quarters of the TTL. The holder has the last quarter to stop its work before
// another can be admitted in its place, and must still call Release. Other leases are never lost.
func (l *Lease) Lost() <-chan struct{} {
	if l.ticket == nil {
		return nil
	}
	return l.ticket.lost
}

// Err returns [ErrLost] if the lease may be lost, and otherwise nil. It reads the clock, so it is right
// even in a process that has just been resumed and has yet to close the channel of [Lease.Lost].
func (l *Lease) Err() error {
	if l.ticket == nil {
		return nil
	}
	q := l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.shared.checkLapse()
	if l.ticket.isLost() {
		return ErrLost
	}
	return nil
}

// Release frees the slot and the memory. A second call frees nothing.
//
// A shared lease waits for the backend. If that fails, the error is [ErrUnavailable], and the slot is
// freed all the same, as soon as the backend can be reached or the TTL has passed.
func (l *Lease) Release() error {
	q := l.queue
	q.mu.Lock()
	if l.query.serial != l.serial {
		q.mu.Unlock()
		return nil
	}
	p, outdated := l.query.pool, q.outdated > 0
	q.finish(l.query)
	switch {
	case l.ticket != nil:
		wait := q.shared.release(l.ticket)
		q.mu.Unlock()
		return wait()
	case outdated: // Any pool may have been waiting for the memory.
		q.admit()
	case p.waiting.len > 0:
		q.admitTo(p)
	}
	q.mu.Unlock()
	return nil
}
