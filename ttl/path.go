package ttl

import (
	"fmt"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// checkPath refuses all but a path like "/a/b".
func checkPath(path string) error {
	rest, rooted := strings.CutPrefix(path, "/")
	if !rooted {
		return fmt.Errorf("%w: path %q does not begin with a slash", ErrInvalid, path)
	}
	for name := range strings.SplitSeq(rest, "/") {
		if flaw := flawIn(name); flaw != "" {
			return fmt.Errorf("%w: path %q has a name that %s", ErrInvalid, path, flaw)
		}
	}
	return nil
}

// flawIn says why name cannot be one step of a path, or returns "".
func flawIn(name string) string {
	switch {
	case name == "":
		return "is empty"
	case name == "." || name == "..":
		return "is relative"
	case strings.Contains(name, "/"):
		return "holds a slash"
	case !utf8.ValidString(name):
		return "is not UTF-8"
	case strings.ContainsFunc(name, unicode.IsControl):
		return "holds a control character"
	}
	return ""
}

// ancestors yields the keys that key lies beneath, the nearest first.
func ancestors(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := len(key) - 1; i > 0; i-- {
			if key[i] == '/' && !yield(key[:i]) {
				return
			}
		}
	}
}
