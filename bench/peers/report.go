package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// samples is one figure from each round.
type samples []float64

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// over returns the ratio of s to base in each round. The two figures of a round were taken under the same conditions.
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
	s.addRow(targetsTable, row...)
}

// figure returns three digits of x, or two decimals if it is below one.
func figure(x float64) string {
	return strconv.FormatFloat(x, 'f', min(2, max(0, 2-int(math.Floor(math.Log10(x))))), 64)
}

func perSecond(rate float64) string {
	if rate < 1e3 {
		return figure(rate)
	}
	return figure(rate/1e3) + "k"
}

func byteSize(bytes float64) string { return humanize.IBytes(uint64(bytes)) }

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

// table is the title and the header of one table of results.
type table struct {
	title  string
	header []string
}

var (
	targetsTable  = &table{"Targets", []string{"Measure", "Medians", "Ratio (range)", "Target", ""}}
	acksTable     = tableByShape("Acks", "Acks a second (p50, p99)")
	slowAcksTable = tableByShape("Acks with 2 ms added to each sync", "Acks a second (p50, p99)")
	diskUseTable  = tableByShape("Disk use", "Disk for each ack")
	journalTable  = tableByShape("The journal", "Times filled in a run")
	turnsTable    = &table{"Whole turns", []string{"Load", "Runtime", "Turns a second", "Disk for each turn"}}
	crashTable    = &table{"A failure just after a payment", []string{"Failure", "Runtime", "Payments", "The turn finished", "Unasked", "Payments once the request is sent again"}}
	featuresTable = &table{"Features, in milliseconds: small / large", append([]string{"Store", "Interface"}, featureNames...)}
	floodTable    = &table{"Ephemeral memory", []string{"Limit", "Prompt", "Sessions", "In flight", "Refused", "Peak resident", "Target", ""}}

	tables = []*table{targetsTable, acksTable, slowAcksTable, diskUseTable, journalTable, turnsTable, streamsTable, firstTokenTable, crashTable, featuresTable, floodTable}
)

func tableByShape(title, corner string) *table {
	header := []string{corner}
	for _, shape := range shapes {
		header = append(header, shapeName(shape))
	}
	return &table{title, header}
}

func (s *suite) addRow(to *table, cells ...string) { s.rows[to] = append(s.rows[to], cells) }

// print writes each table that has rows, as Markdown.
func (s *suite) print(w io.Writer) {
	for _, t := range tables {
		if len(s.rows[t]) == 0 {
			continue
		}
		fmt.Fprintf(w, "\n## %s\n\n", t.title)
		rule := slices.Repeat([]string{"---"}, len(t.header))
		for _, row := range slices.Concat([][]string{t.header, rule}, s.rows[t]) {
			fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
		}
	}
}
