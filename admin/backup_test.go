package admin_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/internal/storetest"
	"github.com/shale/shale/internal/upkeep"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
	"github.com/shale/shale/txjournal"
)

func TestBackupCopiesEachKindAndOverwritesNothing(t *testing.T) {
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		f := made(t, kind)
		dir, to := f.write(t), filepath.Join(crashtest.TempDir(t), "a", "b")
		var done, total int64
		_, err := admin.Backup(t.Context(), dir, to, admin.Options{Progress: func(d, t int64) { done, total = d, t }})
		if must(t, err); done == 0 || done != total {
			t.Errorf("progress ended at %d of %d", done, total)
		}
		copied := storetest.Files(t, to)
		if _, err := admin.Backup(t.Context(), dir, to, admin.Options{}); !errors.Is(err, fs.ErrExist) {
			t.Errorf("a second backup: %v", err)
		}
		if !reflect.DeepEqual(copied, storetest.Files(t, to)) || !reflect.DeepEqual(f, image(storetest.Files(t, dir))) {
			t.Error("a folder has changed")
		}
		if !reflect.DeepEqual(storetest.MustRead(t, to, kind), stateOf(t, f, kind)) {
			t.Error("the copy differs")
		}
	})
}

func TestBackupCopiesDamageAndSaysSo(t *testing.T) {
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		f := made(t, kind).spoil(9)
		delete(f, storetest.Segment(3))
		dir, to := f.write(t), t.TempDir()
		want, _ := admin.Verify(t.Context(), dir, admin.Options{})
		got, err := admin.Backup(t.Context(), dir, to, admin.Options{})
		if !errors.Is(err, segment.ErrCorrupt) || !reflect.DeepEqual(got, want) {
			t.Errorf("%v, %v; want %v", got, err, want)
		}
	})
}

func TestABackupThatWasCutShortDoesNotOpen(t *testing.T) {
	f := made(t, format.Queue)
	want, d := stateOf(t, f, format.Queue), f.mount()
	backup := func(d *simdisk.Disk) error {
		_, err := admin.Backup(t.Context(), d.Path("s"), d.Path("to"), admin.Options{})
		return err
	}
	crashes := crashesDuring(d, func() { must(t, backup(d)) })
	closeDisk(t, d)
	for i, im := range crashes {
		d := im.Mount()
		empty := len(imageOn(d, "to")) == 0
		_, err := admin.Repair(t.Context(), d.Path("to"), admin.RepairOptions{})
		if err == nil || i == len(crashes)-1 {
			if !reflect.DeepEqual(storetest.MustRead(t, d.Path("to"), format.Queue), want) {
				t.Fatalf("crash %d left a part that passes for the whole", i)
			}
		} else if !errors.Is(err, admin.ErrUnfinished) && (!empty || !errors.Is(err, fs.ErrNotExist)) {
			t.Fatalf("crash %d: %v", i, err)
		}
		closeDisk(t, d)
	}
	failEach(t, f, backup, func(d *simdisk.Disk, err error) {
		if _, openErr := admin.Inspect(d.Path("to")); (err == nil) != (openErr == nil) {
			t.Fatalf("the backup gave %v, and its folder %v", err, openErr)
		}
	})
}

func TestACanceledJobLeavesNothing(t *testing.T) {
	f := made(t, format.Log).spoil(9)
	dir, to := f.write(t), filepath.Join(t.TempDir(), "to")
	ctx, cancel := context.WithCancel(t.Context())
	opts := admin.Options{Progress: func(_, _ int64) { cancel() }}
	_, backupErr := admin.Backup(ctx, dir, to, opts)
	_, verifyErr := admin.Verify(ctx, dir, opts)
	_, repairErr := admin.Repair(ctx, dir, admin.RepairOptions{})
	for _, err := range []error{backupErr, verifyErr, repairErr} {
		if !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	}
	if _, err := os.Stat(to); !errors.Is(err, fs.ErrNotExist) || !reflect.DeepEqual(f, image(storetest.Files(t, dir))) {
		t.Errorf("something is left: %v", err)
	}
}

// besideWriter calls step without pause, and meanwhile inspects, verifies and copies the store.
func besideWriter(t *testing.T, dir string, step func(n int) error, checkCopy func(dir string)) {
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	var pause sync.Mutex
	wg.Go(func() {
		for n := 1; ctx.Err() == nil; n++ {
			pause.Lock()
			err := step(n)
			if pause.Unlock(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	copies := t.TempDir()
	for i := range *rounds {
		if info, err := admin.Inspect(dir); err != nil || info.Damaged {
			t.Fatalf("inspect: %+v, %v", info, err)
		}
		if report, err := admin.Verify(ctx, dir, admin.Options{}); err != nil {
			t.Fatalf("verify: %v, %v", report.Problems, err)
		}
		to := filepath.Join(copies, strconv.Itoa(i))
		report, err := admin.Backup(ctx, dir, to, admin.Options{})
		if errors.Is(err, upkeep.ErrOvertaken) {
			pause.Lock()
			report, err = admin.Backup(ctx, dir, to, admin.Options{})
			pause.Unlock()
		}
		if err != nil {
			t.Fatalf("backup: %v, %v", report.Problems, err)
		}
		checkCopy(to)
		must(t, os.RemoveAll(to))
	}
}

func TestABackupThatIsAlwaysOvertakenEnds(t *testing.T) {
	d := simdisk.New()
	defer d.Close()
	l, err := segment.Open(d.Path("log"), segment.Options{})
	must(t, err)
	defer l.Close()
	var writing atomic.Bool
	replace := func() error {
		defer writing.Store(false)
		reset := l.Reset(1)
		_, err := l.Append(nil)
		return errors.Join(reset, err)
	}
	must(t, replace())
	d.SetHook(func(c simdisk.Call) error {
		if c.Op == "Open" && strings.HasSuffix(c.Path, ".seg") && !writing.Swap(true) {
			return replace()
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := admin.Backup(ctx, d.Path("log"), d.Path("copy"), admin.Options{}); !errors.Is(err, upkeep.ErrOvertaken) {
		t.Fatalf("got %v", err)
	}
	if _, err := disk.At(d.Path("copy")).Size(d.Path("copy")); err == nil {
		t.Fatal("the unfinished copy is left")
	}
}

func TestBesideAQueueThatRollsAndReusesItsFiles(t *testing.T) {
	const backlog = 150
	dir := t.TempDir()
	q, err := mmapqueue.Open(dir, mmapqueue.Options{Storage: storetest.Storage})
	must(t, err)
	defer q.Close()
	besideWriter(t, dir, func(n int) error {
		_, err := q.Add(storetest.Payload(n))
		return errors.Join(err, q.Remove(uint64(max(n-backlog, 0))))
	}, func(dir string) {
		items := storetest.MustRead(t, dir, format.Queue).Records
		for _, item := range items {
			if n, _ := strconv.Atoi(item.Name); item.Data != string(storetest.Payload(n)) {
				t.Fatalf("item %d is wrong", n)
			}
		}
		if len(items) > 0 && len(items) < backlog && items[0].Name != "1" {
			t.Fatalf("the queue never held only the %d items from %s", len(items), items[0].Name)
		}
	})
}

func TestBesideALogThatIsCutAtBothEnds(t *testing.T) {
	dir := t.TempDir()
	l, err := segment.Open(dir, storetest.Storage)
	must(t, err)
	defer l.Close()
	besideWriter(t, dir, func(n int) error {
		first, next := l.Bounds()
		if n%500 == 0 {
			return l.TruncateBack(next - 70)
		}
		_, err := l.Append(storetest.Payload(int(next)))
		return errors.Join(err, l.TruncateFront(max(first+200, next)-200))
	}, func(dir string) {
		for _, r := range storetest.MustRead(t, dir, format.Log).Records {
			if n, _ := strconv.Atoi(r.Name); r.Data != string(storetest.Payload(n)) {
				t.Fatalf("record %d is wrong", n)
			}
		}
	})
}

func TestBesideAJournalThatCompacts(t *testing.T) {
	const accounts = 100
	dir := t.TempDir()
	j, err := txjournal.Open(dir, txjournal.Options{Storage: storetest.Storage})
	must(t, err)
	defer j.Close()
	var balances [accounts]int64
	value := func(id int) []byte {
		return append(binary.AppendVarint(nil, balances[id]), bytes.Repeat([]byte{0}, 1000)...)
	}
	besideWriter(t, dir, func(n int) error {
		from, to := n%accounts, (n*7+1)%accounts
		balances[from] -= int64(n)
		balances[to] += int64(n)
		tx := j.Begin()
		return errors.Join(tx.Put(uint64(from), value(from)), tx.Put(uint64(to), value(to)), tx.Commit())
	}, func(dir string) {
		var sum int64
		for _, r := range storetest.MustRead(t, dir, format.Journal).Records {
			balance, _ := binary.Varint([]byte(r.Data))
			sum += balance
		}
		if sum != 0 {
			t.Fatalf("the copy's accounts add up to %d", sum)
		}
	})
}
