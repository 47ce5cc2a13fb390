package folder

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// The names that a queue adds to its log's folder. docs/queue.md specifies the files.
const (
	LedgerName = "queue.ledger"
	RosterName = "queue.roster"
	GateName   = "queue.gate"
	PlanName   = "queue.aside"

	// GroupLockName marks a folder that holds a group of queues, and no store of its own.
	GroupLockName = "group.lock"

	// A consumer has a cursor and a lock: "consumer.cursor", or "consumer-NAME.cursor".
	consumerStem = "consumer"
	CursorSuffix = ".cursor"
	LockSuffix   = ".lock"

	// MaxConsumerName keeps the names of a consumer's files legal, however much must be escaped.
	MaxConsumerName = 64
)

// Escape turns any text into a part of a file name that no other text gives, even on a file system
// that ignores case or drops a final dot.
func Escape(text string) string {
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

// Unescape is the inverse of Escape.
func Unescape(name string) (text string, ok bool) {
	text, err := url.PathUnescape(name)
	return text, err == nil && Escape(text) == name
}

// ConsumerFile returns the name of a consumer's file with the given suffix.
func ConsumerFile(consumer, suffix string) string {
	if consumer == "" {
		return consumerStem + suffix
	}
	return consumerStem + "-" + Escape(consumer) + suffix
}

// ConsumerOf returns the consumer to which a file with the given suffix belongs.
func ConsumerOf(fileName, suffix string) (consumer string, ok bool) {
	rest := strings.TrimPrefix(strings.TrimSuffix(fileName, suffix), consumerStem)
	consumer, ok = Unescape(strings.TrimPrefix(rest, "-"))
	return consumer, ok && ConsumerFile(consumer, suffix) == fileName
}

// HasLock reports whether a consumer's lock file exists. That is made after the cursor is durable and
// removed before it, so a lock without a cursor is damage, and never a consumer that was deleted.
func (d *Folder) HasLock(consumer string) (bool, error) {
	return d.Has(ConsumerFile(consumer, LockSuffix))
}

// WithLostCursors adds to a folder's names the cursors that its lock files call for, and sorts them.
func WithLostCursors(names []string) []string {
	for _, name := range names {
		if consumer, isLock := ConsumerOf(name, LockSuffix); isLock {
			names = append(names, ConsumerFile(consumer, CursorSuffix))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsNote reports whether a file is one of the cells that a queue keeps beside its log.
func IsNote(fileName string) bool {
	_, isCursor := ConsumerOf(fileName, CursorSuffix)
	return isCursor || fileName == LedgerName || fileName == RosterName
}
