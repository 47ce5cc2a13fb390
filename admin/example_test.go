package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleBackup() {
	root, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(root)) }()
	q, err := mmapqueue.Open(filepath.Join(root, "events"), mmapqueue.Options{})
	check(err)
	defer q.Close()
	_, err = q.Add([]byte("signed up"))
	check(err)

	// The queue stays open, and could take adds meanwhile.
	_, err = admin.Backup(context.Background(), q.Path(), filepath.Join(root, "copy"), admin.Options{})
	check(err)

	info, err := admin.Inspect(filepath.Join(root, "copy"))
	check(err)
	fmt.Println(info.Kind, info.Records)
	// Output: queue 1
}

func ExampleRepair() {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	l, err := segment.Open(dir, segment.Options{})
	check(err)
	_, err = l.AppendBatch([][]byte{[]byte("one"), []byte("two")})
	check(errors.Join(err, l.Close()))
	check(os.Remove(filepath.Join(dir, "shale.manifest")))

	ctx := context.Background()
	report, err := admin.Verify(ctx, dir, admin.Options{})
	if errors.Is(err, segment.ErrCorrupt) {
		fmt.Println(report.Problems[0])
		outcome, err := admin.Repair(ctx, dir, admin.RepairOptions{})
		check(err)
		fmt.Println("kept", outcome.Kept, "lost", outcome.Lost)
	}
	// Output:
	// shale.manifest: it is missing
	// kept 2 lost []
}
