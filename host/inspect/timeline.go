package inspect

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// timeline is where one turn's time went.
type timeline struct {
	Timing *projections.Timing // once the turn has ended

	began, ended event.Time
	lanes        []lane
}

// lane is one span of a timeline.
type lane struct {
	Kind    projections.SpanKind
	Name    string
	Detail  string
	Tone    tone // "" unless it ended badly
	IsOpen  bool
	Step    int     // whose request can be shown, or 0
	Call    host.ID // that it runs or waits for
	Child   host.ID
	Began   event.Time
	Ms      int64
	X, Wide float64 // in percent of the turn

	ended event.Time
}

var waitLanes = map[host.WaitKind]string{
	host.ForApproval: "Approval", host.ForQuestion: "Question", host.ForCall: "Job", host.ForTimer: "Sleep", host.ForRetry: "Retry",
}

func (t *timeline) add(span projections.Span, child host.ID) {
	l := lane{Kind: span.Kind, Name: span.Name, Began: span.Began, ended: span.Ended, IsOpen: span.Ended == 0}
	if span.Status == host.Failed {
		l.Tone = bad
	}
	switch span.Kind {
	case projections.TurnSpan:
		t.began, t.ended = span.Began, span.Ended
		return
	case projections.ModelSpan:
		l.describeModelCall(span)
	case projections.ToolSpan:
		l.Call, l.Child = span.Item, child
		if len(span.Content) > 0 && span.Content[0].OutcomeUnknown {
			l.Tone, l.Detail = unknownBadge.Tone, unknownBadge.Text
		}
	case projections.WaitSpan:
		l.Name, l.Detail, l.Call = waitLanes[span.WaitsFor], span.Name, span.Item
	case projections.NoHostSpan:
		l.Name = "No host"
		if span.Status == host.Failed {
			l.Name, l.Detail = "Host died", "until the takeover"
		}
	}
	t.lanes = append(t.lanes, l)
}

func (l *lane) describeModelCall(span projections.Span) {
	l.Name = "Model"
	if isSet(span.Item) {
		l.Name = "Summary"
	}
	if span.Request != nil && span.Request.Step > 0 {
		l.Step, l.Name = span.Request.Step, fmt.Sprint("Step ", span.Request.Step)
	}
	if span.Usage != (host.Usage{}) {
		l.Detail = fmt.Sprintf("%s in, %s out", count(span.Usage.Input), count(span.Usage.Output))
	}
}

// Ms returns the length of the turn, so far if it has not ended.
func (t timeline) Ms() int64 { return int64(t.ended - t.began) }

// Lanes returns the spans as they began, each with its place.
func (t timeline) Lanes() []lane {
	const thinnest = 0.8
	lanes := slices.Clone(t.lanes)
	// A crash is dated from its host's last commit, so it follows whatever that commit began.
	rank := map[projections.SpanKind]int{projections.NoHostSpan: 1}
	slices.SortStableFunc(lanes, func(a, b lane) int {
		return cmp.Or(cmp.Compare(a.Began, b.Began), cmp.Compare(rank[a.Kind], rank[b.Kind]))
	})
	for i := range lanes {
		l := &lanes[i]
		l.Ms = max(0, int64(cmp.Or(l.ended, t.ended)-l.Began))
		l.Wide = max(thinnest, percent(l.Ms, t.Ms()))
		l.X = min(100-l.Wide, percent(int64(l.Began-t.began), t.Ms()))
	}
	return lanes
}

// percent returns a part's share of a whole, to two places and between 0 and 100.
func percent(part, whole int64) float64 {
	return math.Round(min(max(float64(part)/float64(max(1, whole)), 0), 1)*10000) / 100
}
