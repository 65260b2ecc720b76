package inspect

import (
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const (
	chartBars = 24
	// maxChartedSessions bounds the logs that the charts read. In a busier store, they cover less than a day.
	maxChartedSessions = 500
)

// barLengths are the periods that one bar can stand for. Each is a multiple of the first.
var barLengths = []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour}

type activity struct {
	Since  event.Time
	IsCut  bool // the store is too busy for a whole day to be counted
	Turns  chart
	Tokens chart
}

// chart is a row of bars, each of which has a part that is set off.
type chart struct {
	Name, PartName string
	Total, Part    int64
	Bars           [chartBars]bar
	Peak           int64
	From           event.Time

	barLength time.Duration
}

type bar struct {
	From        event.Time
	Total, Part int64
}

// showActivity serves the inbox's charts. They read many logs, so the inbox does not wait for them.
func showActivity(v *visit) error {
	now := v.now.Time()
	firstBar := func(length time.Duration) time.Time { return now.Truncate(length).Add(-(chartBars - 1) * length) }
	day := firstBar(time.Hour)
	report, err := v.host.Usage(v.Context(), host.UsageQuery{Labels: v.viewer.Labels, Since: day, MaxSessions: maxChartedSessions, Every: barLengths[0]})
	if err != nil {
		return err
	}
	oldest := now
	for group := range report.Turns {
		if group.From.Before(oldest) {
			oldest = group.From
		}
	}
	for _, row := range report.Rows {
		if row.From.Before(oldest) {
			oldest = row.From
		}
	}
	var length time.Duration
	for _, length = range barLengths {
		if !firstBar(length).After(oldest) {
			break
		}
	}
	a := activity{
		Since: event.At(report.Since), IsCut: report.Since.After(day),
		Turns: newChart("Turns", "failed", firstBar(length), length), Tokens: newChart("Tokens", "output", firstBar(length), length),
	}
	for group, turns := range report.Turns {
		var failed int
		if group.Terminal == host.Failed {
			failed = turns
		}
		a.Turns.add(group.From, int64(turns), int64(failed))
	}
	for _, row := range report.Rows {
		a.Tokens.add(row.From, row.Usage.Input+row.Usage.Output, row.Usage.Output)
	}
	return v.show(page{template: "activity", Title: "Activity", Section: "inbox", Content: a})
}

func newChart(name, partName string, from time.Time, barLength time.Duration) chart {
	c := chart{Name: name, PartName: partName, From: event.At(from), barLength: barLength}
	for i := range c.Bars {
		c.Bars[i].From = event.At(from.Add(time.Duration(i) * barLength))
	}
	return c
}

func (c *chart) add(at time.Time, total, part int64) {
	i := int(at.Sub(c.From.Time()) / c.barLength)
	b := &c.Bars[min(max(i, 0), chartBars-1)] // Another host's clock may be ahead.
	b.Total, b.Part = b.Total+total, b.Part+part
	c.Total, c.Part, c.Peak = c.Total+total, c.Part+part, max(c.Peak, b.Total)
}

// Height returns a value's share of the chart's height, in percent.
func (c chart) Height(value int64) float64 { return percent(value, c.Peak) }

// Minutes returns the length of one bar.
func (c chart) Minutes() int { return int(c.barLength.Minutes()) }
