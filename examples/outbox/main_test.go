package main

import (
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(envDir) != "" {
		main()
		return
	}
	m.Run()
}

func TestEveryEventArrivesInOrder(t *testing.T) {
	var out strings.Builder
	if err := stage(&out); err != nil || strings.Count(out.String(), "has all") != 3 {
		t.Fatalf("%v after:\n%s", err, &out)
	}
}
