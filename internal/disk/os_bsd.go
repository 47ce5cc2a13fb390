//go:build unix && !linux && !darwin

package disk

import (
	"errors"
	"os"
)

// reserve leaves it to writeZeros: where these systems have posix_fallocate, their usual file
// systems either write zeros too or refuse it.
func reserve(*os.File, int) error { return errors.ErrUnsupported }
