package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
)

// The names that a queue adds to its log's folder. docs/queue.md specifies the files.
const (
	LedgerName = "queue.ledger"
	rosterName = "queue.roster"
	gateName   = "queue.gate"

	// A consumer has a cursor and a lock: "consumer.cursor", or "consumer-NAME.cursor".
	consumerStem = "consumer"
	cursorSuffix = ".cursor"
	lockSuffix   = ".lock"

	// MaxConsumerName keeps the names of a consumer's files legal, however much must be escaped.
	MaxConsumerName = 64
)

// escape turns any text into a part of a file name that no other text gives, even on a file system
// that ignores case or drops a final dot.
func escape(text string) string {
	var name []byte
	for i, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.' && i+1 < len(text) {
			name = append(name, c)
		} else {
			name = fmt.Appendf(name, "%%%02x", c)
		}
	}
	return string(name)
}

func unescape(name string) (text string, ok bool) {
	text, err := url.PathUnescape(name)
	return text, err == nil && escape(text) == name
}

func consumerFile(consumer, suffix string) string {
	if consumer == "" {
		return consumerStem + suffix
	}
	return consumerStem + "-" + escape(consumer) + suffix
}

// consumerOf returns the consumer to which a file with the given suffix belongs.
func consumerOf(fileName, suffix string) (consumer string, ok bool) {
	rest := strings.TrimPrefix(strings.TrimSuffix(fileName, suffix), consumerStem)
	consumer, ok = unescape(strings.TrimPrefix(rest, "-"))
	return consumer, ok && consumerFile(consumer, suffix) == fileName
}

// hasLock reports whether a consumer's lock file exists. That is made after the cursor is durable and
// removed before it, so a lock without a cursor is damage, and never a consumer that was deleted.
func (d *folder) hasLock(consumer string) bool {
	_, err := d.fs.Size(d.path(consumerFile(consumer, lockSuffix)))
	return !errors.Is(err, fs.ErrNotExist)
}

// withLostCursors adds to a folder's names the cursors that its lock files call for, and sorts them.
func withLostCursors(names []string) []string {
	for _, name := range names {
		if consumer, isLock := consumerOf(name, lockSuffix); isLock {
			names = append(names, consumerFile(consumer, cursorSuffix))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsNote reports whether a file is one of the cells that a queue keeps beside its log.
func IsNote(fileName string) bool {
	_, isCursor := consumerOf(fileName, cursorSuffix)
	return isCursor || fileName == LedgerName || fileName == rosterName
}
