package disk

import "golang.org/x/sys/unix"

func available(dir string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return stat.F_bavail * int64(stat.F_bsize), err
}
