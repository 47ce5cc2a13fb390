//go:build !linux

package disk

// Writer is nil, since only Linux is known to gain, and Windows does not promise that a write agrees
// with the mapping.
func (*osFile) Writer() Writer { return nil }
