package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Salvage folds one event of a log that has holes, and returns what to write
// for it in a log that has none: the event, if it can be kept, after whatever
// must stand in for the lost ones. The events are already applied to s.
func Salvage(s *State, r event.Record, env Env) (events []event.Event, kept bool) {
	env.Now = r.Time
	t := &tx{State: s, env: env}
	if _, creates := r.Event.(*event.SessionCreated); s.Header.Seq == 0 && !creates {
		lost := event.Derive(event.ID{}, "lost start")
		t.emit(&event.SessionCreated{Mode: env.Policy.Mode})
		t.emit(&event.CommandReceived{Command: lost, Method: methodStart})
		t.emit(&event.CommandSettled{Command: lost, Outcome: event.Accepted})
	}
	if e := t.makeWayFor(r); e != nil {
		kept = t.try(e) == nil
	}
	return t.events, kept
}

// EndSalvage ends what a salvaged log leaves under way, and makes it a session
// of its own. Unlike a fork it keeps the name and the mode, and pins no default
// in the place of a fact that was lost.
func EndSalvage(s *State, base *event.Checkpoint, as ForkOf, env Env) []event.Event {
	t := &tx{State: s, env: env}
	if s.intake != nil {
		_ = t.try(&event.CommandSettled{Command: s.intake.Command, Outcome: event.Accepted})
	}
	t.stop(event.Failed, reasonDamage)
	name := s.Header.Name
	t.beginFork(base, as)
	if name != "" {
		t.emit(&event.SessionRenamed{Name: name})
	}
	t.emit(&event.CommandSettled{Command: as.Command, Outcome: event.Accepted})
	return t.events
}

// makeWayFor emits what r's event presupposes, and returns that event as it should now read.
func (t *tx) makeWayFor(r event.Record) event.Event {
	switch e := r.Event.(type) {
	case *event.Checkpoint:
		return nil
	case *event.CommandReceived:
		if _, _, seen := t.Ledger.find(e.Command); seen {
			return nil
		}
	case *event.TurnStarted, *event.SessionForked:
		t.stop(event.Failed, reasonDamage)
	case *event.TurnEnded:
		t.ensureTurn(e.Turn)
		t.endOpenItems(event.Failed, reasonDamage)
	case *event.ItemStarted:
		return (*event.ItemStarted)(t.makeWayForStart(event.Item(*e)))
	case *event.ItemEnded:
		t.makeWayForEnd(event.Item(*e))
	case *event.InputRead:
		return &event.InputRead{Through: (t.Header.Seq + 1) - min(t.Header.Seq+1, r.Seq-e.Through)}
	case *event.ModeChanged:
		changed := *e
		changed.Previous = t.Header.Mode.Mode
		return &changed
	}
	return r.Event
}

func (t *tx) ensureTurn(turn event.ID) {
	if !t.running(turn) {
		t.stop(event.Failed, reasonDamage)
		t.emit(&event.TurnStarted{Turn: turn})
	}
}

func (t *tx) makeWayForStart(item event.Item) *event.Item {
	if item.Type == event.Compaction {
		t.stop(event.Failed, reasonDamage)
		item.Through = t.Header.Seq
		return &item
	}
	t.ensureTurn(item.Turn)
	if item.Type != event.ToolCall && (len(t.Turn.Calls) > 0 || t.Turn.Message(item.Type) != nil) {
		t.endOpenItems(event.Failed, reasonDamage)
	}
	return &item
}

func (t *tx) makeWayForEnd(item event.Item) {
	same := func(open event.Item) bool { return open.ID == item.ID }
	switch {
	case item.Type == event.UserMessage:
		t.ensureTurn(item.Turn)
	case t.Compaction != nil && same(*t.Compaction), t.Turn != nil && slices.ContainsFunc(t.Turn.Messages, same):
	case t.Turn != nil && t.Turn.Call(item.ID) != nil:
		t.closeRequest(reasonDamage)
		for t.Turn.frontCall(item.ID) == nil {
			t.endCall(&t.Turn.Calls[0], event.Failed, reasonDamage, "The result of this call was lost.")
		}
	default:
		item.Status, item.Revision, item.Text = event.InProgress, 1, ""
		started := t.makeWayForStart(item)
		if item.Type == event.ToolCall {
			t.endOpenItems(event.Failed, reasonDamage)
		}
		_ = t.try((*event.ItemStarted)(started))
	}
}
