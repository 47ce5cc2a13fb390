package contents

import (
	"cmp"
	"context"
	"errors"

	"github.com/shale/shale/segment"
	"github.com/shale/shale/ttl"
)

// OfKeys returns the items of a TTL store. A key that changes meanwhile comes in either state.
func OfKeys(ctx context.Context, s *ttl.Store, sel Selection) Source {
	return func(emit Emit) error {
		var w *ttl.Watcher
		if sel.Idle != nil {
			w = s.Watch(sel.Prefix)
			defer w.Close()
		}
		for r, err := range s.List(sel.Prefix) {
			if err = cmp.Or(err, ctx.Err()); err == nil {
				err = emit(keyItem(r))
			}
			if err != nil {
				return err
			}
		}
		for w != nil {
			if err := sel.Idle(); err != nil {
				return err
			}
			event, err := w.Next(ctx)
			if err == nil {
				err = emit(eventItem(s, event))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func keyItem(r ttl.Record) *Item {
	return &Item{
		Type: Key, Name: r.Key, Data: r.Value, Revision: r.Revision, Created: r.Created,
		TTL: r.TTL, Deadline: r.Deadline, Container: r.Container,
	}
}

func eventItem(s *ttl.Store, e ttl.Event) *Item {
	if e.Op.Gone() {
		return &Item{Type: Type(e.Op.String()), Name: e.Key, Revision: e.Revision}
	}
	// An event lacks the deadline, which can be had until the key is written again.
	r, err := s.Lookup(e.Key)
	if err != nil || r.Revision != e.Revision {
		r = ttl.Record{Entry: ttl.Entry{Key: e.Key, Value: e.Value, Revision: e.Revision, Created: e.Created}}
	}
	return keyItem(r)
}

var errRefused = errors.New("refused")

func buildKeys(dir string, storage segment.Options, head Head, source Source) error {
	return ttl.Restore(dir, storage, head.Revision, func(yield func(ttl.Record, error) bool) {
		err := source(func(it *Item) error {
			if it.Type != Key {
				return errMisplaced(it, head.Kind)
			}
			entry := ttl.Entry{Key: it.Name, Value: it.Data, Revision: it.Revision, Created: it.Created}
			if !yield(ttl.Record{Entry: entry, TTL: it.TTL, Deadline: it.Deadline, Container: it.Container}, nil) {
				return errRefused
			}
			return nil
		})
		if err != nil && !errors.Is(err, errRefused) {
			yield(ttl.Record{}, err)
		}
	})
}
