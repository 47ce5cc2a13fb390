// Command peers runs the same jobs on shale and on the stores that one might use in its place, and
// prints a Markdown table of the ratios.
//
//	go -C bench/peers run .
//	go -C bench/peers run . -jobs 'Log: durable' -systems 'shale|Pebble'
//
// The systems take turns, each in a new folder, and a figure is the median of its rounds. All the
// systems in a row wait for the device, or none does; where one promises less, a footnote says so.
// Put -dir on the disk that you care about: on a tmpfs a flush costs nothing.
//
// A group of jobs is one file that calls register; queue.go is a short one to start from.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

func main() {
	log.SetFlags(0)
	// An interrupt lets the trial under way remove its folder, which may hold gigabytes.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		log.Fatal("peers: ", err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	var p plan
	flags := flag.NewFlagSet("peers", flag.ExitOnError)
	flags.TextVar(&p.jobs, "jobs", regexp.MustCompile(""), "run only the jobs whose name matches this `regexp`")
	flags.TextVar(&p.systems, "systems", regexp.MustCompile(""), "run only the systems whose name matches this `regexp`")
	flags.StringVar(&p.dir, "dir", os.TempDir(), "the `folder` in which the stores are made")
	flags.IntVar(&p.rounds, "rounds", 3, "how often each system runs each job")
	flags.DurationVar(&p.duration, "duration", 400*time.Millisecond, "the length of one round")
	flags.BoolVar(&p.sustained, "sustained", false, "also run the jobs that write gigabytes for 10 s or more")
	flags.BoolVar(&p.small, "small", false, "shrink the data sets: shows that the jobs run, and measures nothing")
	flags.BoolVar(&p.cold, "cold", false, "do not touch 5 GiB of memory before each burst, as a virtual machine needs")
	list := flags.Bool("list", false, "print the jobs and their systems, and run none")
	profile := flags.String("cpuprofile", "", "write a CPU profile, tagged by job and system, to this `file`")
	raw := flags.String("json", "", "write the figure of every round to this `file`")
	saved := flags.String("from", "", "take the figures that this `file` of -json has, and measure only the other jobs")
	docs := flags.String("docs", "", "write the table and the charts into the performance page in this `folder`")
	_ = flags.Parse(args) // Exits on an error.

	jobs := p.chosen()
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose jobs with -jobs", flags.Arg(0))
	case p.rounds < 1 || p.duration <= 0:
		return errors.New("-rounds and -duration must be positive")
	case len(jobs) == 0:
		return errors.New("nothing matches -jobs and -systems: see -list")
	case *list:
		printJobs(out, jobs)
		return nil
	}

	if *profile != "" {
		f, createErr := os.Create(*profile)
		if createErr != nil {
			return createErr
		}
		defer closing(f, &err)
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	known, err := readResults(*saved)
	if err != nil {
		return err
	}
	var results []result
	var printed strings.Builder
	tab := startTable(io.MultiWriter(out, &printed), p)
	for _, j := range jobs {
		r, ok := known[j.name]
		if !ok {
			if r, err = p.measure(ctx, j); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(r.Scores, func(s score) bool { return len(s.Rounds) != p.rounds }) {
			return fmt.Errorf("%s: its saved figures are not of %d rounds: see -rounds", j.name, p.rounds)
		}
		tab.row(r)
		results = append(results, r)
	}
	tab.footnotes()
	if *docs != "" {
		if err := writeDocs(*docs, printed.String(), results); err != nil {
			return err
		}
	}
	if *raw == "" {
		return nil
	}
	text, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(*raw, append(text, '\n'), 0o644)
}

// readResults returns what -json wrote, by job. No path gives none.
func readResults(path string) (map[string]result, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var results []result
	err = json.Unmarshal(text, &results)
	byJob := map[string]result{}
	for _, r := range results {
		byJob[r.Job] = r
	}
	return byJob, err
}

// closing is deferred by a function that must report a failed Close.
func closing(c io.Closer, err *error) { *err = errors.Join(*err, c.Close()) }
