package agui

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// translator turns a session's view events into those of one run. What it makes of a fact depends
// only on the facts before it and on the request, so every replica numbers the events alike.
type translator struct {
	threadID, runID string
	first, last     host.ID // as in a run, like the next three
	begins          event.Seq
	answers         host.ID
	hidesEnd        bool

	held holdings
	// isStale says that no event can give the client what it lacks, or take away what it should not have.
	isStale   bool
	isShowing bool // first has started

	lastText replyText
	messages []openMessage
	calls    []openCall
	waits    []*event.WaitBegan
	usage    []tokenUsage

	asked    *interrupt       // that is open
	turnEnd  *event.TurnEnded // of last
	hasEnded bool             // the client has the run's last event
}

type openCall struct {
	id       host.ID
	byClient bool
	// awaitsPage says that the call is the page's to run now, and that the run may end for it.
	awaitsPage bool
}

func newTranslator(input *runInput, r *run) *translator {
	return &translator{
		threadID: input.threadID, runID: input.runID, first: r.first, last: r.last, begins: r.begins, answers: r.answers, hidesEnd: r.hidesEnd,
		held: r.held, isShowing: !r.awaitsFirst,
	}
}

func (t *translator) started() wireEvent {
	return wireEvent{Type: "RUN_STARTED", ThreadID: t.threadID, RunID: t.runID, ProtocolVersion: protocolVersion}
}

// translate appends the events for the next view event. Custom events have none, since they are the embedder's own.
func (t *translator) translate(events []wireEvent, e host.ViewEvent) []wireEvent {
	t.noteProgress(e.Fact)
	if !t.isShowing {
		return events
	}
	if e.Delta != nil {
		return t.appendText(events, e.Delta)
	}
	switch fact := e.Fact.(type) {
	case *event.ItemStarted:
		return append(events, t.itemStarted(host.Item(*fact))...)
	case *event.ItemEnded:
		return append(events, t.itemEnded(host.Item(*fact))...)
	case *event.ItemUpdated:
		if fact.Status == event.InProgress {
			return append(events, wireEvent{Type: "CUSTOM", Name: "refold.progress", Value: progressValue{fact.ID, fact.Text}})
		}
		t.isStale = true
	case *event.RetryScheduled:
		return append(events, wireEvent{Type: "CUSTOM", Name: "refold.retry", Value: retryValue(*fact)})
	case *event.WaitBegan:
		return append(events, t.waitBegan(fact)...)
	case *event.WaitEnded:
		return append(events, t.waitEnded(fact.Item)...)
	case *event.UsageReported:
		if e.Cursor.Seq > t.begins {
			t.addUsage(fact)
		}
	}
	return events
}

// noteProgress follows the turns and their interrupts, whether or not they are shown.
func (t *translator) noteProgress(fact event.Event) {
	switch fact := fact.(type) {
	case *event.TurnStarted:
		t.isShowing = t.isShowing || fact.Turn == t.first
		t.isStale = t.isStale || fact.Turn != t.first // Only a snapshot can show a prompt.
	case *event.ItemEnded:
		t.isStale = t.isStale || !t.isShowing && fact.Type != event.Compaction
	case *event.TurnEnded:
		if fact.Turn == t.last {
			t.turnEnd = fact
		}
	case *event.TurnUnqueued:
		if fact.Turn == t.last {
			t.turnEnd, t.isStale = &event.TurnEnded{Terminal: event.Cancelled}, true
		}
	case *event.ApprovalRequested, *event.PromptRequested:
		if asked := interruptOf(fact); asked.ID != t.answers {
			t.asked = asked
		}
	case *event.ApprovalResolved, *event.PromptSettled:
		t.asked = nil
	}
}

func (t *translator) appendText(events []wireEvent, delta *projections.Delta) []wireEvent {
	if known := max(0, t.held[delta.Item]-delta.Offset); known < len(delta.Text) {
		return append(events, openMessage{delta.Item, delta.Type == event.Reasoning}.content(delta.Text[known:]))
	}
	return events
}

func (t *translator) itemStarted(item host.Item) []wireEvent {
	if item.Type == event.ToolCall {
		t.calls = append(t.calls, openCall{id: item.ID, byClient: item.Call.ByClient})
	}
	switch {
	case t.held.hasWhole(item.ID):
	case item.Type == event.ToolCall:
		return callEvents(callOf(item), messageOfCall(item, t.lastText))
	case item.Type == event.AgentMessage, item.Type == event.Reasoning:
		m := openMessage{item.ID, item.Type == event.Reasoning}
		t.messages = append(t.messages, m)
		return m.start()
	}
	return nil
}

func (t *translator) itemEnded(item host.Item) []wireEvent {
	switch {
	case item.Type == event.ToolCall:
		return t.callEnded(item)
	case item.Type == event.AgentMessage && item.Status == event.Completed:
		t.lastText = replyTextOf(item)
	case item.Steered:
		t.isStale = true
	}
	i := slices.IndexFunc(t.messages, func(m openMessage) bool { return m.id == item.ID })
	if i < 0 {
		return nil
	}
	events := t.messages[i].end(item.Status)
	t.messages = slices.Delete(t.messages, i, i+1)
	t.isStale = t.isStale || item.Status == event.Failed
	return events
}

func (t *translator) callEnded(item host.Item) []wireEvent {
	t.calls = slices.DeleteFunc(t.calls, func(call openCall) bool { return call.id == item.ID })
	if item.Status == event.Cancelled {
		t.calls = nil // The turn is being stopped, so the page must run none of the others.
	}
	result := resultMessage(item)
	switch {
	case t.held.hasWhole(result.key):
		return nil
	case item.Origin != event.Origin{}:
		t.isStale = true // Only a page may answer its own call, so another page is shown that answer as history.
		return nil
	}
	return []wireEvent{resultEvent(result)}
}

func (t *translator) waitBegan(wait *event.WaitBegan) []wireEvent {
	if i := slices.IndexFunc(t.calls, func(call openCall) bool { return call.id == wait.Item }); i >= 0 && t.calls[i].byClient {
		t.calls[i].awaitsPage = wait.Turn == t.last // Otherwise a later prompt ends the call.
		return nil
	}
	ended := t.waitEnded(wait.Item)
	t.waits = append(t.waits, wait)
	return append(ended, waitEvent("STEP_STARTED", wait))
}

// waitEnded ends the wait of a call, or for the zero id that of the whole step.
func (t *translator) waitEnded(call host.ID) (events []wireEvent) {
	if i := slices.IndexFunc(t.waits, func(wait *event.WaitBegan) bool { return wait.Item == call }); i >= 0 {
		events = append(events, waitEvent("STEP_FINISHED", t.waits[i]))
		t.waits = slices.Delete(t.waits, i, i+1)
	}
	return events
}

func (t *translator) addUsage(report *event.UsageReported) {
	i := slices.IndexFunc(t.usage, func(u tokenUsage) bool { return u.Model == report.Model })
	if i < 0 {
		i = len(t.usage)
		t.usage = append(t.usage, tokenUsage{Model: report.Model})
	}
	t.usage[i].add(report.Usage)
}

// hide leaves messages out of the run.
func (t *translator) hide(messages []host.ID) {
	if t.held == nil && len(messages) > 0 {
		t.held = holdings{}
	}
	for _, id := range messages {
		t.held[id] = hidden
	}
}

// reopen returns the events that begin what is open, for a client that has had none of the earlier ones.
func (t *translator) reopen() (events []wireEvent) {
	for _, m := range t.messages {
		events = append(events, m.start()...)
	}
	for _, wait := range t.waits {
		events = append(events, waitEvent("STEP_STARTED", wait))
	}
	return events
}

// closeAll returns the events that end what is still open, as AG-UI requires before a run ends.
func (t *translator) closeAll() (events []wireEvent) {
	for _, m := range t.messages {
		events = append(events, m.end(event.InProgress)...)
	}
	for _, wait := range t.waits {
		events = append(events, waitEvent("STEP_FINISHED", wait))
	}
	return events
}

// needsSnapshot reports whether a snapshot is due. It waits for open messages, since it would take them away.
func (t *translator) needsSnapshot() bool { return t.isStale && t.isShowing && len(t.messages) == 0 }

// noteSnapshot says that the client now has the log's messages so far, and no others.
func (t *translator) noteSnapshot() {
	t.isStale = false
	for key, held := range t.held {
		if held != hidden {
			delete(t.held, key)
		}
	}
}

// isOverAt reports whether the run ends once the facts up to a position have been translated.
func (t *translator) isOverAt(position event.Seq) bool {
	awaitsPage := len(t.calls) > 0 && !slices.ContainsFunc(t.calls, func(call openCall) bool { return !call.awaitsPage })
	return position >= t.begins && (t.turnEnd != nil || t.asked != nil || awaitsPage || t.last == host.ID{})
}

// ending returns the last event of a run that is over.
func (t *translator) ending() wireEvent {
	how := outcome{Type: "success"}
	switch {
	case t.hidesEnd:
	case t.turnEnd != nil && t.turnEnd.Terminal == event.Failed:
		code, text := failureOf(t.turnEnd)
		return wireEvent{Type: "RUN_ERROR", Message: text, Code: code, Usage: t.usage}
	case t.turnEnd != nil && t.turnEnd.Terminal == event.Cancelled:
		how.Type = "cancelled"
	case t.asked != nil:
		how = outcome{Type: "interrupt", Interrupts: []*interrupt{t.asked}}
	default:
		for _, call := range t.calls {
			how.PageCalls = append(how.PageCalls, call.id)
		}
	}
	return wireEvent{Type: "RUN_FINISHED", ThreadID: t.threadID, RunID: t.runID, Outcome: &how, Usage: t.usage}
}
