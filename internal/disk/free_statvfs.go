//go:build netbsd || solaris

package disk

import "golang.org/x/sys/unix"

func available(dir string) (int64, error) {
	var stat unix.Statvfs_t
	err := unix.Statvfs(dir, &stat)
	return int64(stat.Bavail) * int64(stat.Frsize), err
}
