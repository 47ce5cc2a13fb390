package ttl

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"time"

	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/journal"
	"github.com/shale/shale/segment"
)

// Restore builds a store in dir from what [Store.List] gave, with the same deadlines and revisions.
// Its own revisions go on above revision, which is the old store's [Stats.Revision]. A dir that holds
// records is fs.ErrExist. After another error it holds some of the new ones, and should be removed.
func Restore(dir string, storage segment.Options, revision uint64, records iter.Seq2[Record, error]) (err error) {
	j, err := journal.Open(dir, journal.Config{Storage: storage, Kind: format.TTL})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.Close()) }() // It syncs all at once.
	if j.Len() > 0 {
		return fmt.Errorf("restore into %q: %w", dir, fs.ErrExist)
	}
	put := func(id uint64, data []byte) error {
		_, err := j.Submit([]journal.Op{{Kind: journal.Put, ID: id, Data: data}}, false)
		return err
	}
	seen := map[string]bool{}
	var buf []byte
	for r, err := range records {
		if err != nil {
			return err
		}
		h, err := r.header()
		if err != nil {
			return err
		}
		if seen[r.Key] {
			return fmt.Errorf("%w: key %q comes twice", ErrInvalid, r.Key)
		}
		buf = h.appendTo(buf[:0], r.Key, r.Value)
		if err := put(firstID+2*uint64(len(seen)), buf); err != nil {
			return err
		}
		seen[r.Key], revision = true, max(revision, r.Revision)
	}
	if revision > maxCount/2 {
		return fmt.Errorf("%w: revision %d is too high to count on from", ErrInvalid, revision)
	}
	return put(counterID, counter{revision: revision, ceiling: revision}.appendTo(nil))
}

// header refuses a Record that no store can have given.
func (r *Record) header() (valueHeader, error) {
	h := valueHeader{revision: r.Revision, created: r.Created, ttl: r.TTL, container: r.Container}
	if r.TTL != 0 {
		h.deadline = r.Deadline.UnixNano()
	}
	w := Write{Key: r.Key, Value: r.Value, TTL: r.TTL}
	switch err := cmp.Or(w.validate(), checkSize([]Write{w})); {
	case err != nil:
		return h, err
	case r.TTL == 0 && !r.Deadline.IsZero(), r.TTL != 0 && !time.Unix(0, h.deadline).Equal(r.Deadline):
		return h, fmt.Errorf("%w: key %q: deadline %v does not go with ttl %v", ErrInvalid, r.Key, r.Deadline, r.TTL)
	case r.TTL != 0 && r.Container:
		return h, fmt.Errorf("%w: key %q: a container has no ttl", ErrInvalid, r.Key)
	case !h.valid():
		return h, fmt.Errorf("%w: key %q cannot be created at revision %d and written at %d", ErrInvalid, r.Key, r.Created, r.Revision)
	}
	return h, nil
}
