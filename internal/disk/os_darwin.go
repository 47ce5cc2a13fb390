package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

func reserve(f *os.File, size int) error {
	want := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: int64(size)}
	if err := unix.FcntlFstore(f.Fd(), unix.F_PREALLOCATE, &want); err != nil {
		return os.NewSyscallError("fcntl F_PREALLOCATE", err)
	}
	return f.Truncate(int64(size))
}
