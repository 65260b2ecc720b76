package projections

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Timeline folds a session's events into spans. It keeps only those that are open.
type Timeline struct {
	// Open holds the spans that have begun and not ended, oldest first.
	Open []Span

	turn     TurnRef
	step     int           // the next to end
	calls    []*event.Item // those of the last reply
	input    []*event.Item // user messages that no model call has followed yet
	now      event.Time
	previous event.Time // the time before now
	ended    []Span
}

// NewTimeline returns a timeline for a session's events from the start of any turn.
func NewTimeline(session event.ID) *Timeline { return &Timeline{turn: TurnRef{Session: session}} }

// TimelineOf returns a timeline for the events that follow a state, with the spans that are open in it.
func TimelineOf(s *fold.State) *Timeline {
	t := &Timeline{turn: RunningTurn(s), now: s.Header.Updated, previous: s.Header.Updated}
	if !s.Busy() {
		return t
	}
	if s.Turn == nil {
		t.begin(Span{Kind: TurnSpan, Item: s.Compaction.ID})
	} else {
		t.reopenTurn(s)
	}
	if s.Compaction != nil {
		t.begin(Span{Kind: ModelSpan, Item: s.Compaction.ID})
	}
	for _, wait := range s.Waits() {
		item := wait.ID
		if request := s.Waiting(); request != nil && request.ID() == wait.ID {
			item = request.Item()
		}
		t.beginWait(wait.Kind, item, wait.Began)
	}
	return t
}

func (t *Timeline) reopenTurn(s *fold.State) {
	turn := s.Turn
	t.step = turn.Steps + 1
	t.begin(Span{Kind: TurnSpan, Began: turn.Started})
	if turn.Called != 0 {
		t.begin(Span{Kind: ModelSpan, Began: turn.Called, Step: t.step, Name: s.Header.Model.ID})
	}
	for i := range turn.Calls {
		t.calls = append(t.calls, new(turn.Calls[i].Item))
		if call := &turn.Calls[i]; call.Runs > 0 {
			t.permit(call.Item.ID, cmp.Or(call.Began, turn.Started))
		}
	}
	if turn.HandedOver {
		t.begin(Span{Kind: NoHostSpan})
	}
}

// Apply folds the next event, which was stored at the given time.
func (t *Timeline) Apply(at event.Time, e event.Event) {
	if at != t.now {
		t.previous, t.now = t.now, at
	}
	switch e := e.(type) {
	case *event.TurnStarted:
		t.turn, t.step = TurnRef{t.turn.Session, e.Turn, at, e.Caller}, 1
		t.begin(Span{Kind: TurnSpan})
	case *event.TurnEnded:
		t.endTurn(e)
	case *event.TurnSuspended:
		t.suspend(e.Crash)
	case *event.SessionResumed:
		t.end(event.Completed, func(s *Span) bool { return s.Kind == NoHostSpan })
	case *event.ItemStarted:
		t.startItem((*event.Item)(e))
	case *event.ItemEnded:
		t.endItem((*event.Item)(e))
	case *event.ActionPermitted:
		t.permit(e.Item, at)
	case *event.ModelCalled, *event.UsageReported, *event.StepEnded:
		t.applyToModelCall(e)
	default:
		t.applyToWait(e)
	}
}

// TakeEnded returns the spans that have ended since it was last called, each before the one that it is part of.
func (t *Timeline) TakeEnded() (ended []Span) {
	ended, t.ended = t.ended, nil
	return ended
}

// begin opens a span of the present turn, by default now. It does nothing outside a turn.
func (t *Timeline) begin(span Span) {
	if span.Kind == TurnSpan || len(t.Open) > 0 {
		span.Turn, span.Began = t.turn, cmp.Or(span.Began, t.now)
		t.Open = append(t.Open, span)
	}
}

// find returns the newest open span that matches, or nil. The result is valid until a span begins or ends.
func (t *Timeline) find(matches func(*Span) bool) *Span {
	for i := range slices.Backward(t.Open) {
		if matches(&t.Open[i]) {
			return &t.Open[i]
		}
	}
	return nil
}

// end ends the open spans that match, newest first.
func (t *Timeline) end(status event.Status, matches func(*Span) bool) {
	for i := len(t.Open) - 1; i >= 0; i-- {
		if span := &t.Open[i]; matches(span) {
			span.Ended, span.Status = max(t.now, span.Began), cmp.Or(span.Status, status)
			t.ended = append(t.ended, *span)
			t.Open = slices.Delete(t.Open, i, i+1)
		}
	}
}

func isModelCall(s *Span) bool { return s.Kind == ModelSpan }

func (t *Timeline) endTurn(e *event.TurnEnded) {
	for i := range t.Open {
		span := &t.Open[i]
		if span.Kind == TurnSpan && e.Usage != nil {
			span.Usage = *e.Usage
		}
		switch {
		case e.Terminal != event.Failed:
		case span.Kind != TurnSpan && span.Kind != ModelSpan:
			span.Status = event.Cancelled
		case e.Error != nil:
			span.Failure, span.Stop = string(e.Error.Kind), e.Error.Stop
		}
	}
	t.end(e.Terminal, func(*Span) bool { return true })
	t.Open, t.calls, t.input = nil, nil, nil
}

func (t *Timeline) suspend(crashed bool) {
	isGap := func(s *Span) bool { return s.Kind == NoHostSpan }
	t.end(event.Completed, isGap)
	if !crashed {
		t.begin(Span{Kind: NoHostSpan})
		return
	}
	t.begin(Span{Kind: NoHostSpan, Began: max(t.previous, t.turn.Began), Failure: "crash"})
	t.end(event.Failed, isGap)
}

func (t *Timeline) startItem(item *event.Item) {
	if item.Type == event.Compaction {
		if len(t.Open) == 0 {
			t.turn = TurnRef{Session: t.turn.Session, ID: item.ID}
			t.begin(Span{Kind: TurnSpan, Item: item.ID})
		}
		t.begin(Span{Kind: ModelSpan, Item: item.ID})
	} else if step := t.modelCall(t.previous); step != nil && item.Call != nil {
		t.calls = append(t.calls, item)
		step.MadeCalls, step.Content = true, append(step.Content, item)
	}
}

// modelCall returns the span of the model call that is under way, having begun it if need be, or nil outside a turn.
// The call of a runner that does not log its attempts is taken to have begun at the commit before its first sign.
func (t *Timeline) modelCall(began event.Time) *Span {
	if t.find(isModelCall) == nil {
		t.begin(Span{Kind: ModelSpan, Began: max(began, t.turn.Began), Step: t.step})
	}
	return t.find(isModelCall)
}

func (t *Timeline) endItem(item *event.Item) {
	switch item.Type {
	case event.UserMessage:
		t.input = append(t.input, item)
	case event.Compaction:
		t.end(item.Status, func(s *Span) bool { return s.Item == item.ID })
	case event.ToolCall:
		t.endCall(item)
	default:
		if step := t.find(isModelCall); step != nil && item.Status == event.Completed {
			step.Content = append(step.Content, item)
		}
	}
}

// call returns the open call that is the given item, or nil.
func (t *Timeline) call(item event.ID) *event.Call {
	if i := slices.IndexFunc(t.calls, func(call *event.Item) bool { return call.ID == item }); i >= 0 {
		return t.calls[i].Call
	}
	return nil
}

func (t *Timeline) toolSpan(item event.ID) *Span {
	return t.find(func(s *Span) bool { return s.Kind == ToolSpan && s.Item == item })
}

func (t *Timeline) permit(item event.ID, at event.Time) {
	if call := t.call(item); call != nil && t.toolSpan(item) == nil {
		t.begin(Span{Kind: ToolSpan, Began: at, Item: item, Name: call.Tool, Call: call})
	}
}

func (t *Timeline) endCall(item *event.Item) {
	if span := t.toolSpan(item.ID); span != nil {
		span.Status, span.Content = item.Status, []*event.Item{item}
		switch {
		case item.OutcomeUnknown:
			span.Failure = "outcomeUnknown"
		case item.Status == event.Failed:
			span.Failure = "toolError"
		}
	}
	endOfWait := event.Completed
	if item.OutcomeUnknown || item.Status == event.Cancelled {
		endOfWait = event.Cancelled
	}
	t.end(endOfWait, func(s *Span) bool { return s.Item == item.ID })
	t.calls = slices.DeleteFunc(t.calls, func(call *event.Item) bool { return call.ID == item.ID })
}

func (t *Timeline) applyToModelCall(e event.Event) {
	switch e := e.(type) {
	case *event.ModelCalled:
		if span := t.modelCall(e.Began); span != nil {
			span.Name, span.Request = e.Rendering.Model, e
			span.Content, t.input = append(span.Content, t.input...), nil
		}
	case *event.UsageReported:
		if e.Child != (event.ID{}) {
			return
		}
		if span := t.modelCall(t.previous); span != nil {
			span.AnsweredBy, span.Usage = e.Model, span.Usage.Plus(e.Usage)
		}
	case *event.StepEnded:
		t.modelCall(t.previous)
		t.step++
		t.input = nil
		t.end(event.Completed, isModelCall)
	}
}

func (t *Timeline) applyToWait(e event.Event) {
	isRequest := func(s *Span) bool { return s.WaitsFor == event.ForApproval || s.WaitsFor == event.ForQuestion }
	switch e := e.(type) {
	case *event.ApprovalRequested:
		t.beginWait(event.ForApproval, e.Item, t.now)
	case *event.PromptRequested:
		t.beginWait(event.ForQuestion, e.Item, t.now)
	case *event.WaitBegan:
		t.beginWait(e.For, e.Item, t.now)
	case *event.ApprovalResolved:
		t.end(endOfRequest(e.Decision != event.Abort, e.Expired), isRequest)
	case *event.PromptSettled:
		t.end(endOfRequest(e.Outcome == event.Answered, e.Expired), isRequest)
	case *event.WaitEnded:
		t.end(event.Completed, func(s *Span) bool { return s.Kind == WaitSpan && !isRequest(s) && s.Item == e.Item })
	}
}

func endOfRequest(granted, expired bool) event.Status {
	switch {
	case granted:
		return event.Completed
	case expired:
		return event.Cancelled
	}
	return event.Rejected
}

// beginWait opens the wait of a call, or if item is none, of all that is under way.
func (t *Timeline) beginWait(kind event.WaitKind, item event.ID, at event.Time) {
	span := Span{Kind: WaitSpan, WaitsFor: kind, Began: at}
	if call := t.call(item); call != nil {
		span.Item, span.Name, span.Inside = item, call.Tool, t.toolSpan(item) != nil
	} else if step := t.find(isModelCall); step != nil && step.Step > 0 {
		span.Step, span.Inside = step.Step, true
	}
	t.begin(span)
}
