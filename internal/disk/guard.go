package disk

import (
	"errors"
	"runtime/debug"
	"unsafe"
)

// ErrFault reports a page that the system could not supply: the file was cut short under its
// mapping, the device failed, or a copy-on-write file system is full.
var ErrFault = errors.New("fault in a mapped file")

// Guard runs fn, and returns ErrFault where a fault inside mapping would have ended the process.
// Any other panic passes through.
func Guard(mapping []byte, fn func()) (err error) {
	before, returned := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if !returned {
			err = faultIn(mapping, recover())
		}
	}()
	fn()
	returned = true
	return nil
}

func faultIn(mapping []byte, panicked any) error {
	if panicked == nil {
		return nil // runtime.Goexit
	}
	if fault, ok := panicked.(interface{ Addr() uintptr }); ok {
		start := uintptr(unsafe.Pointer(unsafe.SliceData(mapping)))
		if fault.Addr()-start < uintptr(cap(mapping)) {
			return ErrFault
		}
	}
	panic(panicked)
}
