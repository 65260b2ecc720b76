package fold

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

func (t *Turn) endCall(item *event.Item) rule {
	call := t.frontCall(item.ID)
	if call == nil || t.waitsFor(item.ID) || item.Call == nil {
		return "a call ends once, after its request, and in order unless it is read-only"
	}
	if item.OutcomeUnknown {
		tool := call.Item.Call.Tool
		t.Unrepeatable = append(t.Unrepeatable, signCall(tool, call.Item.Call.Args))
		if call.Item.Edited {
			t.Unrepeatable = append(t.Unrepeatable, signCall(tool, call.ModelArgs))
		}
	}
	i := t.callIndex(item.ID)
	t.Calls = remove(t.Calls, i, i+1)
	t.Crashes = 0
	return noneBroken
}

// signCall returns one signature for all calls of a tool with equal arguments, however those are spelled.
func signCall(tool string, args event.JSON) event.Signature {
	return sign(event.Method(tool), []byte(canonicalJSON(cmp.Or(args, "{}"))))
}

func (s *State) applyToCall(r event.Record) rule {
	t := s.Turn
	if t == nil {
		return "a turn is running"
	}
	switch e := r.Event.(type) {
	case *event.ActionPermitted:
		call := t.frontCall(e.Item)
		if call == nil || call.Running || t.waitsFor(e.Item) {
			return "the next call is permitted, after its request"
		}
		if call.mustNotRunAgain() {
			return "a call that declares no effect runs at most once"
		}
		call.Running = true
	case *event.ChildStarted:
		call := t.frontCall(e.Item)
		if call == nil || !call.isChild() || !call.Running || call.Child.Created {
			return "a permitted call makes its child once"
		}
		call.Child.Created = true
	case *event.ApprovalRequested:
		return s.park(&Request{Seq: r.Seq, Time: r.Time, Approval: e})
	case *event.PromptRequested:
		return s.park(&Request{Seq: r.Seq, Time: r.Time, Prompt: e})
	case *event.ApprovalResolved:
		return s.applyDecision(r.Seq, e)
	case *event.PromptSettled:
		return s.applyPromptOutcome(r.Seq, e)
	}
	return noneBroken
}

func (s *State) park(request *Request) rule {
	t := s.Turn
	if s.Ledger.isResolved(request.ID()) || t.Waiting != nil || !t.mayAsk(request) {
		return "only the next call or its child asks, one thing at a time and under a new id"
	}
	t.Waiting = request
	return noneBroken
}

// mayAsk reports whether the request is about a call that has yet to run, or comes from a running call's child.
func (t *Turn) mayAsk(request *Request) bool {
	call := t.frontCall(request.item())
	if call != nil && request.fromChild() {
		return call.isChild() && call.Running
	}
	return call != nil && !call.Running
}

func (s *State) applyDecision(seq event.Seq, e *event.ApprovalResolved) rule {
	t := s.Turn
	call, pending := t.frontCall(e.Item), t.Waiting
	switch {
	case call == nil, pending == nil && call.Running:
		return "a call is waiting for permission"
	case pending != nil && (pending.Approval == nil || pending.ID() != e.Approval || pending.item() != e.Item):
		return "the pending approval is resolved"
	case s.Ledger.isResolved(e.Approval):
		return "an approval is resolved once"
	}
	byPerson := e.Command != event.ID{}
	s.Ledger.resolve(Resolution{Request: e.Approval, Seq: seq, Decision: e.Decision, ByUser: byPerson})
	t.Waiting = nil

	decided := call.Item.Call
	if pending != nil && pending.fromChild() {
		decided = &pending.Approval.Call
		call.Child.answer(ParentAnswer{Approval: e})
	} else {
		call.Item.Approval = e.Approval
		call.Approved = byPerson && e.Decision != event.Abort
		call.editArgs(e.Args)
	}
	if grant := grantFor(decided); e.Decision == event.ApprovedForSession && !slices.Contains(s.Grants, grant) {
		s.Grants = append(s.Grants, grant)
	}
	return noneBroken
}

func (c *OpenCall) editArgs(args event.JSON) {
	if args == "" {
		return
	}
	edited := *c.Item.Call
	c.ModelArgs, edited.Args = edited.Args, args
	c.Item.Call, c.Item.Edited = &edited, true
}

func (s *State) applyPromptOutcome(seq event.Seq, e *event.PromptSettled) rule {
	t := s.Turn
	pending := t.Waiting
	if pending == nil || pending.Prompt == nil || pending.ID() != e.Prompt || s.Ledger.isResolved(e.Prompt) {
		return "the pending prompt is settled, once"
	}
	s.Ledger.resolve(Resolution{Request: e.Prompt, Seq: seq, Outcome: e.Outcome})
	t.Waiting = nil
	if pending.fromChild() {
		t.Call(pending.item()).Child.answer(ParentAnswer{Prompt: e})
	}
	return noneBroken
}
