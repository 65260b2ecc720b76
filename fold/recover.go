package fold

import (
	"github.com/refold/refold/eventlog/event"
)

// Recover returns the first commit of a load, already applied to s. It settles
// what the last host left and fits the session to this one. [TakeUp] must follow.
//
// If a command has caused the load, pass an env that is Draining, so that nothing
// starts, and decide that command before TakeUp.
func Recover(s *State, o Open, env Env) ([]event.Event, error) {
	if err := s.CheckPool(env); err != nil {
		return nil, err
	}
	pins, err := o.pinsToAdd(s.Header.Pins, s.Header.Parent != event.ID{})
	if err != nil {
		return nil, err
	}
	if len(s.Header.Roles) > 0 {
		o.DefaultPrompt = nil // The host's instructions are for the root agent only.
	}
	t := &tx{State: s, env: env}
	// This hand-over is the last host's. After the resume it would pass for this one's, and hide its crash.
	if env.StoreFailed && s.Turn != nil && s.Turn.Continues && s.hostDiedWorking() {
		t.suspend(false)
	}
	crashed := s.hostDiedWorking()
	t.emit(&event.SessionResumed{Command: o.Command})
	t.pin(pins)
	// Another pool's session may be here only for its deliveries. If a turn starts here after all, that narrows it.
	if !o.Unasked || !s.isAnotherPools(env) {
		t.setModeUnderCeiling(s.Header.Mode.Mode, o)
	}
	t.changeModel(o.model(s.Header.Model))
	t.configure(o.settings())
	t.enrolSinks()
	if crashed {
		t.settleCrash()
	}
	t.followAncestors()
	t.expireRequestIfDue()
	t.reviewApproval()
	t.advanceTurn()
	return t.events, nil
}

// hostDiedWorking reports whether the session's last host died in the middle of work. The session must have no host now.
func (s *State) hostDiedWorking() bool {
	if s.Turn != nil && s.Turn.Continues {
		return s.Working() && !s.Turn.HandedOver
	}
	// What does not outlive its host can be left waiting only for a person or their client.
	waitsOnHost := func(call *OpenCall) bool { return call.Wait != nil && !call.Item.Call.ByClient }
	return s.Working() || s.Wait != nil || s.Turn != nil && s.Turn.hasCall(waitsOnHost)
}

func (t *tx) settleCrash() {
	switch {
	case t.Turn == nil || !t.Turn.Continues:
		t.stop(event.Failed, reasonCrash)
	case t.env.StoreFailed:
		t.suspend(false)
	case t.Turn.Crashes+1 >= maxCrashes && t.Turn.countsCrashes():
		t.stop(event.Failed, reasonCrash)
	default:
		t.suspend(true)
	}
	// A draining host is about to decide a command, which may bring a call's result.
	if t.Turn != nil && !t.env.Draining {
		t.giveUpLostCalls()
	}
}

// suspend records that a continuing turn has lost its host, and ends its partial messages.
func (t *tx) suspend(crash bool) {
	reason := reasonShutdown
	if crash {
		reason = reasonCrash
	}
	t.endMessages(event.Failed, reason)
	t.emit(&event.TurnSuspended{Turn: t.Turn.ID, Crash: crash})
}

// giveUpLostCalls deals with the calls that were running on the last host, and may not run again. The rest are left to the gate.
func (t *tx) giveUpLostCalls() {
	isLost := func(call *OpenCall) bool {
		return call.mustNotRunAgain() && call.isReadyForGate() && !t.Turn.waitsFor(call.Item.ID)
	}
	for call := t.Turn.findCall(isLost); call != nil; call = t.Turn.findCall(isLost) {
		t.giveUp(call, hostStopped)
	}
}

// reviewApproval checks an approval that an earlier host asked for against this host's mode and rules.
func (t *tx) reviewApproval() {
	pending := t.Waiting()
	switch {
	case pending == nil || pending.Approval == nil:
	case !t.Turn.Continues:
		// An answer to the old id must not carry over, so the gate asks anew.
		t.closeRequest(reasonCrash)
	default:
		t.settleEarlierApproval()
	}
}

// settleEarlierApproval lets this host's mode and rules settle an approval that an earlier host asked for.
func (t *tx) settleEarlierApproval() {
	if !t.env.Draining && t.Turn != nil && t.Turn.isOneServices() {
		t.settleByPolicy()
	}
}

// isOneServices reports whether each host that loads the turn is taken to be a deploy of the same service. Any service may load an unnamed pool's.
func (t *Turn) isOneServices() bool { return t.Continues && !isUnnamedPool(t.Pool) }

func (t *tx) settleByPolicy() {
	if decision := t.policyDecision(t.env); decision != "" {
		t.settleApproval(event.ApprovalResolved{Decision: decision})
	}
}

// TakeUp starts the work of a recovered session. It is apart from Recover so that
// whoever resumed the session can follow a queued turn from its start.
func TakeUp(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.settleEarlierApproval()
	t.advance()
	return t.events
}

// Launch takes whatever steps the state allows with no new input, as it may once env has changed.
func Launch(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.advance()
	return t.events
}

// Crashed settles a crash as the next load will, for a reader that must write nothing.
// The session must have no host. A continuing turn is still running afterwards.
func Crashed(s *State) []event.Event {
	t := &tx{State: s, env: Env{Now: s.Header.Updated}}
	if s.hostDiedWorking() {
		t.settleCrash()
	}
	return t.events
}
