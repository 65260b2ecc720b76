package projections

import "github.com/refold/refold/eventlog/event"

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

// Timings folds events into the [Timing] of each turn. The zero value is ready to use.
type Timings struct {
	Turns []Timing

	open *openTurn // nil between turns
}

// openTurn is what a turn is doing.
type openTurn struct {
	since      event.Time // of its last commit
	lastGapMs  int64      // before that commit
	lastGapFor *int64     // the part that was given the gap, unless that was a wait

	request    event.WaitKind
	running    map[event.ID]bool
	waits      map[event.ID]event.WaitKind // under the zero id, that of the whole step
	handedOver bool
}

// Apply folds the next record.
func (t *Timings) Apply(r event.Record) {
	if started, ok := r.Event.(*event.TurnStarted); ok {
		t.Turns = append(t.Turns, Timing{Turn: started.Turn})
		t.open = &openTurn{since: r.Time, running: map[event.ID]bool{}, waits: map[event.ID]event.WaitKind{}}
	}
	if t.open == nil {
		return
	}
	timing, open := &t.Turns[len(t.Turns)-1], t.open
	open.advance(timing, r.Time)
	switch e := r.Event.(type) {
	case *event.ModelCalled:
		timing.FirstTokenMs = max(timing.FirstTokenMs, int64(e.FirstToken-e.Began))
	case *event.ActionPermitted:
		open.running[e.Item] = true
	case *event.ItemEnded:
		delete(open.running, e.ID)
		delete(open.waits, e.ID)
	case *event.WaitBegan:
		open.waits[e.Item] = e.For
	case *event.WaitEnded:
		delete(open.waits, e.Item)
	case *event.ApprovalRequested:
		open.request = event.ForApproval
	case *event.PromptRequested:
		open.request = event.ForQuestion
	case *event.ApprovalResolved, *event.PromptSettled:
		open.request = ""
	case *event.TurnSuspended:
		open.suspend(timing, e.Crash)
	case *event.SessionResumed:
		open.handedOver = false
	case *event.TurnEnded:
		timing.Ended, t.open = true, nil
	}
}

// advance gives the time since the last commit to what the turn was doing then.
func (o *openTurn) advance(timing *Timing, now event.Time) {
	if now <= o.since {
		return
	}
	o.since, o.lastGapMs, o.lastGapFor = now, int64(now-o.since), nil
	timing.TotalMs += o.lastGapMs
	if kind := o.waitsFor(); kind != "" {
		if timing.WaitsMs == nil {
			timing.WaitsMs = map[event.WaitKind]int64{}
		}
		timing.WaitsMs[kind] += o.lastGapMs
		return
	}
	switch {
	case o.handedOver:
		o.lastGapFor = &timing.NoHostMs
	case len(o.running) > 0:
		o.lastGapFor = &timing.ToolsMs
	default:
		o.lastGapFor = &timing.ModelMs
	}
	*o.lastGapFor += o.lastGapMs
}

// waitsFor returns what keeps the turn from going on, or "".
func (o *openTurn) waitsFor() (kind event.WaitKind) {
	if o.request != "" {
		return o.request
	}
	for call := range o.running {
		if o.waits[call] == "" && o.waits[event.ID{}] == "" {
			return ""
		}
	}
	for _, waiting := range o.waits {
		kind = max(kind, waiting) // Any would do, so long as it is always the same.
	}
	return kind
}

func (o *openTurn) suspend(timing *Timing, crashed bool) {
	if !crashed {
		o.handedOver = true
		return
	}
	// Only now is it known that the gap before this commit ended with no host.
	if o.lastGapFor != nil {
		*o.lastGapFor -= o.lastGapMs
		timing.NoHostMs += o.lastGapMs
		o.lastGapFor = nil
	}
}
