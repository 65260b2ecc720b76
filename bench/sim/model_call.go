package sim

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const maxParallelCalls = 8

// modelCall is a tool call that has not ended.
type modelCall struct {
	event.Call // with a person's edit, if there is one
	item       host.ID

	permits  int
	running  bool
	cutShort bool // a run of it may have had its effect, and has given no answer
	deferred bool
	wait     *event.WaitBegan
	child    host.ID

	approved               bool // by a person
	approvedDespiteWarning bool
	decidedInThisLoad      bool
	withdrawn              bool // an approval of it was aborted
}

func (c *modelCall) isRunningChild() bool { return c.Child != "" && c.running }

func (c *modelCall) mayRunBeside(other *modelCall) bool {
	return c.Effect == event.ReadOnly && other.Effect == event.ReadOnly || c.Parallel && other.Parallel
}

// toolUse is what equal calls have in common.
type toolUse struct {
	tool string
	args orderArgs
}

func useOf(call *event.Call) toolUse { return toolUse{call.Tool, argsOf(*call)} }

func (m *model) openCalls() []*modelCall {
	if m.turn == nil {
		return nil
	}
	return m.turn.calls
}

// call returns the open call that is an item, or nil.
func (m *model) call(item host.ID) *modelCall {
	for _, call := range m.openCalls() {
		if call.item == item {
			return call
		}
	}
	return nil
}

func (m *model) applyToCall(e event.Event) problem {
	switch e := e.(type) {
	case *event.ActionPermitted:
		return m.permit(m.call(e.Item))
	case *event.ChildStarted:
		call := m.call(e.Item)
		if call == nil || !call.running || call.child != (host.ID{}) {
			return "the call made a second child, or made one without permission"
		}
		call.child = e.Child
	case *event.ApprovalRequested:
		if m.turn.parked() || m.turn.Continues && e.Child == (host.ID{}) && m.call(e.Item).withdrawn {
			return "the turn asks two things at once, or its approval did not keep its id"
		}
		m.turn.approval = e
	case *event.PromptRequested:
		if m.turn.parked() {
			return "the turn asks two things at once"
		}
		m.turn.prompt = e
	case *event.PromptSettled:
		m.turn.prompt = nil
	case *event.ApprovalResolved:
		return m.resolve(e)
	case *event.CallResolved:
		m.resolutions[e.Call.Item] = e.Call.Standing
		delete(m.unsettled, e.Call.Item)
	case *event.EffectsGuarded:
		delete(m.unsettled, e.Item)
		for _, past := range e.Guard.Calls { // A fork learns of what its source has resolved since the cut.
			if e.Replaces && (past.Standing == event.Happened || past.Standing == event.NotHappened) {
				m.resolutions[past.Item] = past.Standing
			}
		}
	case *event.ChildLost:
		delete(m.unsettled, e.Item)
	case *event.CallReconciled:
		delete(m.unsettled, e.Item)
		if call := m.call(e.Item); call != nil && e.Finding != event.CannotTell {
			call.cutShort = false
		}
	}
	return ""
}

func (m *model) permit(call *modelCall) problem {
	switch {
	case call == nil || call.running || call.wait != nil || m.wait != nil:
		return "the call has ended, waits, or is already running"
	case call.cutShort && call.Effect == event.Undeclared:
		return "an undeclared call that may have had its effect is permitted again"
	}
	running := 0
	for i, other := range m.turn.calls {
		if other.running {
			running++
		}
		isEarlier := i < slices.Index(m.turn.calls, call) && !other.deferred
		if (isEarlier || other.running) && !call.mayRunBeside(other) {
			return "the call runs out of order, or beside another, and they are neither read-only nor parallel"
		}
	}
	if running >= maxParallelCalls {
		return "too many calls run together"
	}
	call.permits++
	call.running = true
	return ""
}

func (m *model) resolve(e *event.ApprovalResolved) problem {
	call, asked := m.call(e.Item), m.turn.approval
	if asked != nil && asked.Approval != e.Approval {
		return "another approval than the pending one is resolved"
	}
	m.turn.approval = nil
	tool := call.Tool
	if asked != nil && asked.Child != (host.ID{}) {
		tool = asked.Call.Tool
	} else {
		call.withdrawn = e.Decision == event.Abort
		call.approved = e.Command != (host.ID{}) && e.Decision != event.Abort
		call.approvedDespiteWarning = call.approved && (call.approvedDespiteWarning || asked != nil && asked.Warning != nil)
		call.decidedInThisLoad = asked != nil
		if e.Args != "" && call.cutShort {
			return "a call that has run is given other arguments under the same key"
		}
		if e.Args != "" {
			call.Args = e.Args
		}
	}
	if e.Decision == event.ApprovedForSession {
		m.grants[tool] = true
	}
	return m.checkDecider(e)
}

// checkDecider requires that what is logged as a person's decision is what a client sent.
func (m *model) checkDecider(e *event.ApprovalResolved) problem {
	if e.Command == (host.ID{}) {
		return ""
	}
	decisions := map[host.Choice]event.Decision{host.AllowOnce: event.Approved, host.AllowSession: event.ApprovedForSession, host.Abort: event.Abort}
	sent, _ := m.sent[e.Command].(host.DecideApproval)
	if sent.Approval != e.Approval || decisions[sent.Choice] != e.Decision || sent.By != e.By || e.Args != "" && argsOf(event.Call{Args: sent.Args}) != argsOf(event.Call{Args: e.Args}) {
		return "no person made this decision"
	}
	return ""
}

func (m *model) endCall(e *event.ItemEnded) problem {
	t, call := m.turn, m.call(e.ID)
	switch {
	case useOf(e.Call) != useOf(&call.Call):
		return "the log does not show the arguments that the call had"
	case e.OutcomeUnknown && call.permits == 0:
		return "the outcome of a call that never ran is unknown"
	case e.OutcomeUnknown && call.Effect == event.ReadOnly:
		return "the outcome of a read-only call is unknown"
	case !e.OutcomeUnknown && call.cutShort && call.Effect != event.ReadOnly && e.Command == host.ID{} && (!call.running || e.Status != event.Completed):
		return "a call was cut short, and the model is not told that its outcome is unknown"
	}
	m.endings[e.ID], m.endedAt[e.ID] = e, m.seq
	if e.Unsettled {
		m.unsettled[e.ID] = true
	}
	t.calls = slices.DeleteFunc(t.calls, func(open *modelCall) bool { return open == call })
	// A call that is ended by the last crash is no progress.
	if e.Failure != "crash" {
		t.crashes = 0
	}
	return ""
}
