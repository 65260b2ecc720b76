package fold

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

func (s *State) applyCallEnd(r event.Record, item *event.Item) rule {
	t := s.Turn
	call := t.frontCall(item.ID)
	if call == nil || t.waitsFor(item.ID) || item.Call == nil {
		return "a call ends once, after its request, and in order unless it may run beside others"
	}
	s.guardEndedCall(call, item, r.Time)
	if item.Command != (event.ID{}) {
		s.Ledger.resolve(Resolution{Request: item.ID, Seq: r.Seq, ByUser: true})
	}
	i := t.callIndex(item.ID)
	t.Calls = remove(t.Calls, i, i+1)
	t.Crashes, s.Failures = 0, Failures{}
	s.noteNextStep()
	return noneBroken
}

func (s *State) applyToCall(r event.Record) rule {
	t := s.Turn
	if t == nil {
		return "a turn is running"
	}
	switch e := r.Event.(type) {
	case *event.ActionPermitted:
		call := t.frontCall(e.Item)
		if call == nil || !call.isReadyForGate() || t.waitsFor(e.Item) || s.Wait != nil {
			return "the next call is permitted, after its request and its wait"
		}
		if call.mustNotRunAgain() {
			return "a call that declares no effect runs at most once"
		}
		call.Running, s.Failures = true, Failures{}
		call.Runs++
		call.Began = cmp.Or(call.Began, r.Time)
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
	t.Waiting, s.Failures = request, Failures{}
	return noneBroken
}

// mayAsk reports whether the request is about a call that has yet to run, or comes from a running call's child.
func (t *Turn) mayAsk(request *Request) bool {
	call := t.frontCall(request.Item())
	if call != nil && request.fromChild() {
		return call.isChild() && call.Running
	}
	return call != nil && call.isReadyForGate()
}

func (s *State) applyDecision(seq event.Seq, e *event.ApprovalResolved) rule {
	t := s.Turn
	call, pending := t.frontCall(e.Item), t.Waiting
	switch {
	case call == nil, pending == nil && call.Running:
		return "a call is waiting for permission"
	case pending != nil && (pending.Approval == nil || pending.ID() != e.Approval || pending.Item() != e.Item):
		return "the pending approval is resolved"
	case s.Ledger.isResolved(e.Approval):
		return "an approval is resolved once"
	}
	byPerson := e.Command != event.ID{}
	s.Ledger.resolve(Resolution{Request: e.Approval, Seq: seq, Decision: e.Decision, ByUser: byPerson, Expired: e.Expired})
	t.endRequest()

	decided := call.Item.Call
	if pending != nil && pending.fromChild() {
		decided = &pending.Approval.Call
		call.Child.answer(ParentAnswer{Approval: e})
	} else {
		call.Item.Approval = e.Approval
		call.Approved = byPerson && e.Decision != event.Abort
		call.editArgs(e.Args)
		if pending != nil && call.Approved {
			call.Warned = cmp.Or(pending.Approval.Warning, call.Warned)
		}
	}
	if e.Decision == event.ApprovedForSession && pending != nil && pending.Approval.Warning != nil {
		s.Guard = waive(s.Guard, decided)
	}
	if grant := grantFor(decided); e.Decision == event.ApprovedForSession && !slices.Contains(s.Grants, grant) {
		s.Grants = append(s.Grants, grant)
	}
	return noneBroken
}

func (t *Turn) endRequest() {
	t.Waiting = nil
	t.Settled++
}

func (c *OpenCall) editArgs(args event.JSON) {
	if args == "" {
		return
	}
	edited := *c.Item.Call
	c.ModelArgs, edited.Args, edited.ReadAs = edited.Args, args, ""
	c.Item.Call, c.Item.Edited = &edited, true
}

func (s *State) applyPromptOutcome(seq event.Seq, e *event.PromptSettled) rule {
	t := s.Turn
	pending := t.Waiting
	if pending == nil || pending.Prompt == nil || pending.ID() != e.Prompt || s.Ledger.isResolved(e.Prompt) {
		return "the pending prompt is settled, once"
	}
	s.Ledger.resolve(Resolution{Request: e.Prompt, Seq: seq, Outcome: e.Outcome, Expired: e.Expired})
	t.endRequest()
	if pending.fromChild() {
		t.Call(pending.Item()).Child.answer(ParentAnswer{Prompt: e})
	}
	return noneBroken
}
