package projections

import (
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// SpanKind is what a turn spent a stretch of time on.
type SpanKind string

// The kinds of span.
const (
	TurnSpan   SpanKind = "turn"
	ModelSpan  SpanKind = "model"  // a step or a summary, over all its attempts
	ToolSpan   SpanKind = "tool"   // from a call's first permission to its end; a child's turn is one too
	WaitSpan   SpanKind = "wait"   // for a person, a job, a timer or a retry
	NoHostSpan SpanKind = "noHost" // from a hand-over, or from the last commit of a host that died, to the takeover
)

// TurnRef tells a turn from every other, even one of a later session with the same id.
type TurnRef struct {
	Session event.ID
	ID      event.ID
	Began   event.Time
	Caller  event.Trace
}

// SpanID returns the id of the turn's own span. Every host computes the same one.
func (t TurnRef) SpanID() event.ID {
	return event.Derive(t.Session, fmt.Sprint("turn ", t.ID, " ", int64(t.Began)))
}

// StepSpanID returns the id of the span of one of the turn's model calls, from 1.
func (t TurnRef) StepSpanID(step int) event.ID {
	return event.Derive(t.SpanID(), fmt.Sprint("step ", step))
}

// RunningTurn returns the turn that a session is in. A compaction between turns counts as one.
func RunningTurn(s *fold.State) TurnRef {
	switch {
	case s.Turn != nil:
		return TurnRef{s.Header.Session, s.Turn.ID, s.Turn.Started, s.Turn.Caller}
	case s.Compaction != nil:
		return TurnRef{Session: s.Header.Session, ID: s.Compaction.ID}
	}
	return TurnRef{Session: s.Header.Session}
}

// Span is a stretch of a turn.
type Span struct {
	Kind         SpanKind
	Turn         TurnRef
	Began, Ended event.Time // Ended is zero while it is open, and never before Began
	// Status is how a turn, a model call or a tool call ended. A rejected approval, an expired wait and a crash are Rejected, Cancelled and Failed.
	Status event.Status
	// Failure classifies a failure, with no user's text.
	Failure string

	// Name is the model, the tool, or the tool that waits.
	Name string
	// Item is the call, the call that waits, or the compaction of a summary. As a call's, it is also the id of the span.
	Item event.ID
	// Step is the number of a model call, or of the one that waits to be tried again.
	Step int

	Call     *event.Call    // of a ToolSpan
	WaitsFor event.WaitKind // of a WaitSpan
	// Inside says that a wait is part of the span of its Item or its Step.
	Inside bool

	// These are of a ModelSpan, and Usage is of a TurnSpan too.
	Request    *event.ModelCalled // its last attempt; nil if that was made before the timeline began
	AnsweredBy string             // the model that was last charged
	Usage      event.Usage
	MadeCalls  bool
	Stop       event.ModelStop

	// Content is a tool call as it ended, or the user messages that led to a model call and the items of its reply.
	Content []*event.Item
}

// ID returns the span's id, which is the same on every host.
func (s *Span) ID() event.ID {
	switch {
	case s.Kind == TurnSpan:
		return s.Turn.SpanID()
	case s.Kind == WaitSpan, s.Kind == NoHostSpan:
		return event.Derive(s.Turn.SpanID(), fmt.Sprint(s.Kind, " ", s.WaitsFor, " ", s.Item, " ", int64(s.Began)))
	case s.Item != event.ID{}:
		return s.Item
	}
	return s.Turn.StepSpanID(s.Step)
}

// Parent returns the id of the span that this one is part of, or zero for a turn's.
func (s *Span) Parent() event.ID {
	switch {
	case s.Kind == TurnSpan:
		return event.ID{}
	case !s.Inside:
		return s.Turn.SpanID()
	case s.Item != event.ID{}:
		return s.Item
	}
	return s.Turn.StepSpanID(s.Step)
}
