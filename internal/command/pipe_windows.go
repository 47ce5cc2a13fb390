package command

import "golang.org/x/sys/windows"

// errClosedPipe answers a write to a pipe whose reader has gone.
const errClosedPipe = windows.ERROR_NO_DATA
