// Command testall runs go test in every module of the repository, from its root.
// Its arguments are passed on as flags:
//
//	go run ./internal/testall -race
package main

import (
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

func main() {
	log.SetFlags(0)
	var ran, failed []string
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "go.mod" {
			ran = append(ran, filepath.Dir(path))
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	slices.Sort(ran)
	for _, module := range ran {
		fmt.Println("module", module)
		test := exec.Command("go", slices.Concat([]string{"test"}, os.Args[1:], []string{"./..."})...)
		test.Dir, test.Stdout, test.Stderr = module, os.Stdout, os.Stderr
		if test.Run() != nil {
			failed = append(failed, module)
		}
	}
	if len(ran) == 0 || len(failed) > 0 {
		log.Fatalf("%d modules were tested, and these failed: %q", len(ran), failed)
	}
}
