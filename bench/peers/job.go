package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"
)

// shale names the entry that all others in a job are compared with.
const shale = "shale"

// A job is one row of the table.
type job struct {
	name      string
	unit      unit
	target    float64 // how many times better than the best peer shale should be; 0 for no target
	note      note
	sustained bool // runs only when asked for
	entries   []entry
}

// An entry is one system's way to do a job.
type entry struct {
	system string
	note   note
	run    func(trial) (float64, error)
}

// A note is a footnote, in whole sentences. The empty note is none.
type note string

// A unit is what a job's figures count.
type unit string

const (
	perSecond      unit = "" // operations or records
	bytesPerSecond unit = "B/s"
	seconds        unit = "s" // the only one of which less is better
)

var groups = map[int][]job{}

// register adds a group of jobs to the table, which lists the groups by ascending place.
func register(place int, group string, jobs ...job) {
	for _, j := range jobs {
		j.name = group + ": " + j.name
		groups[place] = append(groups[place], j)
	}
}

// A usage tells a system what is coming, so that it can be set up in its fastest way.
type usage struct {
	durable bool // each call waits for the device
	writers int
	batch   int // records in a call
	size    size
}

// A system is a store that does its jobs through the interface S.
type system[S any] struct {
	name              string
	open              func(trial, usage) (S, error) // makes or reopens the store in the trial's folder
	unsynced, durable note                          // what a reader should know of it in each mode
}

// entries makes each of the systems do the same work.
func entries[S any](systems []system[S], u usage, work func(trial, system[S], usage) (float64, error)) []entry {
	var all []entry
	for _, s := range systems {
		e := entry{s.name, s.unsynced, func(t trial) (float64, error) { return work(t, s, u) }}
		if u.durable {
			e.note = s.durable
		}
		all = append(all, e)
	}
	return all
}

// A plan is what the flags ask for.
type plan struct {
	jobs, systems    regexp.Regexp
	dir              string
	rounds           int
	duration         time.Duration
	sustained, small bool
	cold             bool
}

func (p plan) chosen() []job {
	var jobs []job
	for _, place := range slices.Sorted(maps.Keys(groups)) {
		for _, j := range groups[place] {
			j.entries = slices.DeleteFunc(slices.Clone(j.entries), func(e entry) bool { return !p.systems.MatchString(e.system) })
			if p.jobs.MatchString(j.name) && len(j.entries) > 0 && (p.sustained || !j.sustained) {
				jobs = append(jobs, j)
			}
		}
	}
	return jobs
}

// A result is a job's figures, as -json writes them.
type result struct {
	Job    string  `json:"job"`
	Unit   unit    `json:"unit,omitempty"`
	Target float64 `json:"target,omitempty"`
	Note   note    `json:"note,omitempty"`
	Scores []score `json:"scores"`
}

type score struct {
	System string    `json:"system"`
	Note   note      `json:"note,omitempty"`
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
}

func (p plan) measure(ctx context.Context, j job) (result, error) {
	r := result{Job: j.name, Unit: j.unit, Target: j.target, Note: j.note}
	for _, e := range j.entries {
		r.Scores = append(r.Scores, score{System: e.system, Note: e.note})
	}
	for round := range p.rounds {
		for turn := range j.entries {
			i := (round + turn) % len(j.entries) // Each round, another system goes first.
			if j.note == burst && !p.small && !p.cold {
				if err := warmMemory(p.dir); err != nil {
					return r, err
				}
			}
			figure, err := p.try(ctx, j.name, j.entries[i])
			if err != nil {
				return r, fmt.Errorf("%s: %s: %w", j.name, j.entries[i].system, err)
			}
			r.Scores[i].Rounds = append(r.Scores[i].Rounds, figure)
		}
	}
	for i, s := range r.Scores {
		r.Scores[i].Median = median(s.Rounds)
	}
	return r, nil
}

// warmMemory takes more page cache than any burst does, and gives it back. A virtual machine may
// hand its free memory to the host, and whoever touches it next waits for the host, not the store.
func warmMemory(dir string) (err error) {
	f, err := os.CreateTemp(dir, "shale-peers-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close(), os.Remove(f.Name())) }()
	if err := f.Truncate(5 << 30); err != nil {
		return err
	}
	// A hole is read into the page cache, and the disk has no part in it.
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, make([]byte, 1<<20))
	return err
}

// try runs one round of one entry in a new folder.
func (p plan) try(ctx context.Context, job string, e entry) (figure float64, err error) {
	dir, err := os.MkdirTemp(p.dir, "shale-peers-")
	if err != nil {
		return 0, err
	}
	if !p.small {
		// No system pays for the garbage or the dirty pages of the one before it.
		runtime.GC()
		syscall.Sync()
	}
	pprof.Do(ctx, pprof.Labels("job", job, "system", e.system), func(context.Context) {
		figure, err = e.run(trial{dir, p.duration, p.small})
	})
	return figure, errors.Join(err, os.RemoveAll(dir), ctx.Err())
}

func median(figures []float64) float64 {
	s := slices.Sorted(slices.Values(figures))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}
