package fold

import (
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// InvariantError reports an event that no session could have logged there.
type InvariantError struct {
	Seq  event.Seq
	Kind event.Kind
	Rule string
}

func (e *InvariantError) Error() string {
	return fmt.Sprintf("event %d (%s) breaks a rule: %s", e.Seq, e.Kind, e.Rule)
}

// rule is the invariant that an event breaks.
type rule string

const holds rule = ""

// Apply folds the next record. After an [*InvariantError] the state is unchanged.
func (s *State) Apply(r event.Record) error {
	if broken := s.apply(r); broken != holds {
		return &InvariantError{r.Seq, r.Event.Kind(), string(broken)}
	}
	s.Header.Apply(r)
	if !s.Busy() && s.intake == nil {
		s.LastIdleSeq = r.Seq
	}
	return nil
}

// Admitting reports whether a command is received and not yet settled. No commit may end there.
func (s *State) Admitting() bool { return s.intake != nil }

// Whole reports whether a log may end here: the session was born, and no command is half admitted.
func (s *State) Whole() bool { return s.Birth != nil && !s.Admitting() }

func (s *State) apply(r event.Record) rule {
	if _, creates := r.Event.(*event.SessionCreated); r.Seq != s.Header.Seq+1 || creates != (r.Seq == 1) {
		return "a log starts with its session's creation and has no gaps"
	}
	switch e := r.Event.(type) {
	case *event.CommandReceived:
		return s.receive(e)
	case *event.CommandSettled:
		return s.settle(r, e)
	case *event.ItemStarted:
		return s.startItem((*event.Item)(e))
	case *event.ItemEnded:
		return s.endItem(r.Seq, (*event.Item)(e))
	case *event.TurnQueued, *event.TurnUnqueued, *event.TurnStarted:
		return s.applyToQueue(r)
	case *event.InputRead, *event.StepEnded, *event.TurnEnded, *event.TurnRetracted, *event.RetryScheduled:
		return s.applyToTurn(r)
	case *event.ActionPermitted, *event.ApprovalRequested, *event.ApprovalResolved, *event.PromptRequested, *event.PromptSettled:
		return s.applyToAction(r)
	default:
		return s.applyToSession(r)
	}
}

func (s *State) receive(e *event.CommandReceived) rule {
	if s.intake != nil {
		return "a command settles before the next is received"
	}
	s.intake = e
	return holds
}

func (s *State) settle(r event.Record, e *event.CommandSettled) rule {
	if s.intake == nil || s.intake.Command != e.Command {
		return "only the command that was just received can settle"
	}
	if !s.Ledger.add(s.intake.Signature, e) {
		return "a command is admitted once"
	}
	if s.intake.Method == methodStart || s.intake.Method == methodFork {
		s.Birth = &Birth{e.Command, s.intake.Signature, s.Header, s.Effort, s.Usage}
		s.Birth.Header.Apply(r)
	}
	s.intake = nil
	return holds
}

func (s *State) applyToSession(r event.Record) rule {
	switch e := r.Event.(type) {
	case *event.SessionCreated:
		if !e.Mode.Valid() {
			return "a session starts in a known mode"
		}
	case *event.SessionForked:
		if s.Busy() {
			return "a fork is cut where nothing is under way"
		}
		s.Queue, s.Grants, s.CompactionWanted, s.Birth = nil, nil, event.ID{}, nil
	case *event.ModeChanged:
		if !e.Mode.Valid() || e.Previous != s.Header.Mode.Mode {
			return "a mode changes from the one in effect to a known one"
		}
	case *event.FactPinned:
		if _, pinned := s.Header.Pins.find(e.Plugin, e.Fact); pinned {
			return "a pinned fact never changes"
		}
		if checkPin(event.Pin(*e)) != nil {
			return "a pinned fact has a valid value"
		}
	case *event.EffortChanged:
		s.Effort = e.Effort
	case *event.SettingsChanged:
		s.Settings = event.Settings(*e)
	case *event.UsageReported:
		s.Usage = e.Total
		if s.Turn != nil {
			total := e.Usage
			if s.Turn.Usage != nil {
				total = total.Plus(*s.Turn.Usage)
			}
			s.Turn.Usage = &total
		}
	case *event.CompactionRequested:
		s.CompactionWanted = e.Command
	case *event.Checkpoint:
		return s.applyCheckpoint(r.Seq, e)
	}
	return holds
}

func (s *State) queued(turn event.ID) int {
	return slices.IndexFunc(s.Queue, func(q event.TurnQueued) bool { return q.Turn == turn })
}

func (s *State) dequeue(turn event.ID) bool {
	i := s.queued(turn)
	if i >= 0 {
		s.Queue = remove(s.Queue, i, i+1)
	}
	return i >= 0
}

// remove deletes list[i:j], and lets go of the array if nothing is left.
func remove[T any](list []T, i, j int) []T {
	if j-i == len(list) {
		return nil
	}
	return slices.Delete(list, i, j)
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
		if !s.dequeue(e.Turn) {
			return "only a queued turn can be unqueued"
		}
	case *event.TurnStarted:
		if s.Busy() {
			return "one turn runs at a time"
		}
		s.dequeue(e.Turn)
		s.Turn = &Turn{ID: e.Turn, Started: r.Time, Effort: e.Effort}
	}
	return holds
}

func (s *State) running(turn event.ID) bool { return s.Turn != nil && s.Turn.ID == turn }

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
		t.Unread = remove(t.Unread, 0, n)
	case *event.StepEnded:
		t.Steps++
	case *event.TurnEnded:
		if e.Turn != t.ID || len(t.Messages)+len(t.Actions) > 0 {
			return "the running turn ends, after its items"
		}
		s.Turn = nil
	}
	return holds
}

func (s *State) startItem(item *event.Item) rule {
	switch {
	case item.Status != event.InProgress:
		return "an item starts in progress"
	case item.Type == event.Compaction && !s.Busy():
		s.Compaction, s.CompactionWanted = item, event.ID{}
	case !s.running(item.Turn):
		return "an item belongs to the running turn"
	case item.Type == event.ToolCall && item.Call != nil:
		s.Turn.Actions, s.Turn.Prompt = append(s.Turn.Actions, *item), nil
	case (item.Type == event.AgentMessage || item.Type == event.Reasoning) && s.Turn.Message(item.Type) == nil:
		if s.Turn.Messages = append(s.Turn.Messages, *item); item.Type == event.AgentMessage {
			s.Turn.Prompt = nil
		}
	default:
		return "only a call, a compaction or one message of each type can be started"
	}
	s.Items++
	return holds
}

func (s *State) endItem(seq event.Seq, item *event.Item) rule {
	t := s.Turn
	switch {
	case item.Status == event.InProgress:
		return "an item ends with a terminal status"
	case item.Type == event.Compaction && s.Compaction != nil && s.Compaction.ID == item.ID:
		if item.Status == event.Completed {
			s.Boundary = Boundary{seq, s.Compaction.Through + 1, seq, s.Items - 1, s.Header.Turns}
		}
		s.Compaction = nil
	case !s.running(item.Turn):
		return "an item belongs to the running turn"
	case item.Type == event.UserMessage:
		s.Items++
		t.Unread = append(t.Unread, Unread{seq, item.Input(), item.Steered})
		if !item.Steered {
			t.Prompt = item
		}
	case item.Type == event.ToolCall:
		if len(t.Actions) == 0 || t.Actions[0].ID != item.ID || t.Waiting != nil || item.Call == nil {
			return "calls end once, in order, and after their requests"
		}
		t.Actions[0] = event.Item{}
		t.Actions, t.Permitted = t.Actions[1:], false
	default:
		i := slices.IndexFunc(t.Messages, func(m event.Item) bool { return m.ID == item.ID })
		if i < 0 {
			return "an item ends once, after it started"
		}
		t.Messages = remove(t.Messages, i, i+1)
	}
	return holds
}

func (s *State) applyToAction(r event.Record) rule {
	t := s.Turn
	if t == nil || len(t.Actions) == 0 || t.Permitted {
		return "a call is waiting for permission"
	}
	action, waiting := &t.Actions[0], t.Waiting
	switch e := r.Event.(type) {
	case *event.ActionPermitted:
		if waiting != nil || e.Item != action.ID {
			return "the next call is permitted, after its request"
		}
		t.Permitted = true
	case *event.ApprovalRequested:
		return s.park(e.Approval, e.Item, &Request{Seq: r.Seq, Time: r.Time, Approval: e})
	case *event.PromptRequested:
		return s.park(e.Prompt, e.Item, &Request{Seq: r.Seq, Time: r.Time, Prompt: e})
	case *event.ApprovalResolved:
		if waiting != nil && (waiting.Approval == nil || waiting.Approval.Approval != e.Approval) {
			return "the pending approval is resolved"
		}
		if !s.Ledger.resolve(Resolution{Request: e.Approval, Seq: r.Seq, Decision: e.Decision, ByUser: e.Command != event.ID{}}) {
			return "an approval is resolved once"
		}
		if grant := grantFor(action.Call); e.Decision == event.ApprovedForSession && !slices.Contains(s.Grants, grant) {
			s.Grants = append(s.Grants, grant)
		}
		t.Waiting, action.Approval = nil, e.Approval
	case *event.PromptSettled:
		if waiting == nil || waiting.Prompt == nil || waiting.Prompt.Prompt != e.Prompt ||
			!s.Ledger.resolve(Resolution{Request: e.Prompt, Seq: r.Seq, Outcome: e.Outcome}) {
			return "the pending prompt is settled, once"
		}
		t.Waiting = nil
	}
	return holds
}

func (s *State) park(id, item event.ID, request *Request) rule {
	t := s.Turn
	if s.Ledger.resolved(id) || t.Waiting != nil || item != t.Actions[0].ID {
		return "only the next call asks, one thing at a time and under a new id"
	}
	t.Waiting = request
	return holds
}
