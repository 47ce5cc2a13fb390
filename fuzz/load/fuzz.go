// Package load fuzzes the reading of a dump.
package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/dump"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/internal/storetest"
)

// Fuzz loads data as a dump. It panics unless that leaves either nothing, or a store that verifies
// and that its own package can open and read.
func Fuzz(data []byte) int {
	if len(data) > 64<<10 {
		return -1
	}
	d := simdisk.New()
	loaded, err := check(d, data)
	if err = errors.Join(err, d.Close()); err != nil {
		panic(err)
	}
	if !loaded {
		return 0
	}
	return 1
}

func check(d *simdisk.Disk, data []byte) (loaded bool, err error) {
	ctx, dir := context.Background(), d.Path("store")
	kind, err := dump.Load(ctx, dir, bytes.NewReader(data))
	if err != nil {
		if len(d.Snapshot().Files()) > 0 {
			return false, fmt.Errorf("files are left after: %w", err)
		}
		return false, nil
	}
	if report, err := admin.Verify(ctx, dir, admin.Options{}); err != nil {
		return true, fmt.Errorf("%v: %w", report.Problems, err)
	}
	_, err = storetest.Read(dir, kind)
	return true, err
}
