package fold

import (
	"slices"
	"sort"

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
	e := t.emitLostBefore(r)
	if e == nil {
		return t.events, false
	}
	err := t.tryEmit(e)
	for i, e := range t.events {
		if _, starts := e.(*event.TurnStarted); starts {
			s.moves = append(s.moves, turnMove{from: r.Seq, to: s.Header.Seq - event.Seq(len(t.events)-1-i)})
		}
	}
	return t.events, err == nil
}

// turnMove says where a turn started in a damaged log, and where it starts in the salvaged one.
type turnMove struct{ from, to event.Seq }

// movedStart returns the new position of the first turn that started at or after an old one.
func (s *State) movedStart(old event.Seq) event.Seq {
	if i := sort.Search(len(s.moves), func(i int) bool { return s.moves[i].from >= old }); i < len(s.moves) {
		return s.moves[i].to
	}
	return s.Header.Seq + 1
}

// EndSalvage ends what a salvaged log leaves under way, and makes it a session
// of its own. Unlike a fork it keeps the name and the mode, and pins no default
// in the place of a fact that was lost. A continuing turn ends too, since the
// source may still carry it on, and its calls would then run twice.
func EndSalvage(s *State, base *event.Checkpoint, as ForkOf, env Env) []event.Event {
	t := &tx{State: s, env: env}
	if s.intake != nil {
		_ = t.tryEmit(&event.CommandSettled{Command: s.intake.Command, Outcome: event.Accepted})
	}
	t.stop(event.Failed, reasonDamage)
	s.moves = nil
	name, guard := s.Header.Name, s.guardForCopy()
	t.beginFork(base, as)
	t.replaceGuard(guard)
	if name != "" {
		t.emit(&event.SessionRenamed{Name: name})
	}
	t.emit(&event.CommandSettled{Command: as.Command, Outcome: event.Accepted})
	return t.events
}

// EndImported ends what an imported log leaves unfinished, since the session that
// it was exported from may still carry that on, and its calls would then run twice.
func EndImported(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.stop(event.Failed, reasonImported)
	for len(t.Queue) > 0 {
		t.emit(&event.TurnUnqueued{Turn: t.Queue[0].Turn})
	}
	return t.events
}

// emitLostBefore emits the lost events that r's event depends on, and returns that
// event as it should now read, or nil if it is to be left out.
func (t *tx) emitLostBefore(r event.Record) event.Event {
	switch e := r.Event.(type) {
	case *event.Checkpoint:
		return nil // EndSalvage writes one in the place of them all.
	case *event.CommandReceived:
		if _, _, seen := t.Ledger.find(e.Command); seen {
			return nil
		}
	case *event.TurnStarted, *event.SessionForked:
		t.endLostWork()
	case *event.TurnEnded:
		t.ensureTurn(e.Turn)
		t.endLostCalls(event.ID{})
		t.endOpenItems(event.Failed, reasonDamage)
	case *event.ItemStarted:
		return (*event.ItemStarted)(t.emitLostBeforeStart(event.Item(*e)))
	case *event.ItemEnded:
		t.emitLostBeforeEnd(event.Item(*e))
	case *event.InputRead:
		// Positions shift after a loss, so the distance back is what is kept.
		next := t.Header.Seq + 1
		return &event.InputRead{Through: next - min(next, r.Seq-e.Through)}
	case *event.ModelCalled:
		if r.Seq != t.Header.Seq+1 {
			call := *e
			call.From, call.Through = 0, 0 // Its context is no longer there.
			return &call
		}
	case *event.TurnsReplaced:
		t.endLostWork()
		return &event.TurnsReplaced{From: t.movedStart(e.From)}
	case *event.ModeChanged:
		changed := *e
		changed.Previous = t.Header.Mode.Mode
		return &changed
	}
	return r.Event
}

// endLostWork ends the turn or the compaction that is under way, whose own end was lost.
func (t *tx) endLostWork() {
	if t.Turn != nil {
		t.endLostCalls(event.ID{})
	}
	t.stop(event.Failed, reasonDamage)
}

// ensureTurn makes turn the running one, and ends what else was under way.
func (t *tx) ensureTurn(turn event.ID) {
	if !t.isRunning(turn) {
		t.endLostWork()
		t.emit(&event.TurnStarted{Turn: turn})
	}
}

// emitLostBeforeStart ends what must have ended before item started, and returns item as it should now read.
func (t *tx) emitLostBeforeStart(item event.Item) *event.Item {
	// A compaction that a command asked for runs between turns, and any other item inside one.
	if item.Type == event.Compaction && item.Command != (event.ID{}) {
		t.endLostWork()
	} else {
		t.ensureTurn(item.Turn)
		t.endItemsBefore(&item)
	}
	if item.Type == event.Compaction {
		item.Through = t.Header.Seq
	}
	return &item
}

// endItemsBefore ends the open items of the running turn, unless item can be open beside them.
func (t *tx) endItemsBefore(item *event.Item) {
	calls := t.Turn.Calls
	joinsCalls := len(calls) == 0 || (item.Type == event.ToolCall && item.Step == calls[0].Item.Step)
	if joinsCalls && t.Compaction == nil && item.Type != event.Compaction && t.Turn.Message(item.Type) == nil {
		return
	}
	t.endLostCalls(event.ID{})
	t.endOpenItems(event.Failed, reasonDamage)
}

// emitLostBeforeEnd starts item if its start was lost, and ends the calls that must have ended before it.
func (t *tx) emitLostBeforeEnd(item event.Item) {
	if item.Type == event.UserMessage {
		t.ensureTurn(item.Turn)
		return
	}
	if !t.isOpen(item.ID) {
		started := item
		started.Status = event.InProgress
		started.Revision = 1
		started.Text = ""
		_ = t.tryEmit((*event.ItemStarted)(t.emitLostBeforeStart(started))) // If this is refused, so is the end.
	}
	if t.Turn == nil || t.Turn.Call(item.ID) == nil {
		return
	}
	t.endLostCalls(item.ID)
	if t.Turn.waitsFor(item.ID) {
		t.closeRequest(reasonDamage)
	}
}

func (s *State) isOpen(item event.ID) bool {
	if s.Compaction != nil && s.Compaction.ID == item {
		return true
	}
	isItem := func(message event.Item) bool { return message.ID == item }
	return s.Turn != nil && (s.Turn.Call(item) != nil || slices.ContainsFunc(s.Turn.Messages, isItem))
}

// endLostCalls ends the calls that had to end before the call next could, or all of
// them if next is not open. Their permissions may be lost too, so any of them may have run.
func (t *tx) endLostCalls(next event.ID) {
	for len(t.Turn.Calls) > 0 && t.Turn.frontCall(next) == nil {
		lost := t.Turn.Calls[0].Item
		if t.Turn.waitsFor(lost.ID) {
			t.closeRequest(reasonDamage)
		}
		lost.OutcomeUnknown = lost.Call.Effect != event.ReadOnly
		t.endItem(lost, event.Failed, reasonDamage, "The result of this call was lost, so its outcome is unknown.")
	}
}
