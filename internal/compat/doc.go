// Package compat holds a small store of each kind for each format version, and tests that today's
// code opens them whole. A store that is checked in is never written again.
package compat
