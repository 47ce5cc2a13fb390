package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/internal/storetest"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/segment"
)

// spoil flips a bit in each of the given payloads.
func (f image) spoil(numbers ...int) image {
	for _, n := range numbers {
		for _, data := range f {
			if at := bytes.Index(data, storetest.Payload(n)); at >= 0 {
				data[at] ^= 1
			}
		}
	}
	return f
}

func TestVerifyListsEveryProblemAndChangesNothing(t *testing.T) {
	f := made(t, format.Queue).spoil(2, 10, 11, 30) // All consumers have passed item 2.
	f[storetest.Segment(2)][50] ^= 1
	delete(f, storetest.Segment(4))
	clear(f["consumer-slow.cursor"])
	f["notes.txt"] = []byte("not ours")
	dir := f.write(t)
	report, err := admin.Verify(t.Context(), dir, admin.Options{})
	var got []string
	for _, p := range report.Problems {
		got = append(got, fmt.Sprint(p.File, " ", p.What, " ", min(p.Records.First, 100), " ", min(p.Records.Last, 100)))
	}
	want := []string{
		storetest.Segment(1) + " records cannot be read 10 11",
		storetest.Segment(1) + " records cannot be read 30 30",
		storetest.Segment(2) + " its header is damaged, or another file's 0 0",
		storetest.Segment(4) + " it is missing 0 0",
		storetest.Segment(4) + " records cannot be read 100 100",
		"consumer-slow.cursor it is damaged 0 0",
	}
	if !errors.Is(err, segment.ErrCorrupt) || !slices.Equal(got, want) {
		t.Errorf("%v:\n%s", err, strings.Join(got, "\n"))
	}
	if !reflect.DeepEqual(image(storetest.Files(t, dir)), f) {
		t.Error("the folder has changed")
	}
}

func TestALogKeepsItsNumbersThroughARepair(t *testing.T) {
	dir := made(t, format.Log).spoil(4, 10, 11, storetest.Records).write(t)
	outcome, err := admin.Repair(t.Context(), dir, admin.RepairOptions{})
	must(t, err)
	if want := []admin.Range{{4, 4}, {10, 11}, {storetest.Records, storetest.Records}}; !slices.Equal(outcome.Lost, want) {
		t.Errorf("lost %v", outcome.Lost)
	}
	if info, err := admin.Inspect(dir); err != nil || info.Records != outcome.Kept || info.Records != storetest.Records-7 {
		t.Errorf("%d records, %d kept, %v", info.Records, outcome.Kept, err)
	}
	l, err := segment.Open(dir, segment.Options{})
	must(t, err)
	defer l.Close()
	if _, err := l.Get(11); !errors.Is(err, segment.ErrNotFound) || !strings.Contains(err.Error(), "repair") {
		t.Errorf("a lost record: %v", err)
	}
	if data, err := l.Get(12); err != nil || !bytes.Equal(data, storetest.Payload(12)) {
		t.Errorf("the record behind it: %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := l.Wait(ended, storetest.Records); !errors.Is(err, context.Canceled) {
		t.Errorf("a reader at the last gap would spin: %v", err)
	}
	if seq, err := l.Append(nil); err != nil || seq != storetest.Records+1 {
		t.Errorf("appended as %d, %v", seq, err)
	}
	must(t, l.Wait(ended, storetest.Records))
	must(t, errors.Join(l.TruncateBack(11), l.TruncateFront(10), l.Close()))
	if s := storetest.MustRead(t, dir, format.Log); len(s.Records) != 0 || s.Facts["bounds"] != "10 11" {
		t.Errorf("cut down to a part of a gap: %v", s)
	}
}

func TestScatteredDamageDoesNotMakeALogGrow(t *testing.T) {
	var lost []int
	for n := 6; n < storetest.Records; n += 6 {
		lost = append(lost, n)
	}
	dir := made(t, format.Log).spoil(lost...).write(t)
	before, err := admin.Inspect(dir)
	must(t, err)
	_, err = admin.Repair(t.Context(), dir, admin.RepairOptions{})
	must(t, err)
	if after, err := admin.Inspect(dir); err != nil || after.DiskBytes > before.DiskBytes+64<<10 {
		t.Errorf("%d bytes have become %d, %v", before.DiskBytes, after.DiskBytes, err)
	}
}

func TestConsumersKeepTheirPlacesThroughARepair(t *testing.T) {
	const quick = storetest.Records/2 + 1 // the next item of that consumer
	for _, c := range []struct {
		lost       []int
		slow, fast int
		renumbered uint64
	}{{[]int{4, 5}, 6, quick, 0}, {[]int{4, 50, quick, 200}, 5, quick + 1, storetest.Records + 1}} {
		dir := made(t, format.Queue).spoil(c.lost...).write(t)
		outcome, err := admin.Repair(t.Context(), dir, admin.RepairOptions{})
		if err != nil || outcome.RenumberedFrom != c.renumbered {
			t.Fatalf("%+v, %v", outcome, err)
		}
		q, err := mmapqueue.Open(dir, mmapqueue.Options{})
		must(t, err)
		for name, want := range map[string]int{"slow": c.slow, "quick \x1b\xff": c.fast} {
			consumer, err := q.Consumer(name)
			must(t, err)
			if item, err := consumer.Peek(); err != nil || !bytes.Equal(item.Data, storetest.Payload(want)) {
				t.Errorf("without %v, %q gets %.8q, %v", c.lost, name, item.Data, err)
			}
		}
		must(t, q.Close())
	}
}

func TestRepairNamesTheTransactionsThatItDrops(t *testing.T) {
	dir := made(t, format.Journal).spoil(storetest.TxFrom + storetest.TxSize - 2).write(t)
	o, err := admin.Repair(t.Context(), dir, admin.RepairOptions{})
	must(t, err)
	if len(o.Dropped) != 1 || o.Dropped[0].Reason != "voided" || len(o.Dropped[0].Ops) != storetest.TxSize-1 ||
		o.Dropped[0].Ops[0] != (admin.Op{Kind: "put", ID: storetest.ID(storetest.TxFrom)}) {
		t.Errorf("%+v", o.Dropped)
	}
	f := made(t, format.Journal)
	last := f[storetest.Segment(6)]
	last[len(bytes.TrimRight(last, "\x00"))-1] ^= 1 // The last commit.
	if o, err = admin.Repair(t.Context(), f.write(t), admin.RepairOptions{}); err != nil || len(o.Dropped) != 1 || o.Dropped[0].Reason != "unfinished" {
		t.Errorf("%+v, %v", o.Dropped, err)
	}
}

func TestRepairRefusesAndChangesNothing(t *testing.T) {
	refused := func(dir string, want error) {
		t.Helper()
		before := storetest.Files(t, dir)
		if _, err := admin.Repair(t.Context(), dir, admin.RepairOptions{}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		if !reflect.DeepEqual(before, storetest.Files(t, dir)) {
			t.Errorf("%v: the folder has changed", want)
		}
	}
	refused(t.TempDir(), os.ErrNotExist)
	refused(made(t, format.Log).write(t), nil)

	raft := made(t, format.Raft)
	delete(raft, folder.StableName)
	refused(raft.write(t), segment.ErrCorrupt)

	dir := made(t, format.Queue).spoil(9).write(t)
	for _, opts := range []mmapqueue.Options{{}, {ConsumeOnly: true}} {
		q, err := mmapqueue.Open(dir, opts)
		must(t, err)
		_, err = q.Consumer("slow")
		must(t, err)
		if _, err := admin.Repair(t.Context(), dir, admin.RepairOptions{}); !errors.Is(err, segment.ErrLocked) {
			t.Errorf("beside %+v: %v", opts, err)
		}
		must(t, q.Close())
	}
}

func TestRepairOnAFullDiskCanBuildElsewhere(t *testing.T) {
	f := made(t, format.Log).spoil(9)
	d := f.mount()
	defer closeDisk(t, d)
	d.SetCapacity(d.Used() + 100<<10)
	if _, err := admin.Repair(t.Context(), d.Path("s"), admin.RepairOptions{}); !errors.Is(err, segment.ErrNoSpace) {
		t.Fatal(err)
	}
	to := filepath.Join(t.TempDir(), "mended")
	_, err := admin.Repair(t.Context(), d.Path("s"), admin.RepairOptions{To: to})
	must(t, err)
	if len(storetest.MustRead(t, to, format.Log).Records) != storetest.Records-4 || len(d.Snapshot().Files()) != len(f) {
		t.Error("the copy lacks records, or the first try left files")
	}
}

// crashesDuring returns what a kill and a power cut would leave before each change that job makes, and after it.
func crashesDuring(d *simdisk.Disk, job func()) []*simdisk.Image {
	var mu sync.Mutex
	var moments []*simdisk.Image
	d.SetHook(func(simdisk.Call) error {
		mu.Lock()
		defer mu.Unlock()
		moments = append(moments, d.Snapshot())
		return nil
	})
	job()
	d.SetHook(nil)
	rng := rand.New(rand.NewPCG(1, 2))
	var crashes []*simdisk.Image
	for _, im := range slices.Compact(moments) {
		crashes = append(crashes, im, im.Cut(rng))
	}
	return append(crashes, d.Snapshot().Synced())
}

func TestRepairSurvivesACrashAtEachStep(t *testing.T) {
	for _, kind := range []format.Kind{format.Log, format.Queue, format.Journal} {
		damaged := made(t, kind).spoil(50)
		d := damaged.mount()
		var want admin.Outcome
		crashes := crashesDuring(d, func() {
			var err error
			want, err = admin.Repair(t.Context(), d.Path("s"), admin.RepairOptions{})
			must(t, err)
		})
		mended := storetest.MustRead(t, d.Path("s"), kind)
		closeDisk(t, d)
		unfinished := 0
		for i, im := range crashes {
			d := im.Mount()
			_, before := admin.Verify(t.Context(), d.Path("s"), admin.Options{})
			switch {
			case errors.Is(before, admin.ErrUnfinished):
				if _, err := storetest.Read(d.Path("s"), kind); !errors.Is(err, admin.ErrUnfinished) {
					t.Fatalf("%v, crash %d: it opens in the middle: %v", kind, i, err)
				}
				unfinished++
			case before != nil && (i == len(crashes)-1 || !reflect.DeepEqual(imageOn(d, "s"), damaged)):
				t.Fatalf("%v, crash %d: neither mended nor as it was: %v", kind, i, before)
			case before != nil && i%16 != 0: // All that it has left is a draft.
				closeDisk(t, d)
				continue
			}
			got, err := admin.Repair(t.Context(), d.Path("s"), admin.RepairOptions{})
			if err != nil || before != nil && !slices.Equal(got.Lost, want.Lost) {
				t.Fatalf("%v, crash %d: %+v, %v", kind, i, got, err)
			}
			originals := imageOn(d, "s/originals-1")
			for name, data := range damaged {
				if len(data) > 0 && !bytes.Equal(data, originals[name]) {
					t.Fatalf("%v, crash %d: the original of %s is gone", kind, i, name)
				}
			}
			if !reflect.DeepEqual(storetest.MustRead(t, d.Path("s"), kind), mended) {
				t.Fatalf("%v, crash %d: another store came of it", kind, i)
			}
			closeDisk(t, d)
		}
		if unfinished == 0 {
			t.Errorf("%v: no crash fell into the swap", kind)
		}
	}
}

// failEach runs job on a copy of f again and again, and each time another call to the disk fails.
func failEach(t *testing.T, f image, job func(*simdisk.Disk) error, judge func(*simdisk.Disk, error)) {
	for n, failed := int64(1), true; failed; n++ {
		d := f.mount()
		var calls atomic.Int64
		d.SetHook(func(c simdisk.Call) error {
			if (c.IsSync() || slices.Contains([]string{"Create", "Rename", "MakeDir"}, c.Op)) && calls.Add(1) == n {
				return simdisk.ErrIO
			}
			return nil
		})
		err := job(d)
		d.SetHook(nil)
		failed = calls.Load() >= n
		judge(d, err)
		closeDisk(t, d)
	}
}

func TestRepairSurvivesEachFailingCall(t *testing.T) {
	repair := func(d *simdisk.Disk) error {
		_, err := admin.Repair(t.Context(), d.Path("s"), admin.RepairOptions{})
		return err
	}
	failEach(t, made(t, format.Log).spoil(50), repair, func(d *simdisk.Disk, err error) {
		if err != nil {
			must(t, repair(d))
		}
		if n := len(storetest.MustRead(t, d.Path("s"), format.Log).Records); n != storetest.Records-4 {
			t.Fatalf("%d records are left after %v", n, err)
		}
	})
}

// With only its oldest slot left, a manifest knows of no record, and a flipped bit looks like a torn tail.
func TestARottenManifestDoesNotPassForACrash(t *testing.T) {
	f := made(t, format.Log).spoil(9)
	clear(f[manifest][:3*format.SlotSize])
	dir := f.write(t)
	if _, err := storetest.Read(dir, format.Log); !errors.Is(err, segment.ErrCorrupt) {
		t.Fatalf("open: %v", err)
	}
	if _, err := admin.Backup(t.Context(), dir, t.TempDir(), admin.Options{}); !errors.Is(err, segment.ErrCorrupt) {
		t.Errorf("backup: %v", err)
	}
	if o, err := admin.Repair(t.Context(), dir, admin.RepairOptions{}); err != nil || o.Kept != storetest.Records-1 {
		t.Errorf("%+v, %v", o, err)
	}
}
