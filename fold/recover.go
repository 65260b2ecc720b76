package fold

import (
	"github.com/refold/refold/eventlog/event"
)

// maxCrashes is how many crashes at one point end a continuing turn, which may well be their cause.
const maxCrashes = 4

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
	crashed := s.hostDiedWorking()
	t := &tx{State: s, env: env}
	t.emit(&event.SessionResumed{Command: o.Command})
	t.pin(pins)
	t.setModeUnderCeiling(s.Header.Mode.Mode, o)
	t.changeModel(o.model(s.Header.Model))
	t.configure(o.settings())
	if crashed {
		t.settleCrash()
	}
	t.followAncestors()
	t.reviewApproval()
	t.advanceTurn()
	return t.events, nil
}

// hostDiedWorking reports whether the session's last host died in the middle of work. The session must have no host now.
func (s *State) hostDiedWorking() bool { return s.Working() && (s.Turn == nil || !s.Turn.HandedOver) }

func (t *tx) settleCrash() {
	if t.Turn != nil && t.Turn.Continues && t.Turn.Crashes+1 < maxCrashes {
		t.suspend(true)
	} else {
		t.stop(event.Failed, reasonCrash)
	}
}

// suspend settles what a continuing turn cannot take to another host: its partial
// messages, and a running call that may not run again. The rest is left to the next load.
func (t *tx) suspend(crash bool) {
	reason := reasonShutdown
	if crash {
		reason = reasonCrash
	}
	t.endMessages(event.Failed, reason)
	t.emit(&event.TurnSuspended{Turn: t.Turn.ID, Crash: crash})
	if calls := t.Turn.Calls; len(calls) > 0 && calls[0].mustNotRunAgain() && !t.Turn.waitsFor(calls[0].Item.ID) {
		t.endUnknown(&calls[0])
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
