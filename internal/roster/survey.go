package roster

import (
	"errors"

	"github.com/shale/shale/internal/engine"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
)

// What a tool can learn of a queue whose log it follows.

// Survey returns the first item that is still needed, and the consumers.
func Survey(l *engine.Log) (head uint64, places []Place, err error) {
	r := Roster{log: l, role: Observer}
	head, places, err = r.Places()
	ledger, ledgerErr := ReadLedger(l)
	reach, _ := l.Reach() // The last known end stands; a read reports the cause.
	return max(head, min(format.ParseLedger(ledger).Floor, reach.End)), places, errors.Join(err, ledgerErr, r.unwatch())
}

// ReadLedger returns the encoded ledger, or nil if it is missing or damaged.
func ReadLedger(l *engine.Log) ([]byte, error) {
	var n Note
	if err := n.open(l, folder.LedgerName, false); isLost(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return n.Value(), n.Close()
}

// CopyNotes returns what the cells of a copy must hold, by name. It puts a damaged cursor at the
// oldest item, as its consumer would.
func CopyNotes(l *engine.Log) (map[string][]byte, error) {
	names, err := l.FS.List(l.Dir)
	notes := map[string][]byte{}
	for _, name := range folder.WithLostCursors(names) {
		if !folder.IsNote(name) {
			continue
		}
		var n Note
		_, isCursor := folder.ConsumerOf(name, folder.CursorSuffix)
		switch openErr := n.open(l, name, false); {
		case openErr == nil:
			notes[name], err = n.value, errors.Join(err, n.Close())
		case isCursor && errors.Is(openErr, engine.ErrCorrupt):
			notes[name] = format.AppendNumber(format.Tag(name), 1)
		case !isLost(openErr):
			return nil, openErr
		}
	}
	return notes, err
}

// CheckNote returns a CorruptError if one of the queue's notes is damaged.
func CheckNote(l *engine.Log, name string) error {
	var n Note
	return errors.Join(n.open(l, name, false), n.Close())
}
