package main

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "shale-hello")
	check(err)
	check(os.Chdir(dir))
	m.Run()
	check(os.Chdir(os.TempDir()))
	check(os.RemoveAll(dir))
}

func Example() {
	main()
	// Output: send invoice 42
}
