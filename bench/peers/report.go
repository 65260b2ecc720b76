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

// compare adds the ratio of a to b to the table of the part that is running.
func (s *suite) compare(measure string, unit func(float64) string, a, b samples) {
	ratios := a.over(b)
	s.addRow(s.ratios, measure, unit(a.median())+" / "+unit(b.median()),
		fmt.Sprintf("**%sx** (%s to %s)", figure(ratios.median()), figure(slices.Min(ratios)), figure(slices.Max(ratios))))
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
	acksTable       = tableByShape("Acks", "Acks a second (p50, p99)")
	ackBoundsTable  = tableByShape("Bounds on acks", "Acks a second (p50, p99)")
	slowAcksTable   = tableByShape("Acks "+withSlowSyncs, "Acks a second (p50, p99)")
	diskUseTable    = tableByShape("Disk use", "Disk for each ack")
	journalTable    = tableByShape("The journal", "Times filled in a run")
	turnsTable      = &table{"Whole turns", []string{"Where", "Load", "Runtime", "Turns a second"}}
	turnDiskTable   = &table{"Disk use of turns", []string{"Load", "Runtime", "Disk for each turn"}}
	crashTable      = &table{"A failure just after a payment", []string{"Failure", "Runtime", "Payments", "The turn finished", "Unasked", "Payments once the request is sent again"}}
	featuresTable   = &table{"Features, in milliseconds: small / large", append([]string{"Store", "Interface"}, featureNames...)}
	operationsTable = &table{"Operations, in milliseconds: small / large", append([]string{"Store", "Operation"}, operationInterfaces...)}
	floodTable      = &table{"Ephemeral memory", []string{"Limit", "Prompt", "Sessions", "In flight", "Refused", "Peak resident"}}
	idleTable       = &table{"Idle memory", []string{"Loaded sessions of 100 KB", "Resident"}}
)

func tableByShape(title, corner string) *table {
	header := []string{corner}
	for _, shape := range shapes {
		header = append(header, shapeName(shape))
	}
	return &table{title, header}
}

var ratiosHeader = []string{"Measure", "Medians", "Ratio (range)"}

func ratiosOf(p part) *table { return &table{"Ratios: " + p.name, ratiosHeader} }

func (t *table) hasRatios() bool { return slices.Equal(t.header, ratiosHeader) }

func (s *suite) addRow(to *table, cells ...string) {
	if s.rows[to] == nil {
		s.tables = append(s.tables, to)
	}
	s.rows[to] = append(s.rows[to], cells)
}

func (s *suite) print(w io.Writer) {
	for _, t := range s.tables {
		fmt.Fprintf(w, "\n## %s\n\n%s", t.title, t.markdown(s.rows[t]))
	}
}

func (t *table) markdown(rows [][]string) string {
	var text strings.Builder
	rule := slices.Repeat([]string{"---"}, len(t.header))
	for _, row := range slices.Concat([][]string{t.header, rule}, rows) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
	}
	return text.String()
}
