package fold

import (
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// A child call goes through these stages, each of which is stored before the next begins:
//
//  1. StartChild: the host creates the child session, and reports ChildCreated.
//  2. FollowChild: the host submits ChildTurn and any ParentAnswer, and watches the child.
//  3. If the child asks something, the host reports ChildAsked. The request is logged in the
//     parent, which is then parked like any other. Its answer leads back to stage 2.
//  4. When the child's turn ends, the host reports ChildFinished, with the child's effects.
//  5. CollectChild: if the call is stopped first, so is the child. The host still reports
//     ChildFinished, and the parent permits no call until then.
//
// Every id derives from the call's, so a stage that a crash repeats has no second effect.

// ChildStartFor returns the id of the command that creates the child of a call.
func ChildStartFor(call event.ID) event.ID { return event.Derive(call, "child start") }

// ChildSessionFor returns the id of the child session of a call.
func ChildSessionFor(call event.ID) event.ID { return SessionFor(ChildStartFor(call)) }

// ChildTurnFor returns the id of the turn that carries out a call in its child session.
func ChildTurnFor(call event.ID) event.ID { return event.Derive(call, "child turn") }

// ChildProgress is what a parent has recorded about the child of one of its calls.
type ChildProgress struct {
	Created  bool         `json:"created"`
	Usage    event.Usage  `json:"usage"`    // that the parent has counted
	Answered int          `json:"answered"` // how many of its requests were settled
	Answer   ParentAnswer `json:"answer"`   // to the last of them
}

func (p *ChildProgress) answer(answer ParentAnswer) {
	p.Answered++
	p.Answer = answer
}

// ChildCalls returns the items of the child calls that are running.
func (s *State) ChildCalls() (items []event.ID) {
	if s.Turn == nil {
		return nil
	}
	for i := range s.Turn.Calls {
		if call := &s.Turn.Calls[i]; call.isChild() && call.Running {
			items = append(items, call.Item.ID)
		}
	}
	return items
}

// IsNewborn reports whether a call has made the session, and it has had no turn. Only such a child can be unknown to its parent.
func (s *State) IsNewborn() bool {
	return s.Header.Call != event.ID{} && s.Header.Turns == 0 && !s.Unfinished()
}

// runsParentsCall reports whether the running turn carries out a call of the parent session.
func (s *State) runsParentsCall() bool {
	return s.Header.Call != event.ID{} && s.isRunning(ChildTurnFor(s.Header.Call))
}

// Ancestors is what the sessions above a child are doing now. A root session has the zero value.
type Ancestors struct {
	Modes []event.Mode // the parent's first
	// Guards are those of the parent, and so on up for as long as a call made the session below. A session that no call made has none.
	Guards []event.Guard
	// CallEnded says that the parent no longer waits for the call that made the session.
	CallEnded bool
}

// narrow returns the widest mode that is neither above mode nor above any ancestor's.
// A mode that is not comparable with an ancestor's stays; the gate then applies both.
func (a Ancestors) narrow(mode event.Mode) event.Mode {
	for _, ancestor := range a.Modes {
		if Allows(mode, ancestor) {
			mode = ancestor
		}
	}
	return mode
}

// followAncestors passes a narrower mode and a cancellation down to a child session.
func (t *tx) followAncestors() {
	if t.env.Ancestors.CallEnded && t.runsParentsCall() {
		t.stop(event.Cancelled, reasonAbandoned)
	}
	if len(t.env.Ancestors.Modes) > 0 {
		t.changeMode(t.env.Ancestors.narrow(t.Header.Mode.Mode), t.Creation.Command, "")
	}
}

// ChildCreated reports that the child session of a call is stored.
type ChildCreated struct{}

func (ChildCreated) record(t *tx, work Work) {
	if work.Kind == StartChild {
		t.emit(&event.ChildStarted{Item: work.ID, Child: ChildSessionFor(work.ID)})
	}
}

// ChildUsed reports the tokens that a child's turn has used so far.
type ChildUsed struct {
	Model string
	Usage event.Usage
}

func (r ChildUsed) record(t *tx, work Work) {
	if work.Kind != FollowChild {
		return
	}
	if more := r.Usage.Minus(t.Turn.Call(work.ID).Child.Usage); more != (event.Usage{}) {
		t.emit(&event.UsageReported{Turn: t.Turn.ID, Model: r.Model, Usage: more, Total: t.Usage.Plus(more), Child: ChildSessionFor(work.ID)})
	}
}

// ChildAsked reports the request that a child's turn is parked on.
type ChildAsked struct{ Request Request }

func (r ChildAsked) record(t *tx, work Work) {
	if work.Kind != FollowChild {
		return
	}
	child := ChildSessionFor(work.ID)
	switch {
	case t.Ledger.isResolved(r.Request.ID()):
		t.endChildUnreported(t.Turn.Call(work.ID), "The child session did not accept the answer to its request.")
	case t.Waiting() != nil:
		// Another request is pending. This one is reported again once that is settled.
	case r.Request.Approval != nil:
		asked := *r.Request.Approval
		asked.Turn, asked.Item, asked.Child = t.Turn.ID, work.ID, child
		t.emit(&asked)
		t.settleByPolicy()
	default:
		asked := *r.Request.Prompt
		asked.Turn, asked.Item, asked.Child = t.Turn.ID, work.ID, child
		t.emit(&asked)
	}
}

func describeChildEnd(ended event.TurnEnded) string {
	cause := ended.Reason
	if ended.Error != nil {
		cause = ended.Error.Message
	}
	return fmt.Sprintf("The child session's turn ended %s: %s", ended.Terminal, cause)
}
