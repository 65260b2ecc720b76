package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// MaxParallelCalls is how many read-only calls of one reply run at a time.
const MaxParallelCalls = 8

// What the model is told of a call that gave no result.
const (
	deniedByMode   = "The session's approval mode denied this call, and it did not run."
	rejectedByUser = "The user rejected this call, and it did not run."
	outcomeUnknown = "The host stopped while this call was running, and the call was not run again. Its outcome is unknown: " +
		"it may have had its effect. Do not repeat it. Check what happened, or tell the user."
	repeatFailed = "The host stopped while this call was running, and running it again failed. So its outcome is unknown: " +
		"the first run may have had its effect. Do not repeat it. The error was: "
	repeatRefused = "This call did not run, because an equal call of this turn was cut short. The outcome of that one is unknown, " +
		"and it may have had its effect. Check what happened, or tell the user."
)

// verdict is what an approval mode says about a call. A greater one is stricter.
type verdict uint8

const (
	verdictRun     verdict = iota
	verdictGranted         // it runs, and the grant's use is logged
	verdictAsk
	verdictDeny
)

func grantFor(call *event.Call) Grant { return Grant{call.Tool, call.Source} }

// judge returns the strictest verdict of the session's mode and its ancestors' modes.
func (s *State) judge(call *event.Call, env Env) verdict {
	strictest := s.judgeUnder(s.Header.Mode.Mode, call, env.Policy)
	for _, mode := range env.Ancestors.Modes {
		strictest = max(strictest, s.judgeUnder(mode, call, env.Policy))
	}
	return strictest
}

func (s *State) judgeUnder(mode event.Mode, call *event.Call, policy Policy) verdict {
	switch {
	case call.Gate == event.Exempt, mode == event.AllowAll, mode == event.OnRequest && call.Gate == event.Routine, policy.covers(call.Tool):
		return verdictRun
	case policy.Ceiling != event.DenyUnmatched && slices.Contains(s.Grants, grantFor(call)):
		return verdictGranted
	case mode == event.DenyUnmatched:
		return verdictDeny
	}
	return verdictAsk
}

// nextToGate returns the first call that may start and has not, or nil.
func (t *Turn) nextToGate() *OpenCall {
	if t.Waiting != nil {
		return nil
	}
	var next *OpenCall
	front, running := t.frontCalls(), 0
	for i := range front {
		if front[i].Running {
			running++
		} else if next == nil {
			next = &front[i]
		}
	}
	if running >= MaxParallelCalls {
		return nil
	}
	return next
}

// gateCalls runs, rejects or asks about each call whose time has come.
func (t *tx) gateCalls() {
	for !t.env.Draining {
		call := t.Turn.nextToGate()
		if call == nil {
			return
		}
		t.gate(call)
	}
}

// gate ends, permits or asks about one call.
func (t *tx) gate(call *OpenCall) {
	item, wanted := &call.Item, call.Item.Call
	switch {
	case call.mustNotRunAgain(), call.CutShort && t.Turn.repeatsUnknown(call):
		t.endUnknown(call)
	case wanted.Refusal != "":
		t.endCall(call, event.Failed, Clean(wanted.Refusal, MaxNameBytes), wanted.Refusal)
	case len(wanted.Questions) > 0:
		t.emit(&event.PromptRequested{Prompt: t.nextID(), Turn: item.Turn, Item: item.ID, Call: *wanted})
	case t.Turn.repeatsUnknown(call):
		t.endCall(call, event.Failed, "an equal call's outcome is unknown", repeatRefused)
	default:
		t.applyVerdict(t.judge(wanted, t.env), call)
	}
}

// repeatsUnknown reports whether call equals one of this turn whose outcome is unknown.
func (t *Turn) repeatsUnknown(call *OpenCall) bool {
	return len(t.Unrepeatable) > 0 && slices.Contains(t.Unrepeatable, signCall(call.Item.Call.Tool, call.Item.Call.Args))
}

func (t *tx) applyVerdict(v verdict, call *OpenCall) {
	item := &call.Item
	switch {
	case v == verdictDeny:
		t.reject(call, "denied by the approval mode", deniedByMode)
	case v == verdictRun, call.Approved:
		t.permit(call)
	case v == verdictGranted:
		t.emit(&event.ApprovalResolved{Approval: t.nextID(), Turn: item.Turn, Item: item.ID, Decision: event.Approved})
		t.permit(call)
	default:
		t.emit(&event.ApprovalRequested{Approval: t.nextID(), Turn: item.Turn, Item: item.ID, Call: *item.Call, Repeat: call.CutShort})
	}
}

func (t *tx) permit(call *OpenCall) { t.emit(&event.ActionPermitted{Item: call.Item.ID}) }

// reject ends a call that may not run. If it has run before, the model must not be told that it did not.
func (t *tx) reject(call *OpenCall, failure, result string) {
	if call.CutShort {
		t.endUnknown(call)
	} else {
		t.endCall(call, event.Rejected, failure, result)
	}
}

func (t *tx) endUnknown(call *OpenCall) {
	item := call.Item
	item.OutcomeUnknown = true
	t.endItem(item, event.Failed, "its outcome is unknown", outcomeUnknown)
}

// settleApproval resolves the pending approval with a decision, and acts on it.
func (t *tx) settleApproval(decision event.ApprovalResolved) {
	pending := t.Waiting()
	decision.Approval, decision.Turn, decision.Item = pending.ID(), t.Turn.ID, pending.item()
	t.emit(&decision)
	call := t.Turn.Call(decision.Item)
	switch byPerson := decision.Command != (event.ID{}); {
	case pending.fromChild():
		// The host passes the decision on to the child.
	case decision.Decision == event.Abort && byPerson:
		t.reject(call, "rejected by the user", withReason(rejectedByUser, decision.Feedback))
	case decision.Decision == event.Abort:
		t.reject(call, "denied by the approval mode", deniedByMode)
	case t.env.Draining, call != t.Turn.nextToGate(), call.mustNotRunAgain(), t.Turn.repeatsUnknown(call):
		// The call cannot start now, or must not run at all. The gate sees to it when its time comes.
	case t.env.Policy.Ceiling == event.DenyUnmatched:
		// A child's call may have been approved in its parent, under an earlier host with a wider ceiling. The gate judges it anew.
	default:
		// The gate is not asked again, since a change of mode leaves a pending approval alone.
		t.permit(call)
	}
}

// policyDecision returns how today's mode settles the pending approval, or "" if a person must.
func (s *State) policyDecision(env Env) event.Decision {
	pending := s.Waiting()
	if pending == nil || pending.Approval == nil || s.runsParentsCall() {
		return ""
	}
	switch v := s.judge(&pending.Approval.Call, env); {
	case v == verdictDeny:
		return event.Abort
	case v == verdictAsk:
		return ""
	case v == verdictRun && pending.fromChild():
		return "" // The child's mode may be narrower than this session's.
	}
	return event.Approved
}

// Parked reports whether the running turn waits only for a person, and would
// still do so after an unload and a load under env.
func (s *State) Parked(env Env) bool {
	if s.Waiting() == nil || !s.Turn.Continues || s.Working() {
		return false
	}
	return !s.Turn.isOneServices() || s.policyDecision(env) == ""
}
