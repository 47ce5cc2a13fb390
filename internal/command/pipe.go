//go:build !windows

package command

import "syscall"

// errClosedPipe answers a write to a pipe whose reader has gone.
const errClosedPipe = syscall.EPIPE
