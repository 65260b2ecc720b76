package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// samples is one figure from each round.
type samples []float64

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// over divides round by round, since the two figures of a round met the same machine.
func (s samples) over(base samples) samples {
	ratios := make(samples, len(s))
	for i := range s {
		ratios[i] = s[i] / base[i]
	}
	return ratios
}

// goal is a bound on a ratio. The zero value is none.
type goal struct {
	text string
	met  func(ratio float64) bool
}

func atLeast(bound float64) goal {
	return goal{fmt.Sprintf("at least %gx", bound), func(ratio float64) bool { return ratio >= bound }}
}

func atMost(bound float64) goal {
	return goal{fmt.Sprintf("at most %gx", bound), func(ratio float64) bool { return ratio <= bound }}
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// compare adds the ratio of a to b to the table of targets.
func (s *suite) compare(measure string, unit func(float64) string, a, b samples, goal goal) {
	ratios := a.over(b)
	row := []string{
		measure, unit(a.median()) + " / " + unit(b.median()),
		fmt.Sprintf("**%sx** (%s to %s)", figure(ratios.median()), figure(slices.Min(ratios)), figure(slices.Max(ratios))), "none", "",
	}
	if goal.met != nil {
		row[3], row[4] = goal.text, verdict(goal.met(ratios.median()))
	}
	s.targets = append(s.targets, row)
}

// figure returns three digits of x, or two decimals if it is below one.
func figure(x float64) string {
	return strconv.FormatFloat(x, 'f', min(2, max(0, 2-int(math.Floor(math.Log10(x))))), 64)
}

func perSecond(rate float64) string { return figure(rate/1e3) + "k" }

func duration(seconds float64) string {
	switch {
	case seconds >= 1:
		return figure(seconds) + " s"
	case seconds >= 1e-3:
		return figure(seconds*1e3) + " ms"
	}
	return figure(seconds*1e6) + " µs"
}

func mebibytes(n int64) string { return fmt.Sprintf("%.0f MiB", float64(n)/(1<<20)) }

// print writes the tables as Markdown.
func (s *suite) print(w io.Writer) {
	printTable(w, "Targets", []string{"Measure", "Medians", "Ratio (range)", "Target", ""}, s.targets)
	header := []string{"Acks a second (p50, p99)"}
	for _, shape := range shapes {
		header = append(header, shapeName(shape))
	}
	printTable(w, "Acks", header, s.acks.rows())
	printTable(w, "Ephemeral memory", []string{"Limit", "Prompt", "Sessions", "In flight", "Refused", "Peak resident", "Target", ""}, s.flooded)
}

func (t ackTable) rows() (rows [][]string) {
	if t == nil {
		return nil
	}
	for _, c := range contenders {
		row := []string{c.name}
		for _, shape := range shapes {
			a := t[shape][c]
			row = append(row, fmt.Sprintf("**%s** (%s, %s)", perSecond(a.rate.median()), duration(a.p50.median()), duration(a.p99.median())))
		}
		rows = append(rows, row)
	}
	return rows
}

func printTable(w io.Writer, title string, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n## %s\n\n", title)
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
}
