package mmapqueue

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shale/shale/internal/disk"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/simdisk"
	"github.com/shale/shale/segment"
)

const cursorFile = "q/consumer.cursor"

func wordOf(files map[string][]byte) []byte { return files[cursorFile][format.StepOffset:][:8] }

func firstIn(t *testing.T, files map[string][]byte) uint64 {
	return stats(t, open(t, mount(t, simdisk.ImageOf(files)).Path("q"), readOnly)).First
}

func TestATornOrRottenStepSkipsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		consumer(t, q, "slow")
		check(t, errOf(q.AddBatch(make([][]byte, 600))), q.Remove(10), q.Sync(), q.Remove(265))
		earlier := wordOf(d.Snapshot().Files())
		check(t, q.Remove(266))
		files := d.Snapshot().Files()
		word, whole := wordOf(files), slices.Clone(wordOf(files))
		want := func(first uint64) {
			t.Helper()
			wantConsumers(t, open(t, mount(t, simdisk.ImageOf(files)).Path("q"), readOnly), "@"+number(first), "slow@1")
			copy(word, whole)
		}
		want(267) // as after a kill
		for bit := range 64 {
			word[bit/8] ^= 1 << (bit % 8)
			want(11)
		}
		for at := 1; at < 7; at++ {
			copy(word, earlier[:at])
			want(11)
		}
	})
}

// A power cut can keep a step and lose both the value that it counts from and the items.
func TestAStepDoesNotOutliveItsBase(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{})
		fill(t, q, 9, 10)
		check(t, errOf(q.Peek()), q.Close())
		files := d.Snapshot().Files()
		q = open(t, d.Path("q"), consumeOnly)
		check(t, q.unnamed.Seek(3), q.Remove(7))
		copy(wordOf(files), wordOf(d.Snapshot().Files()))

		d = mount(t, simdisk.ImageOf(files))
		check(t, open(t, d.Path("q"), consumeOnly).unnamed.Seek(3))
		if first := firstIn(t, d.Snapshot().Files()); first != 3 {
			t.Fatalf("the consumer is at %d after a Seek to 3", first)
		}
	})
}

func TestARemovalMayLeapAnyDistance(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		const far = math.MaxUint32 + 10
		q := open(t, d.Path("q"), Options{})
		other := open(t, d.Path("q"), consumeOnly)
		check(t, errOf(other.Consumer("")), q.log.Reset(far), errOf(q.AddBatch(make([][]byte, 3))), other.Remove(far))
		if first := firstIn(t, d.Snapshot().Files()); first != far+1 {
			t.Fatalf("the consumer is at %d", first)
		}
	})
}

// Peek has three ways: to the newest item, to copies that were read ahead, and through the log.
func TestPeekAgreesWithAModel(t *testing.T) {
	for _, storage := range []segment.Options{durable, unsynced} {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			const maxItems = 40
			q, rng := open(t, d.Path("q"), Options{Storage: storage, MaxItems: maxItems, DropOldest: true}), rand.New(rand.NewPCG(1, 2))
			first, sizes := uint64(1), []int{0}
			var kept []Item
			for range 1000 {
				for range []int{0, 1, 1, 1, 1, 1, 2, 9, 45}[rng.IntN(9)] {
					sizes = append(sizes, rng.IntN(1<<rng.IntN(13)))
					fill(t, q, 1, sizes[len(sizes)-1])
				}
				end := uint64(len(sizes))
				for first = max(first, max(end, maxItems)-maxItems); rng.IntN(8) > 0; {
					item, err := q.Peek()
					if first == end {
						wantErr(t, err, ErrEmpty)
						break
					}
					if check(t, err); item.Seq != first || !bytes.Equal(item.Data, payload(first, sizes[first])) || item.Data == nil {
						t.Fatalf("got item %d as %.20q, want item %d", item.Seq, item.Data, first)
					}
					clear(item.Data[:cap(item.Data)]) // It is the caller's.
					if kept = append(kept, item); rng.IntN(10) > 0 {
						first = min(first+1+uint64(rng.IntN(20)/19), end)
						check(t, q.Remove(first-1))
					}
				}
			}
			for _, item := range kept {
				if len(bytes.Trim(item.Data, "\x00")) > 0 {
					t.Fatalf("item %d has changed in the caller's hands", item.Seq)
				}
			}
		})
	}
}

func TestPeekChecksTheNewestItem(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		q := open(t, d.Path("q"), Options{Storage: unsynced})
		fill(t, q, 1, 20)
		check(t, errOf(q.Peek()), q.Remove(1))
		fill(t, q, 1, 20)
		f, err := q.log.FS.Open(q.log.SegmentPath(1), true)
		check(t, err)
		f.Bytes()[bytes.Index(f.Bytes(), payload(2, 20))]++
		check(t, f.Close())
		wantErr(t, errOf(q.Peek()), segment.ErrCorrupt)
	})
}

// At each of the Seek's calls to the disk in turn, the slowest consumer goes on in the producer.
func TestABackwardSeekIsKeptOrRefused(t *testing.T) {
	var kept, refused int
	for moment, came := int32(1), true; came; moment++ {
		simulate(t, func(t *testing.T, d *simdisk.Disk) {
			q := open(t, d.Path("q"), Options{Storage: durable})
			slow, a := consumer(t, q, "slow"), consumer(t, open(t, d.Path("q"), consumeOnly), "a")
			fill(t, q, 9, 10)
			check(t, a.Remove(8))
			var calls atomic.Int32
			d.SetHook(func(simdisk.Call) error {
				if calls.Add(1) == moment {
					check(t, slow.Remove(9), errOf(q.roster.Release()))
				}
				return nil
			})
			a.queue.roster.Doubt()
			err := a.Seek(2)
			if came = calls.Load() >= moment; errors.Is(err, segment.ErrNotFound) {
				wantItems(t, a, 9, 9)
				refused++
			} else {
				check(t, err)
				wantItems(t, a, 2, 9)
				kept++
			}
			d.SetHook(nil)
		})
	}
	if kept < 2 || refused == 0 {
		t.Fatalf("%d were kept and %d refused", kept, refused)
	}
}

// A watched disk tells of each lock that is let go.
type watched struct {
	disk.FS
	closed atomic.Pointer[func()]
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

func (w *watched) Watch(_ string, closed func()) (io.Closer, error) {
	w.closed.Store(&closed)
	return closerFunc(func() error { w.closed.Store(nil); return nil }), nil
}

func (w *watched) Lock(path string) (io.Closer, error) {
	lock, err := w.FS.Lock(path)
	if err != nil {
		return nil, err
	}
	return closerFunc(func() error {
		if closed := w.closed.Load(); closed != nil {
			go (*closed)()
		}
		return lock.Close()
	}), nil
}

func TestAnIdleProducerSleepsUntilAnotherProcessDrainsIt(t *testing.T) {
	simulate(t, func(t *testing.T, d *simdisk.Disk) {
		fs := &watched{FS: disk.At(d.Path("q"))}
		t.Cleanup(disk.Mount(d.Path("q"), fs))
		q := open(t, d.Path("q"), Options{Storage: durable})
		wantAsleep := func() {
			t.Helper()
			idle(time.Minute)
			var calls []string
			d.SetHook(func(c simdisk.Call) error { calls = append(calls, c.String()); return nil })
			if idle(time.Hour); len(calls) > 0 {
				t.Fatalf("%d calls to the disk while idle: %.100s", len(calls), strings.Join(calls, ", "))
			}
			d.SetHook(nil)
		}
		fill(t, q, 100, 10<<10)
		wantAsleep()
		other := open(t, d.Path("q"), consumeOnly)
		for _, seq := range []uint64{1, 50, 99} {
			check(t, other.Remove(seq))
			if idle(3 * time.Second); d.Used() > int64(100-seq)*11<<10+300<<10 {
				t.Errorf("%d items take %d bytes", 100-seq, d.Used())
			}
			wantAsleep()
		}
		if fs.closed.Load() != nil {
			t.Error("the watch outlives the backlog")
		}
	})
}
