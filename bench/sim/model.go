package sim

import (
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// model restates the rules of a session with plain maps. It uses no rule of
// package fold, and it forgets nothing.
type model struct {
	sent     map[host.ID]host.Command
	settled  map[host.ID]*event.CommandSettled
	expected event.Outcome // of the command being admitted, where the model can tell

	turn      host.ID
	queue     []host.ID
	started   map[host.ID]bool
	delivered map[host.ID]bool // commands whose input is in the transcript

	open      map[host.ID]*event.ItemStarted
	ended     map[host.ID]bool
	approved  map[host.ID]bool
	permitted map[host.ID]bool

	mode event.Mode
	pins map[fact]event.JSON
}

type fact struct {
	plugin event.PluginID
	name   string
}

func newModel(commands []*command) *model {
	m := &model{
		sent: map[host.ID]host.Command{}, settled: map[host.ID]*event.CommandSettled{},
		started: map[host.ID]bool{}, delivered: map[host.ID]bool{},
		open: map[host.ID]*event.ItemStarted{}, ended: map[host.ID]bool{}, approved: map[host.ID]bool{}, permitted: map[host.ID]bool{},
		pins: map[fact]event.JSON{},
	}
	for _, c := range commands {
		m.sent[c.id] = c.body
	}
	return m
}

// busy reports whether a turn is running, or a compaction, which is an item with no turn.
func (m *model) busy() bool { return m.turn != host.ID{} || len(m.open) > 0 }

// once marks id, and reports whether that is the first time.
func once(set map[host.ID]bool, id host.ID) bool {
	again := set[id]
	set[id] = true
	return !again
}

// apply takes the next event, and says what is wrong with it, if anything.
func (m *model) apply(e event.Event) (problem string) {
	switch e := e.(type) {
	case *event.SessionCreated:
		m.mode = e.Mode
	case *event.ModeChanged:
		m.mode = e.Mode
	case *event.SessionForked:
		m.queue = nil
	case *event.FactPinned:
		key := fact{e.Plugin, e.Fact}
		if m.pins[key] != "" {
			return "the fact was already pinned"
		}
		m.pins[key] = e.Value
	case *event.CommandReceived:
		m.expected = m.predict(m.sent[e.Command])
	case *event.CommandSettled:
		return m.settle(e)
	case *event.TurnQueued, *event.TurnUnqueued, *event.TurnStarted, *event.TurnEnded:
		return m.applyToTurns(e)
	default:
		return m.applyToItems(e)
	}
	return ""
}

func (m *model) predict(body host.Command) event.Outcome {
	switch c := body.(type) {
	case host.StartTurn:
		if !m.busy() {
			return event.Started
		}
		if c.IfBusy == fold.IfBusySteer && m.turn != (host.ID{}) {
			return event.Steered
		}
		return event.Queued
	case host.Steer:
		if c.Turn != m.turn {
			return event.InvalidTarget
		}
		return event.Accepted
	case host.Interrupt:
		if !m.busy() {
			return event.MissingRun
		}
		return event.Accepted
	case host.Unqueue:
		if slices.Contains(m.queue, c.Turn) {
			return event.Accepted
		}
	}
	return ""
}

func (m *model) settle(e *event.CommandSettled) string {
	_, steers := m.sent[e.Command].(host.Steer)
	delivers := e.Outcome == event.Started || e.Outcome == event.Steered || steers && e.Outcome == event.Accepted
	switch {
	case m.settled[e.Command] != nil:
		return "the command was admitted twice"
	case m.expected != "" && e.Outcome != m.expected:
		return fmt.Sprintf("the outcome is %s, and should be %s", e.Outcome, m.expected)
	case delivers && !m.delivered[e.Command], e.Outcome == event.Queued && !slices.Contains(m.queue, e.Command):
		return "the command was acknowledged and had no effect"
	}
	m.settled[e.Command] = e
	return ""
}

func (m *model) applyToTurns(e event.Event) string {
	switch e := e.(type) {
	case *event.TurnQueued:
		at := len(m.queue)
		if e.First {
			at = 0
		}
		m.queue = slices.Insert(m.queue, at, e.Turn)
	case *event.TurnUnqueued:
		m.queue = slices.DeleteFunc(m.queue, func(turn host.ID) bool { return turn == e.Turn })
	case *event.TurnStarted:
		if m.busy() || !once(m.started, e.Turn) || len(m.queue) > 0 && m.queue[0] != e.Turn {
			return "the turn started twice, beside other work, or out of order"
		}
		m.turn, m.queue = e.Turn, m.queue[min(1, len(m.queue)):]
	case *event.TurnEnded:
		if e.Turn != m.turn || len(m.open) > 0 {
			return "the turn ended twice, or before its items"
		}
		m.turn = host.ID{}
	}
	return ""
}

func (m *model) applyToItems(e event.Event) string {
	switch e := e.(type) {
	case *event.ItemStarted:
		if m.open[e.ID] != nil || m.ended[e.ID] {
			return "the item started twice"
		}
		m.open[e.ID] = e
	case *event.ItemEnded:
		if !once(m.ended, e.ID) || (m.open[e.ID] == nil) != (e.Type == event.UserMessage) {
			return "the item ended twice, or never started"
		}
		delete(m.open, e.ID)
		if e.Type == event.UserMessage {
			return m.deliver(e)
		}
	case *event.ApprovalResolved:
		m.approved[e.Item] = e.Decision != event.Abort
	case *event.ActionPermitted:
		if item := m.open[e.Item]; item == nil || !once(m.permitted, e.Item) || !m.approved[e.Item] && !m.runsUnasked(item.Call.Gate) {
			return "the action was permitted twice, or with no approval in mode " + string(m.mode)
		}
	}
	return ""
}

func (m *model) runsUnasked(gate event.Gate) bool {
	return gate == event.Exempt || m.mode == event.AllowAll || m.mode == event.OnRequest && gate == event.Routine
}

func (m *model) deliver(message *event.ItemEnded) string {
	want := message.Text
	switch c := m.sent[message.Command].(type) {
	case host.StartTurn:
		want = c.Input.Text
	case host.Steer:
		want = c.Input.Text
	}
	if !once(m.delivered, message.Command) || message.Text != want {
		return "the input was delivered twice, or changed"
	}
	return ""
}
