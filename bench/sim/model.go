package sim

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// model restates a session with plain maps. It uses no rule of package fold, and it
// forgets nothing. It checks what the log alone can show; a [review] checks the rest.
type model struct {
	sent    map[host.ID]host.Command // by clients, to any session
	seq     event.Seq
	forkCut event.Seq
	settled map[host.ID]settlement

	turn         *modelTurn // nil if none is running
	queue        []*event.TurnQueued
	started      map[host.ID]bool
	terminals    map[host.ID]event.Status
	lastTerminal event.Status
	delivered    map[host.ID]bool // commands whose input is in the transcript
	pools        map[string]bool  // of all its turns
	lastPool     string           // of the last turn that started
	// parentTurn is the turn that a parent's call has asked for, in a child session.
	parentTurn host.ID

	open  map[host.ID]bool
	ended map[host.ID]bool

	endings     map[host.ID]*event.ItemEnded // of calls
	endedAt     map[host.ID]event.Seq        // the position of each of those
	unsettled   map[host.ID]bool             // calls that were stopped, and whose child or tool has yet to say what they did
	sinkWaits   bool                         // its last attempt failed
	resolutions map[host.ID]event.Standing   // of calls whose outcome was unknown
	wait        *event.WaitBegan             // of all that is under way
	waits       int                          // that have begun

	mode   event.Mode
	grants map[string]bool // by tool
	pins   map[fact]event.JSON
}

// problem says what is wrong with an event. It is empty if nothing is.
type problem string

type settlement struct {
	*event.CommandSettled
	seq event.Seq
}

type fact struct {
	plugin event.PluginID
	name   string
}

// modelTurn is a running turn.
type modelTurn struct {
	event.TurnStarted
	steps       int // model calls that have ended
	compactions int // of the present step
	suspensions int
	crashes     int          // since a step, a call or a compaction last ended, or began to wait
	failures    []event.Time // when each wait after a failed attempt at the present step was due
	steered     bool

	calls    []*modelCall // that have not ended, in order
	approval *event.ApprovalRequested
	prompt   *event.PromptRequested
}

func (t *modelTurn) parked() bool { return t != nil && (t.approval != nil || t.prompt != nil) }

func newModel(sent map[host.ID]host.Command) *model {
	return &model{
		sent: sent, settled: map[host.ID]settlement{},
		started: map[host.ID]bool{}, terminals: map[host.ID]event.Status{}, delivered: map[host.ID]bool{}, pools: map[string]bool{},
		open: map[host.ID]bool{}, ended: map[host.ID]bool{}, grants: map[string]bool{}, pins: map[fact]event.JSON{},
		endings: map[host.ID]*event.ItemEnded{}, resolutions: map[host.ID]event.Standing{},
		endedAt: map[host.ID]event.Seq{}, unsettled: map[host.ID]bool{},
	}
}

// busy reports whether a turn is running, or a compaction, which is an item that needs no turn.
func (m *model) busy() bool { return m.turn != nil || len(m.open) > 0 }

func (m *model) running(turn host.ID) bool { return m.turn != nil && m.turn.Turn == turn }

func (m *model) queued(turn host.ID) bool {
	return slices.ContainsFunc(m.queue, func(queued *event.TurnQueued) bool { return queued.Turn == turn })
}

// apply takes the next event.
func (m *model) apply(e event.Event) problem {
	m.seq++
	switch e := e.(type) {
	case *event.SessionCreated:
		m.mode = e.Mode
	case *event.ModeChanged:
		m.mode = e.Mode
	case *event.SessionForked:
		m.forkCut, m.queue, m.sinkWaits = e.Cut, nil, false
		clear(m.grants)
		clear(m.unsettled)
	case *event.SinkPostponed:
		m.sinkWaits = true
	case *event.SinkAdvanced:
		m.sinkWaits = false
	case *event.SessionResumed:
		for _, call := range m.openCalls() {
			call.decidedInThisLoad = false
		}
	case *event.FactPinned:
		return m.pin(e)
	case *event.CommandReceived:
		return m.receive(e)
	case *event.CommandSettled:
		return m.settle(e)
	case *event.TurnQueued, *event.TurnUnqueued, *event.TurnStarted:
		return m.applyToQueue(e)
	case *event.ItemStarted:
		return m.startItem(e)
	case *event.ItemEnded:
		return m.endItem(e)
	case *event.StepEnded, *event.TurnSuspended, *event.TurnEnded:
		return m.applyToTurn(e)
	case *event.WaitBegan:
		return m.beginWait(e)
	case *event.WaitEnded:
		m.endWait(e)
	default:
		return m.applyToCall(e)
	}
	return ""
}

func (m *model) pin(e *event.FactPinned) problem {
	key := fact{e.Plugin, e.Fact}
	if m.pins[key] != "" {
		return "the fact was already pinned"
	}
	m.pins[key] = e.Value
	return ""
}

func (m *model) receive(e *event.CommandReceived) problem {
	if e.Method != "turn/startForParent" {
		return ""
	}
	if m.parentTurn != (host.ID{}) {
		return "a child was given its parent's task twice"
	}
	m.parentTurn = e.Command
	return ""
}

func (m *model) settle(e *event.CommandSettled) problem {
	_, steers := m.sent[e.Command].(host.Steer)
	_, retries := m.sent[e.Command].(host.RetryTurn)
	delivers := e.Outcome == event.Started && !retries || e.Outcome == event.Steered || steers && e.Outcome == event.Accepted
	switch {
	case m.settled[e.Command].seq != 0:
		return "the command was admitted twice"
	case delivers && !m.delivered[e.Command], e.Outcome == event.Queued && !m.queued(e.Command):
		return "the command was acknowledged and had no effect"
	}
	m.settled[e.Command] = settlement{e, m.seq}
	return ""
}

func (m *model) applyToQueue(e event.Event) problem {
	switch e := e.(type) {
	case *event.TurnQueued:
		at := len(m.queue)
		if e.First {
			at = 0
		}
		m.queue = slices.Insert(m.queue, at, e)
		m.pools[e.Pool] = true
	case *event.TurnUnqueued:
		m.queue = slices.DeleteFunc(m.queue, func(queued *event.TurnQueued) bool { return queued.Turn == e.Turn })
	case *event.TurnStarted:
		return m.startTurn(e)
	}
	return ""
}

func (m *model) startTurn(e *event.TurnStarted) problem {
	if m.busy() || m.started[e.Turn] {
		return "the turn started twice, or beside other work"
	}
	if len(m.queue) > 0 {
		if next := m.queue[0]; next.Turn != e.Turn || next.Continues != e.Continues || next.Pool != e.Pool {
			return "the turn started out of order, or not as it was admitted"
		}
		m.queue = m.queue[1:]
	}
	m.lastPool = e.Pool
	m.started[e.Turn], m.pools[e.Pool] = true, true
	m.turn = &modelTurn{TurnStarted: *e}
	return ""
}

func (m *model) applyToTurn(e event.Event) problem {
	t := m.turn
	if t == nil {
		return "no turn is running"
	}
	switch e := e.(type) {
	case *event.StepEnded:
		t.steps++
		t.compactions, t.crashes, t.failures = 0, 0, nil
	case *event.TurnSuspended:
		return t.suspend(e.Crash)
	case *event.TurnEnded:
		if e.Turn != t.Turn || len(m.open) > 0 || m.wait != nil {
			return "the turn ended twice, or before its items or its wait"
		}
		m.turn = nil
		m.terminals[e.Turn], m.lastTerminal = e.Terminal, e.Terminal
	}
	return ""
}

// survivedCrashes is how many crashes at one point a continuing turn outlives.
const survivedCrashes = 3

func (t *modelTurn) suspend(crash bool) problem {
	t.suspensions++
	// While a child works, a crash counts against the child.
	if crash && !slices.ContainsFunc(t.calls, (*modelCall).isRunningChild) {
		t.crashes++
	}
	for _, call := range t.calls {
		if call.running && call.Child == "" {
			call.running, call.cutShort = false, true
		}
	}
	switch {
	case !t.Continues:
		return "a turn that was admitted to end with its host outlived it"
	case t.crashes > survivedCrashes:
		return "the turn outlived a fourth crash at the same point"
	}
	return ""
}

func (m *model) startItem(e *event.ItemStarted) problem {
	if m.open[e.ID] || m.ended[e.ID] {
		return "the item started twice"
	}
	m.open[e.ID] = true
	if e.Type == event.ToolCall {
		m.turn.calls = append(m.turn.calls, &modelCall{Call: *e.Call, item: e.ID})
	}
	return ""
}

func (m *model) endItem(e *event.ItemEnded) problem {
	takesTime := e.Type != event.UserMessage
	if m.ended[e.ID] || m.open[e.ID] != takesTime {
		return "the item ended twice, or never started"
	}
	m.ended[e.ID] = true
	delete(m.open, e.ID)
	switch {
	case e.Type == event.UserMessage:
		return m.deliver(e)
	case e.Type == event.ToolCall:
		return m.endCall(e)
	case e.Type == event.Compaction && m.turn != nil && e.Failure != "crash":
		m.turn.compactions++
		m.turn.crashes = 0
	}
	return ""
}

func (m *model) deliver(message *event.ItemEnded) problem {
	want := message.Text
	switch c := m.sent[message.Command].(type) {
	case host.StartTurn:
		want = c.Input.Text
	case host.Steer:
		want = c.Input.Text
	}
	if m.delivered[message.Command] || message.Text != want {
		return "the input was delivered twice, or changed"
	}
	m.delivered[message.Command] = true
	m.turn.steered = m.turn.steered || message.Steered
	return ""
}
