package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const asCommand = "TWOPHASE_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

func TestAKillBetweenThePhasesLosesNoMoney(t *testing.T) {
	for point, want := range map[string]string{
		"half-prepared":  "aborted -10 from the last run\nmoved 10: the banks hold 90 and 110\n",
		"prepared":       "committed -10 from the last run\ncommitted +10 from the last run\nmoved 10: the banks hold 80 and 120\n",
		"half-committed": "committed +10 from the last run\nmoved 10: the banks hold 80 and 120\n",
	} {
		dir := t.TempDir()
		victim := exec.CommandContext(t.Context(), os.Args[0], "-die", point, dir)
		victim.Env = append(os.Environ(), asCommand+"=1")
		if out, err := victim.CombinedOutput(); err == nil || len(out) > 0 {
			t.Fatalf("%s: the process was not killed: %v, %s", point, err, out)
		}
		var out strings.Builder
		if err := run(dir, "", &out); err != nil || out.String() != want {
			t.Errorf("%s: %v, and\n%swant\n%s", point, err, &out, want)
		}
	}
}
