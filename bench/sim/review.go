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
	now     event.Time // of the commit

	endedEarly []*event.WaitBegan
	isLoad     bool
	expected   event.Outcome // of the command that is being decided, where the model can tell
}

func (r *review) check(e event.Event) problem {
	switch e := e.(type) {
	case *event.SessionResumed:
		r.isLoad = true
		return r.checkLoad()
	case *event.CommandReceived:
		r.session.deciding = e.Command
		r.expected = r.predict(r.world.commands[e.Command])
		return r.checkTenant(e.Command)
	case *event.ModeChanged:
		return r.checkModeChange(e.Mode)
	case *event.CommandSettled:
		r.session.deciding = host.ID{}
		if r.expected != "" && e.Outcome != r.expected {
			return problem("the outcome should be " + r.expected)
		}
	case *event.TurnQueued:
		return r.checkAdmission(e.Turn, e.Continues, e.Pool)
	case *event.TurnStarted:
		return cmp.Or(r.checkAdmission(e.Turn, e.Continues, e.Pool), r.checkNotDraining())
	case *event.TurnSuspended:
		if e.Crash && (r.session.lostBy == nil || r.session.setBackIn == r.host) {
			return "a hand-over, or a host's own failure to write, is counted as a crash"
		}
	case *event.TurnEnded:
		return r.checkEnding(e)
	case *event.ActionPermitted:
		call := r.session.model.call(e.Item)
		return cmp.Or(r.world.checkMayWork(r.host, r.session), r.checkPermission(call), r.checkRepeat(call), r.checkNoneLingers(), r.checkNotDraining())
	case *event.ApprovalRequested:
		return r.checkWarning(e)
	case *event.ApprovalResolved:
		if e.Decision == event.Abort && e.Approval == r.session.askedAtLoad {
			r.session.askedAtLoad = host.ID{} // Its call will not run, so a rejection has nothing left to stop.
		}
		return cmp.Or(r.checkExpiry(e.Command != host.ID{}, e.Expired), r.checkSettler(e))
	case *event.PromptSettled:
		return r.checkExpiry(e.Command != host.ID{}, e.Expired)
	case *event.WaitEnded:
		r.noteWaitEnd(e)
	case *event.ChildStarted:
		if child := r.world.children[e.Item]; child == nil || child.id != e.Child || child.promised == 0 {
			return "that child is not stored"
		}
	case *event.ItemEnded:
		return r.checkResult(e)
	}
	return ""
}

func (r *review) predict(sent *command) event.Outcome {
	if sent == nil {
		return ""
	}
	m := r.session.model
	switch c := sent.body.(type) {
	case host.StartTurn:
		if c.IfBusy == host.IfBusySteer && m.turn != nil {
			return event.Steered
		}
		if m.busy() || len(m.queue) > 0 || r.session.draining {
			return event.Queued
		}
		if isDirect := slices.Equal(sent.senders, []*process{r.host}); isDirect && r.session.isLoaded && !r.session.mayBeClosing() && r.session.parent == nil {
			return event.Started
		}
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
		justified = stopsTurn(r.world.sent[r.session.deciding]) || s.mayBeClosing() || s.abandoned(t.Turn)
	case e.Reason == "crash":
		justified = s.lostBy != nil && t.crashes == survivedCrashes
	case s.lastReply == postponedReply:
		justified = r.hasRunOutOfRetries(s.statedDelay)
	case e.Error != nil && e.Error.Kind == event.EnvironmentError:
		justified = r.world.factoryHasFailed && r.hasRunOutOfRetries(0)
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
	case call.Gate == event.AlwaysAsk && !call.approved:
		return "a call that must always ask runs with no approval"
	case !isUnder(s.model.mode, ceiling):
		return problem("the call runs in mode " + s.model.mode + " under the ceiling " + ceiling)
	case ceiling == event.DenyUnmatched:
		return "the call runs under a ceiling that denies it"
	}
	granted := false
	for above := s; above != nil; above = above.parent { // One that may be gone can have used its grant before.
		granted = granted || above.model.grants[call.Tool]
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
	for _, ancestor := range s.ancestors() {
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
	case call == nil || e.OutcomeUnknown || e.Command != host.ID{}:
	case call.Child == "":
		return r.checkToolResult(call, e)
	case e.Status == event.Completed:
		if child := r.world.children[e.ID].model; child.terminals[child.parentTurn] != event.Completed {
			return "the call is complete, and its child's turn is not"
		}
	}
	return ""
}

func (r *review) checkToolResult(call *modelCall, e *event.ItemEnded) problem {
	effect := r.world.effectOf(call.Call)
	switch {
	case call.permits == 0 || call.Effect == event.ReadOnly && e.Status != event.Completed:
	case e.Status == event.Completed && (effect == nil || !effect.answered):
		return "the call has a result that its tool never gave"
	case effect != nil && effect.happened && (e.NoEffect || !effect.answered):
		return "the call has had its effect, and the model is not told that it may have"
	}
	return ""
}
