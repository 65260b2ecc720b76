package fold

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// A parent waits as long as its child does, so both can unload. If the child's wait ends early, as at a job's
// result, [WakeParent] is stored in the parent first. So no crash leaves a parent asleep above a child that has moved on.

// WaitOfChild returns the first of a child's waits to fall due, if its turn for the parent's call
// does nothing but wait, and for no person. Otherwise it returns the zero Wait.
func (s *State) WaitOfChild() Wait {
	if !s.runsParentsCall() || s.Working() || s.isSettling() || s.Waiting() != nil {
		return Wait{}
	}
	waits := s.Waits()
	if len(waits) == 0 {
		return Wait{}
	}
	return slices.MinFunc(waits, func(a, b Wait) int { return cmp.Compare(a.Due, b.Due) })
}

// ChildWaiting reports a child's [State.WaitOfChild].
type ChildWaiting struct{ Wait Wait }

func (r ChildWaiting) record(t *tx, work Work) {
	// The child may have moved on since the host looked at it.
	_, _, isOver := t.Ledger.find(WakeParent{work.ID, r.Wait}.ID())
	if work.Kind == FollowChild && r.Wait.Due != 0 && !isOver {
		due := max(r.Wait.Due, dueAfter(t.env.Now, 0))
		t.beginWaitOf(t.Turn.Call(work.ID), event.WaitBegan{For: r.Wait.Kind, Due: due, Reason: r.Wait.Reason})
	}
}

// WakeParent tells a parent that the wait of its call's child is about to end early.
type WakeParent struct {
	Call event.ID `json:"call"`
	Wait Wait     `json:"wait"`
}

// WakesParent returns the command that the parent must have stored before the child stores the events
// that led to s, if there is one. before is [State.WaitOfChild] as it was without those events.
func (s *State) WakesParent(before Wait, now event.Time) (command WakeParent, ok bool) {
	return WakeParent{s.Header.Call, before}, before.Due > now && s.WaitOfChild() != before
}

// ID returns the id to submit it under.
func (c WakeParent) ID() event.ID { return event.Derive(c.Call, string(c.payload())) }

// Method implements [Command].
func (WakeParent) Method() event.Method  { return "call/wakeForChild" }
func (c WakeParent) payload() []byte     { return encode(c) }
func (c WakeParent) validate() error     { return checkID("the call", c.Call) }
func (WakeParent) freesRoom(*State) bool { return true }

func (c WakeParent) decide(t *tx, _ event.ID) event.CommandSettled {
	call := t.openCall(c.Call)
	if call == nil || !call.isChild() || call.Wait == nil {
		return event.CommandSettled{Outcome: event.Noop, Subject: c.Call}
	}
	t.endWaitOf(call)
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Call}
}
