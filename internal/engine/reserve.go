package engine

import "errors"

// A reserve is room that is set aside in a file of its own, for the writes that get a store out of
// a full disk. It is under Log.mu.
type reserve struct {
	want, have int64
	// spent says that the tail is the former reserve, so it takes only urgent writes.
	spent bool
}

// SetReserve asks for a reserve of the given size. It is made when a file is next needed; while it
// cannot be, only urgent writes get new files.
func (l *Log) SetReserve(size int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserve.want = size
}

// restoreReserve brings the reserve to the size that was asked for. It needs rollMu.
func (l *Log) restoreReserve() error {
	l.mu.Lock()
	r, refused := l.reserve, l.refusal != nil
	l.mu.Unlock()
	suits := func(size int64) bool { return r.want <= size && size <= 4*r.want }
	if refused || suits(r.have) && !r.spent {
		return nil
	}
	path := l.path(reserveName)
	size, err := l.fs.Size(path)
	if err = unlessAbsent(err); err == nil && !suits(size) {
		if err = l.replaceReserve(path, r.want); err == nil {
			size = r.want
		}
	}
	if err != nil && size < r.want {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserve.have, l.reserve.spent = size, false
	return nil
}

// replaceReserve keeps the old reserve until it has the new one.
func (l *Log) replaceReserve(path string, size int64) error {
	draft := path + draftSuffix
	if err := unlessAbsent(l.fs.Remove(draft)); err != nil {
		return err
	}
	f, err := l.fs.Create(draft, int(size))
	if err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return errors.Join(err, l.fs.Remove(draft))
	}
	return l.fs.Rename(draft, path)
}

// spendReserve turns the reserve into the next file, or else returns refusal. It needs rollMu.
func (l *Log) spendReserve(need int, refusal error) (*file, error) {
	path := l.path(reserveName)
	size, err := l.fs.Size(path)
	if err != nil || size < int64(need) {
		return nil, refusal
	}
	l.mu.Lock()
	l.reserve.have, l.reserve.spent = 0, true
	id := l.tail.ID + 1
	l.mu.Unlock()
	l.supply.used.Add(size)
	return l.adopt(path, id)
}
