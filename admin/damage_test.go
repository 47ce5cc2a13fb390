package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/crashtest"
	"github.com/shale/shale/internal/folder"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/storetest"
	"github.com/shale/shale/segment"
)

// harm damages one file, most often where it hurts most, and says how.
func (f image) harm(rng *rand.Rand) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(name string) bool {
		return len(f[name]) == 0 || name == folder.StableName // Its loss is refused.
	})
	name := names[rng.IntN(len(names))]
	if rng.IntN(6) == 0 && len(f[manifest]) > 0 {
		name = manifest
	}
	data := f[name]
	from := rng.IntN(len(data))
	if rng.IntN(2) == 0 {
		from = rng.IntN(min(len(data), format.Start))
	}
	to := min(from+1+rng.IntN(5000), len(data))
	how := []string{"flip", "zero", "garble", "cut", "delete"}[rng.IntN(5)]
	switch how {
	case "flip":
		data[from] ^= 1 << rng.IntN(8)
	case "zero":
		clear(data[from:to])
	case "garble":
		for i := from; i < to; i++ {
			data[i] = byte(rng.Uint32())
		}
	case "cut":
		f[name] = data[:from]
	case "delete":
		delete(f, name)
	}
	return fmt.Sprintf("%s %s %d-%d", how, name, from, to)
}

// spared reports whether the stored form of a payload is the same in both folders.
func spared(before, after image, kind format.Kind, payload string) bool {
	ahead, behind := format.RecordHeaderSize, 0
	if kind == format.Journal || kind == format.TTL {
		ahead, behind = 80, 64 // The entry's own fields, and a commit.
	}
	for name, data := range before {
		if at := bytes.Index(data, []byte(payload)); at >= 0 {
			from, to := max(at-ahead, 0), min((at+len(payload)+7)&^7+behind, len(data))
			return len(after[name]) >= to && bytes.Equal(data[from:to], after[name][from:to])
		}
	}
	panic("no file holds the payload")
}

// numberOf returns the n of storetest.Payload(n), or 0.
func numberOf(r storetest.Record) int {
	digits, _, _ := strings.Cut(strings.TrimPrefix(r.Data, "<"), ">")
	n, _ := strconv.Atoi(digits)
	return n
}

// checkRepair repairs damaged, and holds the result against the sound store that it was.
func checkRepair(t *testing.T, sound, damaged image, kind format.Kind, want storetest.State) (admin.Outcome, error) {
	d := damaged.mount()
	defer closeDisk(t, d)
	dir := d.Path("s")
	dry, err := admin.Repair(t.Context(), dir, admin.RepairOptions{DryRun: true})
	if err != nil {
		return dry, err
	}
	if !reflect.DeepEqual(imageOn(d, "s"), damaged) {
		return dry, errors.New("the dry run changed the folder")
	}
	outcome, err := admin.Repair(t.Context(), dir, admin.RepairOptions{})
	if dry.Originals = outcome.Originals; err != nil || !reflect.DeepEqual(dry, outcome) {
		return outcome, fmt.Errorf("the dry run said %+v, and the repair %+v, %w", dry, outcome, err)
	}
	for name, data := range imageOn(d, "s/originals-1") {
		if name != "report.json" && !bytes.Equal(data, damaged[name]) {
			return outcome, fmt.Errorf("the original of %s has changed", name)
		}
	}
	if report, err := admin.Verify(t.Context(), dir, admin.Options{}); err != nil {
		return outcome, fmt.Errorf("after the repair: %v: %w", report.Problems, err)
	}
	got, err := storetest.Read(dir, kind)
	if err != nil {
		return outcome, err
	}
	return outcome, compare(want, got, kind, outcome, func(payload string) bool { return spared(sound, damaged, kind, payload) })
}

func compare(want, got storetest.State, kind format.Kind, outcome admin.Outcome, spared func(string) bool) error {
	found, last := map[int]storetest.Record{}, 0
	for _, r := range got.Records {
		n := numberOf(r)
		if n == 0 && r.Data == "" {
			continue
		}
		if r.Data != string(storetest.Payload(n)) || kind != format.TTL && n <= last {
			return fmt.Errorf("%s holds what was never written there", r.Name)
		}
		found[n], last = r, n
	}
	says := func(text string) bool {
		return slices.ContainsFunc(outcome.Problems, func(p admin.Problem) bool { return strings.Contains(p.String(), text) })
	}
	if says("earlier use") { // The one case in which intact records are given up.
		return nil
	}
	vague := says(manifest) || says("guess")
	txOf := func(n int) (all []int) {
		first, size := n, 1
		if kind == format.Journal && n >= storetest.TxFrom {
			first, size = n-(n-storetest.TxFrom)%storetest.TxSize, storetest.TxSize
		}
		for i := range size {
			all = append(all, first+i)
		}
		return all
	}
	for _, r := range want.Records {
		n := numberOf(r)
		if n == 0 {
			continue
		}
		_, kept := found[n]
		_, firstKept := found[txOf(n)[0]]
		isListed := slices.ContainsFunc(outcome.Lost, func(l admin.Range) bool { return l.First <= uint64(n) && uint64(n) <= l.Last })
		numbered := kind != format.Journal && kind != format.TTL
		switch {
		case kept != firstKept:
			return fmt.Errorf("record %d has parted from its transaction", n)
		case !kept && vague && n%2 == 1 && (kind == format.Log || kind == format.Raft) && !spared(string(storetest.Payload(n+1))):
			// Half a batch at the end of a log without its manifest may be a torn one.
		case !kept && !slices.ContainsFunc(txOf(n), func(i int) bool { return !spared(string(storetest.Payload(i))) }):
			return fmt.Errorf("record %d was intact, and is lost", n)
		case kept && found[n].Name != r.Name && outcome.RenumberedFrom == 0 && !vague:
			return fmt.Errorf("record %s has become %s", r.Name, found[n].Name)
		case numbered && !vague && kept == isListed:
			return fmt.Errorf("record %d: kept is %v, and the list of losses is %v", n, kept, outcome.Lost)
		}
	}
	return nil
}

func TestRepairKeepsAllThatRandomDamageSpared(t *testing.T) {
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		sound := made(t, kind)
		want := stateOf(t, sound, kind)
		for seed := range uint64(*rounds) {
			rng, damaged := rand.New(rand.NewPCG(seed, uint64(kind))), sound.clone()
			var story []string
			for range 1 + rng.IntN(4) {
				story = append(story, damaged.harm(rng))
			}
			if _, err := checkRepair(t, sound, damaged, kind, want); err != nil {
				t.Errorf("seed %d, %q: %v", seed, story, err)
			}
		}
	})
}

func TestRepairLosesNothingWithTheManifestOrHeaders(t *testing.T) {
	wipe := func(ids ...int) func(image) {
		return func(f image) {
			for _, id := range ids {
				clear(f[storetest.Segment(id)][:format.Start])
			}
		}
	}
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		sound, other := made(t, kind), made(t, kind)
		want := stateOf(t, sound, kind)
		for name, harm := range map[string]func(image){
			"no manifest":             func(f image) { delete(f, manifest) },
			"another's manifest":      func(f image) { f[manifest] = other[manifest] },
			"one header":              wipe(2),
			"all headers":             wipe(1, 2, 3, 4, 5),
			"manifest, all but first": func(f image) { wipe(2, 3, 4, 5)(f); clear(f[manifest]) },
			"swapped files": func(f image) {
				f[storetest.Segment(2)], f[storetest.Segment(4)] = f[storetest.Segment(4)], f[storetest.Segment(2)]
			},
			"another's file behind the end": func(f image) { f[storetest.Segment(40)] = other[storetest.Segment(1)] },
		} {
			damaged := sound.clone()
			harm(damaged)
			d := damaged.mount()
			outcome, err := admin.Repair(t.Context(), d.Path("s"), admin.RepairOptions{})
			if err != nil || len(outcome.Problems) == 0 || len(outcome.Lost) > 0 {
				t.Fatalf("%s: %+v, %v", name, outcome, err)
			}
			got := storetest.MustRead(t, d.Path("s"), kind)
			if closeDisk(t, d); kind == format.Log || kind == format.Raft { // Only the manifest knew the front.
				got.Records, got.Facts["bounds"] = got.Records[len(got.Records)-len(want.Records):], want.Facts["bounds"]
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %d records and %q, want %d and %q", name, len(got.Records), got.Facts, len(want.Records), want.Facts)
			}
		}
	})
}

func readLog(l *segment.Log) (crashtest.State, error) {
	state := crashtest.State{}
	first, _ := l.Bounds()
	return state, l.View(first, func(r segment.Record) bool {
		state[fmt.Sprint(r.Seq)] = crashtest.Digest(r.Data)
		return true
	})
}

// churningLog reuses its files, and is cut at both ends.
func churningLog(mode segment.SyncMode, level crashtest.Level) crashtest.Subject[*segment.Log] {
	return crashtest.Subject[*segment.Log]{
		Steps: 50,
		Open: func(dir string) (*segment.Log, error) {
			opts := storetest.Storage
			opts.Sync = mode
			return segment.Open(dir, opts)
		},
		Read: readLog,
		Step: func(l *segment.Log, r *crashtest.Run) error {
			first, next := l.Bounds()
			drop := func(from, to uint64, call func() error) error {
				change := crashtest.State{}
				for seq := from; seq < to; seq++ {
					change[fmt.Sprint(seq)] = ""
				}
				// The front and the records become durable apart, and the first Sync spares the model that.
				return errors.Join(r.Sync(l.Sync), r.Do(change, crashtest.Cached, call), r.Sync(l.Sync))
			}
			switch {
			case next-first > 24:
				return drop(first, first+8, func() error { return l.TruncateFront(first + 8) })
			case next-first > 4 && r.IntN(16) == 0:
				return drop(next-2, next, func() error { return l.TruncateBack(next - 2) })
			}
			data := r.Bytes(9000)
			return r.Do(crashtest.State{fmt.Sprint(next): crashtest.Digest(data)}, level,
				func() error { _, err := l.Append(data); return err })
		},
	}
}

func TestWhatACrashLeavesIsNoDamage(t *testing.T) {
	for mode, level := range map[segment.SyncMode]crashtest.Level{segment.SyncAlways: crashtest.Durable, segment.SyncNever: crashtest.Cached} {
		s := churningLog(mode, level)
		open := s.Open
		s.Steps, s.Open = 36, func(dir string) (*segment.Log, error) {
			if report, err := admin.Verify(context.Background(), dir, admin.Options{}); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("%v: %w", report.Problems, err)
			}
			return open(dir)
		}
		t.Run(mode.String(), s.Cuts)
	}
}

// The crash kit also swaps and duplicates files, and puts back stale ones.
func TestVerifyAndRepairAgreeWithTheLogOnEachHarm(t *testing.T) {
	s := churningLog(segment.SyncAlways, crashtest.Durable)
	readAt := func(dir string) (crashtest.State, error) {
		l, err := s.Open(dir)
		if err != nil {
			return nil, err
		}
		state, err := readLog(l)
		return state, errors.Join(err, l.Close())
	}
	s.Damage(t, func(dir string, h crashtest.Harm, want crashtest.State) error {
		outcome, err := admin.Repair(context.Background(), dir, admin.RepairOptions{})
		if err != nil {
			return err
		}
		if _, err := admin.Verify(context.Background(), dir, admin.Options{}); err != nil {
			return err
		}
		got, err := readAt(dir)
		for seq, digest := range want {
			n, _ := strconv.ParseUint(seq, 10, 64)
			isListed := slices.ContainsFunc(outcome.Lost, func(l admin.Range) bool { return l.First <= n && n <= l.Last })
			withManifest := h.Kind == "swap" && strings.Contains(h.String(), manifest)
			if err == nil && got[seq] != digest && (got[seq] != "" || !isListed && !withManifest) {
				err = fmt.Errorf("record %s is %q after %+v", seq, got[seq], outcome)
			}
		}
		if err == nil && h.Kind == "flip" && len(got) < len(want)-1 {
			err = fmt.Errorf("one bit cost %v", outcome.Lost)
		}
		return err
	})
}
