package command

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/shale/shale/admin"
	"github.com/shale/shale/internal/format"
	"github.com/shale/shale/internal/storetest"
	"github.com/shale/shale/mmapqueue"
	"github.com/shale/shale/txjournal"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func madeStore(t *testing.T, kind format.Kind) (dir string) {
	dir = t.TempDir()
	storetest.Make(t, dir, kind)
	return dir
}

// spoil flips a bit in each of the given payloads.
func spoil(t *testing.T, dir string, numbers ...int) {
	for name, data := range storetest.Files(t, dir) {
		for _, n := range numbers {
			if at := bytes.Index(data, storetest.Payload(n)); at >= 0 {
				data[at] ^= 1
				must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
			}
		}
	}
}

func mustPrint(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(out, part) {
			t.Errorf("%q is not in:\n%.2000s", part, out)
		}
	}
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func isControl(c rune) bool {
	return c < ' ' && c != '\n' && c != '\t' || c > '~' && !unicode.IsGraphic(c)
}

func TestLookingChangesNothingAndPrintsNoControlCodes(t *testing.T) {
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		dir := madeStore(t, kind)
		look := func(verifyStatus int) {
			before := storetest.Files(t, dir)
			for _, args := range [][]string{{"info"}, {"verify"}, {"dump"}, {"dump", "--raw", "--to=60"}, {"repair", "-n"}, {"consumer", "list"}, {"prepared", "list"}} {
				for _, asJSON := range []string{"--json=false", "--json"} {
					r := run(t, "", append(args, dir, asJSON)...)
					if i := strings.IndexFunc(r.stdout+r.stderr, isControl); i >= 0 {
						t.Errorf("%q prints %.9q", args, (r.stdout + r.stderr)[i:])
					}
					if (args[0] == "verify" || args[0] == "dump") && r.status != verifyStatus {
						t.Errorf("%q: status %d: %s", args, r.status, r.stderr)
					}
				}
			}
			if !reflect.DeepEqual(before, storetest.Files(t, dir)) {
				t.Error("the folder has changed")
			}
		}
		look(exitFine)
		spoil(t, dir, 50)
		look(exitFailed)
		must(t, os.Remove(filepath.Join(dir, "shale.manifest")))
		look(exitFailed)
	})
}

func TestFromDamageToASoundStore(t *testing.T) {
	storetest.EachKind(t, func(t *testing.T, kind format.Kind) {
		dir, backup := madeStore(t, kind), t.TempDir()
		sound := decoded[admin.Info](t, mustRun(t, "", "info", dir, "--json"))
		mustRun(t, "", "backup", dir, backup)
		mustPrint(t, mustRun(t, "", "repair", dir), "nothing to repair")

		spoil(t, dir, 50)
		mustPrint(t, mustFail(t, exitFailed, "run: shale repair --dry-run", "", "verify", dir), ".seg: at offset ", " cannot be read")
		mustFail(t, exitFailed, "with the store's damage", "", "backup", dir, t.TempDir())
		dump := mustFail(t, exitFailed, "shale verify", "", "dump", dir, "--json")
		mustPrint(t, dump, "<000051>")
		mustFail(t, exitFailed, "was damaged when it was dumped", dump, "load", t.TempDir())
		if r := run(t, "", "compact", dir); r.status != exitFine && !strings.Contains(r.stderr, "damaged") {
			t.Errorf("compact: %s", r.stderr)
		}

		mustPrint(t, mustRun(t, "", "repair", "--dry-run", dir), "lost: ", "nothing has changed")
		mustPrint(t, mustRun(t, "", "repair", dir), "lost: ", "originals-1")
		for store, lost := range map[string]uint64{dir: 1, backup: 0} {
			mustRun(t, "", "compact", store)
			info := decoded[admin.Info](t, mustRun(t, "", "info", store, "--json"))
			if out := mustRun(t, "", "verify", store); out != "ok\n" || info.Records != sound.Records-lost {
				t.Errorf("%q, and %d of %d records", out, info.Records, sound.Records)
			}
		}
	})
}

func TestInfo(t *testing.T) {
	for kind, want := range map[format.Kind][]string{
		format.Log:     {"log, format 1", "237, numbered 4 to 240", "closed", "0000000000000002.seg  64 KiB  [###################"},
		format.Queue:   {`"quick \x1b\xff"  121   120`, `"slow"            4     237`},
		format.Journal: {"241, from ", `1         3           "xid \x1b"`},
		format.TTL:     {"keys   241"},
	} {
		mustPrint(t, mustRun(t, "", "info", madeStore(t, kind)), want...)
	}
	dir := madeStore(t, format.Log)
	must(t, os.Remove(filepath.Join(dir, storetest.Segment(2))))
	mustPrint(t, mustFail(t, exitFailed, "shale verify", "", "info", dir), "0000000000000002.seg  missing")
}

func TestNoCommandMakesAStoreWhereThereIsNone(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, line := range []string{
		"info none", "dump none", "verify none", "repair none", "backup none to", "compact none", "bench none",
		"prepared commit none 1", "consumer delete none a", "consumer seek none a end",
	} {
		mustFail(t, exitFailed, "none", "", strings.Fields(line)...)
	}
	if left, _ := os.ReadDir("."); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestCompactGivesSpaceBack(t *testing.T) {
	dir := madeStore(t, format.Journal)
	j, err := txjournal.Open(dir, txjournal.Options{})
	must(t, err)
	defer j.Close()
	for n := 1; n < storetest.Records/3; n++ {
		must(t, j.Delete(storetest.ID(n)))
	}
	mustFail(t, exitFailed, "in use", "", "compact", dir)
	must(t, j.Close())
	before, want := decoded[admin.Info](t, mustRun(t, "", "info", dir, "--json")), storetest.MustRead(t, dir, format.Journal)
	mustPrint(t, mustRun(t, "", "compact", dir), " before, ")
	after := decoded[admin.Info](t, mustRun(t, "", "info", dir, "--json"))
	if after.Next-after.First >= before.Next-before.First || !reflect.DeepEqual(storetest.MustRead(t, dir, format.Journal), want) {
		t.Errorf("from %+v to %+v", before, after)
	}
}

func TestDecidingAPreparedTransaction(t *testing.T) {
	for verb, want := range map[string]string{"commit": "put 1\tnew\n", "abort": ""} {
		dir := madeStore(t, format.Journal)
		mustPrint(t, mustRun(t, "", "__complete", "prepared", verb, dir, ""), "1\n")
		mustFail(t, exitFailed, "prepared transaction 2: not found", "", "prepared", verb, dir, "2")
		mustFail(t, exitWrongCall, "no transaction's id", "", "prepared", verb, dir, "first")
		mustRun(t, "", "prepared", verb, dir, "1")
		if got, left := mustRun(t, "", "dump", dir, "--from=1", "--to=1"), mustRun(t, "", "prepared", "list", dir, "--json"); got != want || left != "[]\n" {
			t.Errorf("after %s: %q, and %s waits", verb, got, left)
		}
	}
	mustFail(t, exitFailed, "holds a log, not a journal", "", "prepared", "list", madeStore(t, format.Log))
}

func TestManagingConsumersBesideTheProducer(t *testing.T) {
	const quick = "quick \x1b\xff"
	q, err := mmapqueue.Open(madeStore(t, format.Queue), mmapqueue.Options{})
	must(t, err)
	defer q.Close()
	dir := q.Path()
	for place, want := range map[string]uint64{"oldest": 4, "end": storetest.Records + 1, "17": 17} {
		mustRun(t, "", "consumer", "seek", dir, quick, place)
		if all := decoded[[]admin.Consumer](t, mustRun(t, "", "consumer", "list", dir, "--json")); all[0].Next != want {
			t.Errorf("at %s: %+v", place, all)
		}
	}
	mustFail(t, exitFailed, "can stand from 4 to 241", "", "consumer", "seek", dir, quick, "3")
	mustFail(t, exitFailed, "not found", "", "consumer", "seek", dir, "slwo", "end")
	mustPrint(t, mustRun(t, "", "__complete", "consumer", "delete", dir, ""), "slow\n")
	mustRun(t, "", "consumer", "delete", dir, quick)
	_, err = q.Consumer("slow")
	must(t, err)
	mustFail(t, exitFailed, "in use", "", "consumer", "delete", dir, "slow")
	if all := decoded[[]admin.Consumer](t, mustRun(t, "", "consumer", "list", dir, "--json")); len(all) != 1 {
		t.Errorf("left: %+v", all)
	}
}

func TestBenchMeasuresAndCleansUp(t *testing.T) {
	dir := t.TempDir()
	for _, r := range decoded[[]trial](t, mustRun(t, "", "bench", dir, "--time", "1ms", "--json")) {
		if r.WritesPerSecond <= 0 {
			t.Errorf("%+v", r)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestASuggestedCommandQuotesItsFolder(t *testing.T) {
	if got := shellWord("a b/it's;x"); got != `'a b/it'\''s;x'` || shellWord("/var/q-1.d") != "/var/q-1.d" {
		t.Error(got)
	}
}
