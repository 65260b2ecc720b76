package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// MaxParallelCalls is how many read-only calls or parallel children of one reply run at a time.
const MaxParallelCalls = 8

// What the model is told of a call that gave no result.
const (
	deniedByMode    = "The session's approval mode denied this call, and it did not run."
	rejectedByUser  = "The user rejected this call, and it did not run."
	approvalExpired = "The request to approve this call expired before anybody decided, and the call did not run."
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
	case call.Gate == event.AlwaysAsk && mode == event.DenyUnmatched:
		return verdictDeny
	case call.Gate == event.AlwaysAsk:
		return verdictAsk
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
	front := t.frontCalls()
	i := slices.IndexFunc(front, func(call OpenCall) bool { return call.isReadyForGate() })
	if i < 0 {
		return nil
	}
	next, running := &front[i], 0
	for i := range front {
		if !front[i].Running {
			continue
		}
		running++
		if running >= MaxParallelCalls || !next.runsBeside(&front[i]) {
			return nil
		}
	}
	return next
}

// gateIsOpen reports whether calls may start. None does while a call or a
// child that was stopped may still have an effect which the guard does not know of.
func (t *tx) gateIsOpen() bool {
	return !t.env.Draining && t.Wait == nil && !t.env.Lingering && !t.awaitsStoppedChild()
}

// gateCalls runs, rejects or asks about each call whose time has come.
func (t *tx) gateCalls() {
	for t.Turn != nil && t.gateIsOpen() {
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
	case call.mustNotRunAgain():
		t.giveUp(call, hostStopped)
	case wanted.Refusal != "":
		t.endCall(call, event.Failed, Clean(wanted.Refusal, MaxNameBytes), wanted.Refusal)
	case len(wanted.Questions) > 0:
		t.emit(&event.PromptRequested{Prompt: t.nextID(), Turn: item.Turn, Item: item.ID, Call: *wanted, Due: t.requestDue(wanted, nil)})
	case wanted.ByClient:
		t.beginWaitOf(call, event.WaitBegan{For: event.ForCall})
		t.endDueWaits() // The user may have moved on already.
	default:
		t.applyVerdict(t.judge(wanted, t.env), call)
	}
}

func (t *tx) applyVerdict(v verdict, call *OpenCall) {
	item := &call.Item
	switch repeat := t.findRepeat(item.Call, t.env); {
	case v == verdictDeny && repeat.risk != repeatsAtOnce:
		t.refuse(call, event.Rejected, "denied by the approval mode", deniedByMode)
	case repeat.holds(call):
		t.holdRepeat(call, repeat)
	case v == verdictRun, call.Approved:
		t.permit(call)
	case v == verdictGranted:
		t.emit(&event.ApprovalResolved{Approval: t.nextID(), Turn: item.Turn, Item: item.ID, Decision: event.Approved})
		t.permit(call)
	default:
		t.askApproval(call, nil)
	}
}

func (t *tx) askApproval(call *OpenCall, warning *event.Warning) {
	item := &call.Item
	t.emit(&event.ApprovalRequested{
		Approval: t.nextID(), Turn: item.Turn, Item: item.ID, Call: *item.Call,
		Repeat: call.CutShort || call.Losses > 0, Warning: warning, Due: t.requestDue(item.Call, warning),
	})
}

func (t *tx) permit(call *OpenCall) { t.emit(&event.ActionPermitted{Item: call.Item.ID}) }

// settleApproval resolves the pending approval with a decision, and acts on it.
func (t *tx) settleApproval(decision event.ApprovalResolved) {
	pending := t.Waiting()
	decision.Approval, decision.Turn, decision.Item = pending.ID(), t.Turn.ID, pending.Item()
	t.emit(&decision)
	call := t.Turn.Call(decision.Item)
	switch byPerson := decision.Command != (event.ID{}); {
	case pending.fromChild():
		// The host passes the decision on to the child.
	case decision.Expired:
		t.refuse(call, event.Rejected, "its approval expired", approvalExpired)
	case decision.Decision == event.Abort && byPerson:
		t.refuse(call, event.Rejected, "rejected by the user", withReason(rejectedByUser, decision.Feedback))
	case decision.Decision == event.Abort:
		t.refuse(call, event.Rejected, "denied by the approval mode", deniedByMode)
	case !t.gateIsOpen(), call != t.Turn.nextToGate(), call.mustNotRunAgain(), t.findRepeat(call.Item.Call, t.env).holds(call):
		// The call cannot start now, or the guard has more to say. The gate sees to it when its time comes.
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
	case v == verdictDeny, pending.Approval.Warning != nil && s.modeForbidsAsking(env):
		return event.Abort
	case v == verdictAsk, pending.Approval.Warning != nil:
		return ""
	case v == verdictRun && pending.fromChild():
		return "" // The child's mode may be narrower than this session's.
	}
	return event.Approved
}

// Parked reports whether the running turn only waits, and would still do so after an
// unload and a load under env. A turn that no pool would wake at its due time is not parked.
func (s *State) Parked(env Env) bool {
	if s.Turn == nil || !s.Turn.Continues || s.Working() || s.NeedsOwnTimer(env) || s.isSettling() {
		return false
	}
	return !s.Turn.isOneServices() || s.policyDecision(env) == ""
}
