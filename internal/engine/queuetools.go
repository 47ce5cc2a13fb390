package engine

import (
	"errors"
	"slices"

	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// Places returns a queue's first item that is still needed, and its consumers.
func (l *Log) Places() (head uint64, places []Place, err error) {
	r := Roster{log: l}
	head, places, err = r.Places()
	ledger, ledgerErr := l.ReadNote(folder.LedgerName)
	_, end := l.written()
	return max(head, min(format.ParseLedger(ledger).Floor, end)), places, errors.Join(err, ledgerErr, r.unwatch())
}

// CopyNotes returns the values of a queue's cells, by name. It puts a damaged cursor at the oldest item, as its consumer would.
func (l *Log) CopyNotes() (map[string][]byte, error) {
	names, err := l.FS.List(l.Dir)
	notes := map[string][]byte{}
	for _, name := range slices.DeleteFunc(folder.WithLostCursors(names), func(name string) bool { return !folder.IsNote(name) }) {
		_, isCursor := folder.ConsumerOf(name, folder.CursorSuffix)
		switch n, openErr := l.watchNote(name); {
		case openErr == nil:
			notes[name], err = n.value, errors.Join(err, n.Close())
		case isCursor && errors.Is(openErr, ErrCorrupt):
			notes[name] = format.AppendNumber(format.Tag(name), 1)
		case !isLost(openErr):
			return nil, openErr
		}
	}
	return notes, err
}

// CheckNote returns a CorruptError if one of a queue's cells is damaged.
func (l *Log) CheckNote(name string) error {
	n, err := l.watchNote(name)
	return errors.Join(err, n.Close())
}
