package sim

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// review checks the events of one commit against what the log does not show: the settings of the host
// that writes them, the session's ancestors, and what clients and the runner have really done.
// Each event is checked before the model takes it.
type review struct {
	world   *world
	session *session
	host    *process

	isLoad    bool
	admitting host.ID       // the command whose effects these events are
	expected  event.Outcome // of that command, where the model can tell
}

func (r *review) check(e event.Event) problem {
	switch e := e.(type) {
	case *event.SessionResumed:
		r.isLoad = true
	case *event.CommandReceived:
		r.admitting = e.Command
		r.expected = r.predict(r.world.sent[e.Command])
	case *event.CommandSettled:
		r.admitting = host.ID{}
		if r.expected != "" && e.Outcome != r.expected {
			return problem("the outcome should be " + r.expected)
		}
	case *event.TurnQueued:
		return r.checkAdmission(e.Turn, e.Continues, e.Pool)
	case *event.TurnStarted:
		return cmp.Or(r.checkAdmission(e.Turn, e.Continues, e.Pool), r.checkNotDraining())
	case *event.TurnSuspended:
		if e.Crash && !r.session.hostFailed {
			return "a hand-over is counted as a crash"
		}
	case *event.TurnEnded:
		return r.checkEnding(e)
	case *event.ActionPermitted:
		return cmp.Or(r.checkPermission(r.session.model.call(e.Item)), r.checkNotDraining())
	case *event.ChildStarted:
		if child := r.world.children[e.Item]; child == nil || child.id != e.Child || child.promised == 0 {
			return "that child is not stored"
		}
	case *event.ItemEnded:
		return r.checkResult(e)
	}
	return ""
}

func (r *review) predict(body host.Command) event.Outcome {
	m := r.session.model
	switch c := body.(type) {
	case host.StartTurn:
		if c.IfBusy == host.IfBusySteer && m.turn != nil {
			return event.Steered
		}
		if m.busy() || r.session.draining {
			return event.Queued
		}
		return event.Started
	case host.Steer:
		if !m.running(c.Turn) {
			return event.InvalidTarget
		}
		return event.Accepted
	case host.Interrupt:
		if !m.busy() {
			return event.MissingRun
		}
		return event.Accepted
	case host.Unqueue:
		if m.queued(c.Turn) {
			return event.Accepted
		}
	}
	return ""
}

// checkAdmission requires that a client's turn records the settings of the host that admits it.
func (r *review) checkAdmission(turn host.ID, continues bool, pool string) problem {
	if turn != r.admitting || r.world.sent[turn] == nil {
		return ""
	}
	if continues != r.host.continues || r.session.parent == nil && pool != r.host.pool {
		return "the turn is not admitted under its host's settings"
	}
	return ""
}

func (r *review) checkNotDraining() problem {
	if r.session.draining {
		return "work starts during a drain"
	}
	return ""
}

// checkEnding requires that a continuing turn ends only for a reason of its own.
func (r *review) checkEnding(e *event.TurnEnded) problem {
	s, t := r.session, r.session.model.turn
	justified := false
	switch {
	case t == nil:
		return "no turn is running"
	case e.Terminal == event.Completed:
		justified = s.lastReply == finalReply
	case !t.Continues:
		return ""
	case e.Terminal == event.Cancelled:
		justified = stopsTurn(r.world.sent[r.admitting]) || s.closingByClient || s.abandoned(t.Turn)
	case e.Reason == "crash":
		justified = s.hostFailed && t.crashes == survivedCrashes
	default:
		justified = s.lastReply == failedReply || s.lastReply == compactReply && t.compactions == maxCompactions
	}
	if !justified {
		return "the turn has no reason of its own to end"
	}
	return ""
}

// maxCompactions is how many one step may ask for.
const maxCompactions = 3

func stopsTurn(command host.Command) bool {
	switch c := command.(type) {
	case host.Cancel, host.Interrupt:
		return true
	case host.StartTurn:
		return c.IfBusy == host.IfBusyReplace
	}
	return false
}

// checkPermission requires that nothing runs above the host's ceiling, the session's mode or an ancestor's.
func (r *review) checkPermission(call *modelCall) problem {
	s, ceiling := r.session, r.host.ceiling
	switch {
	case call == nil || call.Gate == event.Exempt:
		return ""
	case !slices.Contains(modesUnder[ceiling], s.model.mode):
		return problem("the call runs in mode " + s.model.mode + " under the ceiling " + ceiling)
	case ceiling == event.DenyUnmatched:
		return "the call runs under a ceiling that denies it"
	}
	granted := s.model.grants[call.Tool]
	ancestors := s.ancestors()
	for _, ancestor := range ancestors {
		granted = granted || ancestor.model.grants[call.Tool]
	}
	allows := func(mode event.Mode) bool {
		unasked := mode == event.AllowAll || mode == event.OnRequest && call.Gate == event.Routine
		// A change of mode leaves a pending approval alone, so that can still be given under any mode.
		approved := call.approved && (mode != event.DenyUnmatched || call.decidedInThisLoad)
		return unasked || granted || approved
	}
	if !allows(s.model.mode) {
		return problem("the call runs with no approval in mode " + s.model.mode)
	}
	for _, ancestor := range ancestors {
		if !slices.ContainsFunc(ancestor.recentModes, allows) {
			return problem("the call runs with no approval below a session in mode " + ancestor.model.mode)
		}
	}
	return ""
}

// checkResult requires that a call which was running ends with what its runner or its child gave, or else as unknown.
func (r *review) checkResult(e *event.ItemEnded) problem {
	call := r.session.model.call(e.ID)
	switch {
	case call == nil || !call.running || e.OutcomeUnknown:
	case call.Child == "":
		if effect := r.world.effects[call.ID]; effect == nil || !effect.returned {
			return "the call has a result that its runner never gave"
		}
	case e.Status == event.Completed:
		if child := r.world.children[e.ID].model; child.terminals[child.parentTurn] != event.Completed {
			return "the call is complete, and its child's turn is not"
		}
	}
	return ""
}

// count adds an event to the counts of what schedules reach.
func (r *review) count(e event.Event) {
	stats, m := &r.world.stats, r.session.model
	switch e := e.(type) {
	case *event.SessionResumed:
		stats.addIf(ParkedReloads, m.turn.parked() && m.turn.Continues)
	case *event.TurnSuspended:
		stats.addIf(CrashesOutlived, e.Crash)
		stats.addIf(HandOvers, !e.Crash)
	case *event.TurnEnded:
		stats.addIf(EphemeralTurns, r.world.ephemeral)
		stats.addIf(TurnsCarriedOn, e.Terminal == event.Completed && m.turn.suspensions > 0)
		stats.addIf(TurnsEndedByCrash, e.Reason == "crash" && !m.turn.Continues)
		stats.addIf(FourthCrashes, e.Reason == "crash" && m.turn.Continues)
		stats.addIf(CancelsPassedDown, e.Terminal == event.Cancelled && r.session.abandoned(e.Turn))
	case *event.ChildStarted:
		stats.addIf(ChildrenFoundAgain, r.world.children[e.Item].leases > 1)
	case *event.ApprovalRequested:
		stats.addIf(ChildRequests, e.Child != host.ID{})
	case *event.PromptRequested:
		stats.addIf(ChildRequests, e.Child != host.ID{})
	case *event.ApprovalResolved:
		stats.addIf(EditedApprovals, e.Args != "")
	case *event.ItemEnded:
		stats.addIf(CompactionsInTurn, e.Type == event.Compaction && m.turn != nil)
		if call := m.call(e.ID); call != nil {
			r.countEnd(call, e)
		}
	}
}

func (r *review) countEnd(call *modelCall, e *event.ItemEnded) {
	stats, turn := &r.world.stats, r.session.model.turn
	stats.addIf(UnknownOutcomes, e.OutcomeUnknown && call.cutShort && call.Effect == event.Undeclared)
	stats.addIf(RerunsRefused, e.OutcomeUnknown && call.cutShort && call.Effect != event.Undeclared && e.Status == event.Failed && e.Failure != "crash")
	stats.addIf(RepeatsRefused, e.Status == event.Failed && call.permits == 0 && turn.unknown[useOf(&call.Call)])
	stats.addIf(CallsDrained, r.session.draining && call.running && !e.OutcomeUnknown)
	stats.addIf(ChildrenAcrossHosts, call.Child != "" && e.Status == event.Completed && turn.suspensions > 0)
}
