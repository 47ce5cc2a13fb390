package main

import (
	"image/color"
	"math"
	"regexp"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A chart has a line for each system, through a series of jobs.
type chart struct {
	title, x, y string
	jobs        *regexp.Regexp // its first group labels a job
	unit        unit
}

var (
	throughputChart = chart{"Durable appends of 128 B", "writers", "records a second (higher is better)",
		regexp.MustCompile(`^Log: durable 128 B, (\d+) writers?$`), perSecond}
	latencyChart = chart{"Latency of an unsynced append of 128 B", "percentile", "time (lower is better)",
		regexp.MustCompile(`^Log: append latency, (p[\d.]+)$`), seconds}
)

// palette is Okabe and Ito's, whose colours stay apart for the colour-blind.
var palette = []color.RGBA{{0, 114, 178, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}}

func (c chart) draw(path string, results []result) error {
	var labels, systems []string
	series := map[string]plotter.XYs{}
	for _, r := range results {
		match := c.jobs.FindStringSubmatch(r.Job)
		if match == nil {
			continue
		}
		for _, s := range r.Scores {
			if !slices.Contains(systems, s.System) {
				systems = append(systems, s.System)
			}
			series[s.System] = append(series[s.System], plotter.XY{X: float64(len(labels)), Y: s.Median})
		}
		labels = append(labels, match[1])
	}
	if len(labels) == 0 {
		return nil
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = c.title, c.x, c.y
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(c.decades)
	p.Legend.Top, p.Legend.Left = true, true
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{220}, nil
	p.Add(grid)
	for i, system := range systems {
		line, points, err := plotter.NewLinePoints(series[system])
		if err != nil {
			return err
		}
		line.Color, line.Width = palette[i%len(palette)], vg.Points(2)
		points.Color, points.Shape, points.Radius = line.Color, draw.CircleGlyph{}, vg.Points(3)
		p.Add(line, points)
		p.Legend.Add(system, line, points)
	}
	p.NominalX(labels...)
	p.X.Min, p.X.Max = p.X.Min-0.15, p.X.Max+0.15
	p.Y.Min, p.Y.Max = p.Y.Min/1.5, p.Y.Max*2
	return p.Save(7*vg.Inch, 3.8*vg.Inch, path)
}

// decades marks a logarithmic axis at 1, 2 and 5 times each power of ten.
func (c chart) decades(low, high float64) (ticks []plot.Tick) {
	for power := math.Floor(math.Log10(low)); power <= math.Log10(high); power++ {
		for _, times := range []float64{1, 2, 5} {
			if value := times * math.Pow(10, power); low <= value && value <= high {
				ticks = append(ticks, plot.Tick{Value: value, Label: c.unit.format(value)})
			}
		}
	}
	return ticks
}
