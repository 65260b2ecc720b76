package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// queueIndex returns a turn's place in the queue, or -1.
func (s *State) queueIndex(turn event.ID) int {
	return slices.IndexFunc(s.Queue, func(q event.TurnQueued) bool { return q.Turn == turn })
}

func (s *State) dequeue(turn event.ID) {
	if i := s.queueIndex(turn); i >= 0 {
		s.Queue = remove(s.Queue, i, i+1)
	}
}

func (s *State) applyToQueue(r event.Record) rule {
	switch e := r.Event.(type) {
	case *event.TurnQueued:
		at := len(s.Queue)
		if e.First {
			at = 0
		}
		s.Queue = slices.Insert(s.Queue, at, *e)
	case *event.TurnUnqueued:
		if s.queueIndex(e.Turn) < 0 {
			return "only a queued turn can be unqueued"
		}
		s.dequeue(e.Turn)
	case *event.TurnStarted:
		if s.Busy() {
			return "one turn runs at a time"
		}
		s.dequeue(e.Turn)
		s.Turn = &Turn{ID: e.Turn, Started: r.Time, Effort: e.Effort, Continues: e.Continues, Pool: e.Pool, Caller: e.Caller}
		if e.Retries == (event.ID{}) {
			s.Guard.Turn = e.Turn
		}
		s.noteNextStep()
	}
	return noneBroken
}

func (s *State) isRunning(turn event.ID) bool { return s.Turn != nil && s.Turn.ID == turn }

func (s *State) applyToTurn(r event.Record) rule {
	t := s.Turn
	if t == nil {
		return "a turn is running"
	}
	switch e := r.Event.(type) {
	case *event.InputRead:
		n := 0
		for n < len(t.Unread) && t.Unread[n].Seq <= e.Through {
			n++
		}
		if !t.InputTaken {
			t.Read = append(t.Read, t.Unread[:n]...)
		}
		t.InputTaken = true
		t.Unread = remove(t.Unread, 0, n)
	case *event.StepEnded:
		t.Steps++
		t.Called = 0
		t.Read, t.InputTaken, t.Crashes = nil, false, 0
		t.Compactions, t.CompactionFailure = 0, ""
		s.Failures = Failures{}
		s.noteNextStep()
	case *event.TurnSuspended:
		if !t.Continues || len(t.Messages) > 0 {
			return "only a continuing turn is suspended, after its messages have ended"
		}
		t.suspend(e.Crash)
	case *event.TurnEnded:
		if e.Turn != t.ID || len(t.Messages)+len(t.Calls) > 0 || s.Compaction != nil {
			return "the running turn ends, after its items"
		}
		s.Turn, s.Wait, s.Failures = nil, nil, Failures{}
	}
	return noneBroken
}

// suspend notes that the turn's host has stopped, and with it the calls that were running there.
// A child's call is not among those: its work is in the child's own log.
func (t *Turn) suspend(crash bool) {
	if crash && t.countsCrashes() {
		t.Crashes++
		t.HeldBack = false
	}
	t.HandedOver, t.InputTaken = !crash, false
	for i := range t.Calls {
		if call := &t.Calls[i]; call.Running && !call.isChild() {
			call.Running, call.CutShort = false, true
		}
	}
}

// countsCrashes reports whether a crash now counts toward this turn's limit. While a child works, it counts toward the child's.
func (t *Turn) countsCrashes() bool {
	return !t.hasCall(func(call *OpenCall) bool { return call.isChild() && call.Running })
}

func (s *State) addUsage(e *event.UsageReported) {
	s.Usage = e.Total
	t := s.Turn
	if t == nil {
		return
	}
	total := e.Usage
	if t.Usage != nil {
		total = total.Plus(*t.Usage)
	}
	t.Usage = &total
	if e.Child == (event.ID{}) {
		return
	}
	if call := t.findCall(func(call *OpenCall) bool { return ChildSessionFor(call.Item.ID) == e.Child }); call != nil {
		call.Child.Usage = call.Child.Usage.Plus(e.Usage)
	}
}

func (s *State) applyItemStart(item *event.Item) rule {
	t := s.Turn
	switch {
	case item.Status != event.InProgress:
		return "an item starts in progress"
	case item.Type == event.ToolCall && item.ID == event.ID{}:
		return "a call has an id" // A wait for no call is that of the whole turn.
	case s.Compaction != nil:
		return "no item starts during a compaction"
	case item.Type == event.Compaction && t == nil:
		s.Compaction, s.CompactionWanted = item, event.ID{}
	case !s.isRunning(item.Turn):
		return "an item belongs to the running turn"
	case item.Type == event.Compaction && len(t.Messages)+len(t.Calls) == 0:
		s.Compaction = item
	case item.Type == event.ToolCall && item.Call != nil && t.Call(item.ID) == nil:
		t.Calls = append(t.Calls, OpenCall{Item: *item})
		t.Prompt = nil
	case item.Type == event.AgentMessage && t.Message(item.Type) == nil:
		t.Messages = append(t.Messages, *item)
		t.Prompt = nil
	case item.Type == event.Reasoning && t.Message(item.Type) == nil:
		t.Messages = append(t.Messages, *item)
	default:
		return "only a new call, a compaction between steps or one message of each type can be started"
	}
	s.Items++
	return noneBroken
}

func (s *State) applyItemEnd(r event.Record, item *event.Item) rule {
	t, seq := s.Turn, r.Seq
	switch {
	case item.Status == event.InProgress:
		return "an item ends with a terminal status"
	case item.Type == event.Compaction && s.Compaction != nil && s.Compaction.ID == item.ID:
		s.endCompaction(seq, item)
	case !s.isRunning(item.Turn):
		return "an item belongs to the running turn"
	case item.Type == event.UserMessage:
		s.Items++
		t.Unread = append(t.Unread, UserMessage{seq, item.Input(), item.Steered})
		if !item.Steered {
			t.Prompt = item
		}
	case item.Type == event.ToolCall:
		return s.applyCallEnd(r, item)
	default:
		i := slices.IndexFunc(t.Messages, func(m event.Item) bool { return m.ID == item.ID })
		if i < 0 {
			return "an item ends once, after it started"
		}
		t.Messages = remove(t.Messages, i, i+1)
	}
	return noneBroken
}

func (s *State) endCompaction(seq event.Seq, item *event.Item) {
	contextFrom := seq
	if t := s.Turn; t != nil {
		contextFrom = s.LastIdleSeq + 1
		t.Compactions++
		t.CompactionFailure, t.InputTaken, t.Crashes = item.Failure, false, 0
	}
	if item.Status == event.Completed {
		s.Boundary = Boundary{ContextFrom: contextFrom, Started: s.Compaction.Through + 1, Ended: seq, Items: s.Items - 1, Turns: s.Header.Turns}
	}
	s.Compaction, s.Wait, s.Failures = nil, nil, Failures{}
}
