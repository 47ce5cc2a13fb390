package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/segment"
)

// withFullLog runs job on a closed, warm log of 256 MiB, for small and for large records.
func withFullLog(b *testing.B, job func(b *testing.B, dir string) error) {
	const total = 256 << 20
	for _, size := range []int{128, 4096} {
		b.Run(fmt.Sprintf("size=%d", size), func(b *testing.B) {
			dir, record := b.TempDir(), make([]byte, size)
			l, err := segment.Open(dir, segment.Options{Sync: segment.SyncNever})
			if err != nil {
				b.Fatal(err)
			}
			for n := 0; n < total && err == nil; n += size {
				_, err = l.Append(record)
			}
			err = errors.Join(err, l.Close())
			b.SetBytes(total)
			for b.Loop() {
				if err = errors.Join(err, job(b, dir)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkVerify(b *testing.B) {
	withFullLog(b, func(b *testing.B, dir string) error {
		_, err := admin.Verify(b.Context(), dir, admin.Options{})
		return err
	})
}

func BenchmarkBackup(b *testing.B) {
	withFullLog(b, func(b *testing.B, dir string) error {
		to := filepath.Join(dir, "copy")
		_, err := admin.Backup(b.Context(), dir, to, admin.Options{})
		b.StopTimer()
		defer b.StartTimer()
		return errors.Join(err, os.RemoveAll(to))
	})
}
