package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// The log is the outbox. For each sink the state holds only the range of positions that it
// is owed, so its size does not depend on how long that sink is down.
//
// This file says which sinks are owed what. delivery.go says who delivers it, and when.

// MaxSinks is how many sinks a host can have.
const MaxSinks = 16

// Topic is a type of event that sinks are told of.
type Topic string

// The topics.
const (
	TurnEnded         Topic = "turn.ended"
	ApprovalRequested Topic = "approval.requested"
	QuestionAsked     Topic = "question.asked"
	CallUnknown       Topic = "call.unknown"
	CustomRecorded    Topic = "custom.recorded"
)

// TopicOf returns the topic of one of the session's events and the turn that it belongs to, or "" if sinks are not told of it.
func (h *Header) TopicOf(e event.Event) (topic Topic, turn event.ID) {
	// Such a request is logged in the parent too. It is answered there, and so delivered from there.
	isParents := func(turn event.ID) bool { return h.Call != event.ID{} && turn == ChildTurnFor(h.Call) }
	switch e := e.(type) {
	case *event.TurnEnded:
		return TurnEnded, e.Turn
	case *event.ApprovalRequested:
		if !isParents(e.Turn) {
			return ApprovalRequested, e.Turn
		}
	case *event.PromptRequested:
		if !isParents(e.Turn) {
			return QuestionAsked, e.Turn
		}
	case *event.ItemEnded, *event.ChildLost:
		if call := CallLeftUnknown(e); call != nil {
			return CallUnknown, call.Turn
		}
	case *event.Custom:
		return CustomRecorded, event.ID{}
	}
	return "", event.ID{}
}

// CallLeftUnknown returns the call whose outcome an event leaves unknown, or nil. A stopped child has
// no effect of its own, and its calls are reported where they end. So it counts only once it is found to be lost.
func CallLeftUnknown(e event.Event) *event.ItemEnded {
	switch e := e.(type) {
	case *event.ItemEnded:
		if e.OutcomeUnknown && e.Call != nil && (e.Call.Child == "" || !e.Unsettled) {
			return e
		}
	case *event.ChildLost:
		return &event.ItemEnded{ID: e.Item, Turn: e.Turn, Type: event.ToolCall, Status: event.Failed, Call: &e.Call, OutcomeUnknown: true}
	}
	return nil
}

// Feed is what a session owes one sink.
type Feed struct {
	Sink event.Sink `json:"sink"`
	// Retired says that the sink is owed no further events. Its feed goes once it has had the rest.
	Retired bool `json:"retired"`

	// The events with a [Topic] from First to Last are undelivered. Both are zero if none is.
	First event.Seq `json:"first"`
	Last  event.Seq `json:"last"`
	// Since is when the sink was last up to date.
	Since event.Time `json:"since"`

	Due      event.Time `json:"due"`      // of the next attempt, or zero if that need not wait
	Failures int        `json:"failures"` // since the last delivery
}

func (f Feed) isOwed() bool { return f.First != 0 }

// Feed returns the feed of the named sink, or nil. The result is valid until the next event.
func (s *State) Feed(sink string) *Feed {
	if i := slices.IndexFunc(s.Outbox, func(f Feed) bool { return f.Sink.Name == sink }); i >= 0 {
		return &s.Outbox[i]
	}
	return nil
}

// FirstUndelivered returns the position from which some sink still needs the log, or zero if none does.
func (s *State) FirstUndelivered() (first event.Seq) {
	for _, feed := range s.Outbox {
		if feed.isOwed() && (first == 0 || feed.First < first) {
			first = feed.First
		}
	}
	return first
}

// owe adds an event that has been applied to the feeds, if it has a topic.
func (s *State) owe(r event.Record) {
	if len(s.Outbox) == 0 {
		return
	}
	if topic, _ := s.Header.TopicOf(r.Event); topic == "" {
		return
	}
	for i := range s.Outbox {
		switch feed := &s.Outbox[i]; {
		case feed.Retired:
		case feed.isOwed():
			feed.Last = r.Seq
		default:
			feed.First, feed.Last, feed.Since = r.Seq, r.Seq, r.Time
		}
	}
}

func (s *State) applyToOutbox(e event.Event) rule {
	const unowed rule = "a sink is tried only with events that it is owed"
	switch e := e.(type) {
	case *event.SinksChanged:
		s.applySinks(e)
	case *event.SinkAdvanced:
		feed := s.Feed(e.Sink)
		if feed == nil || !feed.isOwed() {
			return unowed
		}
		feed.advance(e)
	case *event.SinkPostponed:
		feed := s.Feed(e.Sink)
		if feed == nil || !feed.isOwed() {
			return unowed
		}
		feed.Due, feed.Failures = e.Due, feed.Failures+1
	}
	s.Outbox = slices.DeleteFunc(s.Outbox, func(f Feed) bool { return f.Retired && !f.isOwed() })
	if len(s.Outbox) == 0 {
		s.Outbox = nil
	}
	return noneBroken
}

func (s *State) applySinks(e *event.SinksChanged) {
	if e.Forgets {
		s.Outbox = nil
	}
	for i := range s.Outbox {
		s.Outbox[i].Retired = true
	}
	for _, sink := range e.Sinks {
		if feed := s.Feed(sink.Name); feed != nil {
			feed.Sink, feed.Retired = sink, false
		} else {
			s.Outbox = append(s.Outbox, Feed{Sink: sink})
		}
	}
}

func (f *Feed) advance(e *event.SinkAdvanced) {
	if e.Through >= f.Last {
		*f = Feed{Sink: f.Sink, Retired: f.Retired}
		return
	}
	f.First, f.Due = max(f.First, e.Through+1), 0
	if e.Dropped == "" {
		f.Failures = 0
	}
}

// Sinks describes the sinks of a host.
type Sinks struct {
	Names []string
	// Pool is the host's own, and Serves all those whose sessions it adopts. Unlike an [Env]'s, they do not depend on a session or its runner.
	Pool   string
	Serves []string
}

func (s Sinks) has(name string) bool { return slices.Contains(s.Names, name) }

// enrolSinks records the sinks of the host that runs the session. Those that it lacks stay, since the
// next host of a rolling deploy may have them, unless the session has passed from their named pool to another.
func (t *tx) enrolSinks() {
	here := t.env.Sinks
	if len(here.Names)+len(t.Outbox) == 0 || t.isAnotherPools(t.env) {
		return
	}
	var lacking []event.Sink
	for _, sink := range t.enrolledSinks() {
		isLeftBehind := isNamedPool(t.Pool()) && isNamedPool(sink.Pool) && !t.env.serves(sink.Pool)
		if !here.has(sink.Name) && !isLeftBehind {
			lacking = append(lacking, sink)
		}
	}
	sinks := lacking[max(0, len(lacking)-MaxSinks):]
	for _, name := range here.Names {
		sink := event.Sink{Name: name, Pool: here.Pool}
		if feed := t.Feed(name); feed != nil && here.Pool == "" {
			sink.Pool = feed.Sink.Pool
		}
		if sink.Pool == "" && t.Unfinished() {
			sink.Pool = t.Pool() // This host carries that pool's turn on, and may be gone before it has delivered the end.
		}
		sinks = append(sinks, sink)
	}
	t.changeSinks(sinks)
}

func (s *State) enrolledSinks() (sinks []event.Sink) {
	for _, feed := range s.Outbox {
		if !feed.Retired {
			sinks = append(sinks, feed.Sink)
		}
	}
	return sinks
}

// changeSinks logs the sinks, unless they are the enrolled ones in some order.
func (t *tx) changeSinks(sinks []event.Sink) {
	enrolled := t.enrolledSinks()
	isNew := func(sink event.Sink) bool { return !slices.Contains(enrolled, sink) }
	if len(sinks) != len(enrolled) || slices.ContainsFunc(sinks, isNew) {
		t.emit(&event.SinksChanged{Sinks: sinks})
	}
}

// ForgetSinks ends an import, whose past is for the session that it was exported from to deliver. The next load records its own host's sinks.
func ForgetSinks(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	if len(s.Outbox) > 0 {
		t.emit(&event.SinksChanged{Forgets: true})
	}
	return t.events
}
