package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A table prints each row as soon as it is measured.
type table struct {
	out   io.Writer
	notes []note
}

func startTable(out io.Writer, p plan) *table {
	fmt.Fprintf(out, "%s, %s/%s, %d CPUs. Median of %d rounds of %v; per second where no unit is given.\n\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), p.rounds, p.duration)
	fmt.Fprintln(out, "| Job | shale | Best peer | Next best | Ratio | Target | Met |")
	fmt.Fprintln(out, "|---|--:|---|---|--:|--:|---|")
	return &table{out: out}
}

func (t *table) row(r result) {
	var ours float64
	var peers []score
	job, figure, ratio, target, met := r.Job+t.mark(r.Note), "", "", "", ""
	for _, s := range r.Scores {
		if s.System == shale {
			ours, figure = s.Median, r.Unit.format(s.Median)+t.mark(s.Note)
		} else {
			peers = append(peers, s)
		}
	}
	slices.SortStableFunc(peers, func(a, b score) int { return cmp.Compare(r.Unit.ratio(b.Median, a.Median), 1) })
	var best [2]string
	for i, s := range peers[:min(len(peers), len(best))] {
		best[i] = s.System + " " + r.Unit.format(s.Median) + t.mark(s.Note)
	}
	if r.Target > 0 {
		target = fmt.Sprintf("%gx", r.Target)
	}
	if figure != "" && len(peers) > 0 {
		times := r.Unit.ratio(ours, peers[0].Median)
		// Rounded down, so that a miss never reads as the target.
		ratio = fmt.Sprintf("%.2fx", math.Floor(times*100+1e-9)/100)
		if times < r.Target {
			met = "**no**"
		} else if r.Target > 0 {
			met = "yes"
		}
	}
	fmt.Fprintf(t.out, "| %s |\n", strings.Join([]string{job, figure, best[0], best[1], ratio, target, met}, " | "))
}

// mark returns the reference to a footnote.
func (t *table) mark(n note) string {
	if n == "" {
		return ""
	}
	if !slices.Contains(t.notes, n) {
		t.notes = append(t.notes, n)
	}
	return fmt.Sprintf(" (%d)", slices.Index(t.notes, n)+1)
}

func (t *table) footnotes() {
	fmt.Fprintln(t.out)
	for i, n := range t.notes {
		fmt.Fprintf(t.out, "%d. %s\n", i+1, n)
	}
}

// ratio is how many times better a is than b.
func (u unit) ratio(a, b float64) float64 {
	if u == seconds {
		return b / a
	}
	return a / b
}

// format gives three significant digits.
func (u unit) format(figure float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", figure), 64)
	return strings.TrimSpace(humanize.SI(rounded, string(u)))
}

func printJobs(out io.Writer, jobs []job) {
	for _, j := range jobs {
		var systems []string
		for _, e := range j.entries {
			systems = append(systems, e.system)
		}
		fmt.Fprintf(out, "%s [%s]\n", j.name, strings.Join(systems, ", "))
	}
}
