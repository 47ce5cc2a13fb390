package folder

import (
	"errors"

	"github.com/shale/shale/internal/disk"
)

// damagedSuffix marks the copy of a damaged file. The store never reads or removes one.
const damagedSuffix = ".damaged"

// Preserve makes a durable copy of a damaged file beside it, and returns the copy's path, or "" if
// the file is missing or empty. It is a copy and not a link, since the file may be reused.
func (d *Folder) Preserve(path string) (string, error) {
	if size, err := d.FS.Size(path); err != nil || size == 0 {
		return "", UnlessAbsent(err)
	}
	kept := path + damagedSuffix
	draft := kept + DraftSuffix
	if err := UnlessAbsent(d.FS.Remove(draft)); err != nil {
		return "", err
	}
	if err := d.copyFile(path, draft); err != nil {
		return "", errors.Join(err, UnlessAbsent(d.FS.Remove(draft)))
	}
	if err := d.FS.Rename(draft, kept); err != nil {
		return "", err
	}
	return kept, d.FS.SyncDir(d.Dir)
}

func (d *Folder) copyFile(from, to string) error {
	source, err := d.FS.Open(from, false)
	if err != nil {
		return err
	}
	defer source.Close()
	src := source.Bytes()
	target, err := d.FS.Create(to, len(src))
	if err != nil {
		return err
	}
	dst := target.Bytes()
	err = CopyPages(dst, src)
	if err == nil {
		err = target.Flush(0, len(dst))
	}
	return errors.Join(err, target.Close())
}

// CopyPages leaves zeros in place of what the device cannot read.
func CopyPages(dst, src []byte) error {
	const page, run = 4 << 10, 256 << 10
	return disk.Guard(dst, func() {
		copied := func(off, n int) bool {
			return disk.Guard(src, func() { copy(dst[off:], src[off:min(off+n, len(src))]) }) == nil
		}
		for off := 0; off < len(src); off += run {
			if copied(off, run) {
				continue
			}
			for at := off; at < min(off+run, len(src)); at += page {
				copied(at, page)
			}
		}
	})
}
