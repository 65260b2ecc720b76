package sim

import (
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const maxParallelCalls = 8

// modelCall is a tool call that has not ended.
type modelCall struct {
	event.Call // with a person's edit, if there is one
	item       host.ID
	proposed   toolUse // as the model wrote it

	permits  int
	running  bool
	cutShort bool
	child    host.ID

	approved          bool // by a person
	decidedInThisLoad bool
	withdrawn         bool // an approval of it was aborted
}

// toolUse is what equal calls have in common.
type toolUse struct{ tool, args string }

// useOf relies on the schedule's arguments, whose spellings differ only in spaces.
func useOf(call *event.Call) toolUse {
	return toolUse{call.Tool, strings.ReplaceAll(string(call.Args), " ", "")}
}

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
	}
	return ""
}

func (m *model) permit(call *modelCall) problem {
	switch {
	case call == nil || call.running:
		return "the call has ended, or is already running"
	case call.permits > 0 && call.Effect == event.Undeclared:
		return "an undeclared call is permitted a second time"
	case m.turn.unknown[useOf(&call.Call)]:
		return "the call repeats one whose outcome is unknown"
	}
	running := 0
	for i, other := range m.turn.calls {
		if other.running {
			running++
		}
		isEarlier := i < slices.Index(m.turn.calls, call)
		if (isEarlier || other.running) && (other.Effect != event.ReadOnly || call.Effect != event.ReadOnly) {
			return "the call runs out of order, or beside another, and they are not both read-only"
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
		call.decidedInThisLoad = asked != nil
		if e.Args != "" && call.permits > 0 {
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
	if sent.Approval != e.Approval || decisions[sent.Choice] != e.Decision || sent.By != e.By || sent.Args != e.Args && e.Args != "" {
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
	case !e.OutcomeUnknown && call.cutShort && !call.running:
		return "a call was cut short, and the model is not told that its outcome is unknown"
	}
	if e.OutcomeUnknown && call.Effect == event.Undeclared {
		t.unknown[useOf(&call.Call)], t.unknown[call.proposed] = true, true
	}
	t.calls = slices.DeleteFunc(t.calls, func(open *modelCall) bool { return open == call })
	// A call that is ended by the last crash is no progress.
	if e.Failure != "crash" {
		t.crashes = 0
	}
	return ""
}
