package projections

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Timing says where a turn's time went. Each moment counts once, so the parts add up to the whole.
type Timing struct {
	Turn    event.ID `json:"turnId"`
	TotalMs int64    `json:"totalMs"` // up to its last event, if it has not ended
	Ended   bool     `json:"ended"`

	ModelMs  int64                    `json:"modelMs"`
	ToolsMs  int64                    `json:"toolsMs"` // with its children's turns
	WaitsMs  map[event.WaitKind]int64 `json:"waitsMs,omitzero"`
	NoHostMs int64                    `json:"noHostMs"` // after a hand-over, and between the last event of a host that died and the takeover

	// FirstTokenMs is the longest that one of its model calls took to begin its reply.
	FirstTokenMs int64 `json:"firstTokenMs,omitzero"`
}

// Timings folds a session's events into the [Timing] of each turn. The zero value is ready to use.
type Timings struct {
	Turns []Timing

	timeline Timeline
	since    event.Time // of the last commit
	// lastGapMs is the time before that commit, and lastGapFor the part that was given it, unless that was a wait.
	lastGapMs  int64
	lastGapFor *int64
}

// Apply folds the next record.
func (t *Timings) Apply(r event.Record) {
	if started, ok := r.Event.(*event.TurnStarted); ok {
		t.Turns, t.since, t.lastGapFor = append(t.Turns, Timing{Turn: started.Turn}), r.Time, nil
	}
	if len(t.Turns) == 0 || t.Turns[len(t.Turns)-1].Ended {
		return
	}
	timing := &t.Turns[len(t.Turns)-1]
	t.advance(timing, r.Time)
	t.timeline.Apply(r.Time, r.Event)
	for _, span := range t.timeline.TakeEnded() {
		switch {
		case span.Kind == TurnSpan:
			timing.Ended = true
		case span.Request != nil:
			timing.FirstTokenMs = max(timing.FirstTokenMs, int64(span.Request.FirstToken-span.Request.Began))
		case span.Kind == NoHostSpan && span.Status == event.Failed && t.lastGapFor != nil:
			// Only now is it known that the host died in the gap before this commit.
			*t.lastGapFor -= t.lastGapMs
			timing.NoHostMs += t.lastGapMs
			t.lastGapFor = nil
		}
	}
}

// advance gives the time since the last commit to what the turn was doing then.
func (t *Timings) advance(timing *Timing, now event.Time) {
	if now <= t.since {
		return
	}
	t.since, t.lastGapMs, t.lastGapFor = now, int64(now-t.since), nil
	timing.TotalMs += t.lastGapMs
	open := t.timeline.Open
	if kind := blockingWait(open); kind != "" {
		if timing.WaitsMs == nil {
			timing.WaitsMs = map[event.WaitKind]int64{}
		}
		timing.WaitsMs[kind] += t.lastGapMs
		return
	}
	switch {
	case slices.ContainsFunc(open, func(s Span) bool { return s.Kind == NoHostSpan }):
		t.lastGapFor = &timing.NoHostMs
	case slices.ContainsFunc(open, func(s Span) bool { return s.Kind == ToolSpan }):
		t.lastGapFor = &timing.ToolsMs
	default:
		t.lastGapFor = &timing.ModelMs
	}
	*t.lastGapFor += t.lastGapMs
}

// blockingWait returns the kind of the newest open wait, unless a call runs meanwhile.
func blockingWait(open []Span) (kind event.WaitKind) {
	running := map[event.ID]bool{}
	for i := range open {
		switch span := &open[i]; {
		case span.Kind == ToolSpan:
			running[span.Item] = true
		case span.Kind == WaitSpan && span.Item == event.ID{}:
			return span.WaitsFor
		case span.Kind == WaitSpan:
			delete(running, span.Item)
			kind = span.WaitsFor
		}
	}
	if len(running) > 0 {
		return ""
	}
	return kind
}
