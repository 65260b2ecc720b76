package fold

import (
	"github.com/refold/refold/eventlog/event"
)

// maxCrashes is how many crashes at one point end a continuing turn, which may well be their cause.
const maxCrashes = 4

// Recover returns the first commit of a load, already applied to s. It settles
// what the last host left and fits the session to this one. [Launch] must come next.
func Recover(s *State, o Open, env Env) ([]event.Event, error) {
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
		t.settleByPolicy()
	}
}

func (t *tx) settleByPolicy() {
	if decision := t.policyDecision(t.env); decision != "" {
		t.settleApproval(event.ApprovalResolved{Decision: decision})
	}
}

// Launch starts what is queued in a recovered session. It is apart from Recover
// so that whoever resumed the session can follow that turn from its start.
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

// Shutdown returns the events of a close: what is under way is cancelled, and the queue is kept.
func Shutdown(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.stop(event.Cancelled, reasonShutdown)
	return t.events
}

// BeginDrain cancels what is under way, unless that is a continuing turn. Every
// decision from here to [HandOver] must have [Env.Draining] set.
func BeginDrain(s *State, env Env) []event.Event {
	if s.Turn != nil && s.Turn.Continues {
		return nil
	}
	return Shutdown(s, env)
}

// HandOver ends a drain, and leaves a continuing turn for the next load.
func HandOver(s *State, env Env) []event.Event {
	if s.Turn == nil || !s.Turn.Continues {
		return Shutdown(s, env)
	}
	t := &tx{State: s, env: env}
	if s.Working() {
		t.suspend(false)
	}
	return t.events
}
