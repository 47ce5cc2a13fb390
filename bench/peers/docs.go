package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The table in docs/performance.md stands between these lines.
const tableBegins, tableEnds = "<!-- table begins -->\n", "<!-- table ends -->\n"

// writeDocs puts a table into the performance page in dir, and draws the charts beside it.
func writeDocs(dir, table string, results []result) error {
	path := filepath.Join(dir, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, begins := strings.Cut(string(page), tableBegins)
	_, after, ends := strings.Cut(rest, tableEnds)
	if !begins || !ends {
		return fmt.Errorf("%s has no lines %q and %q", path, tableBegins, tableEnds)
	}
	return errors.Join(
		os.WriteFile(path, []byte(before+tableBegins+table+tableEnds+after), 0o644),
		throughputChart.draw(filepath.Join(dir, "throughput.png"), results),
		latencyChart.draw(filepath.Join(dir, "latency.png"), results),
	)
}
