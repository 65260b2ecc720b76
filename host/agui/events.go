package agui

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const (
	protocolVersion = "1.0"
	// maxResultBytes keeps a tool's result, however it is escaped, under the 10 MiB that the official client takes in one event.
	maxResultBytes = 1 << 20
)

// wireEvent is any of the AG-UI events that are sent. Each type uses some of the fields.
type wireEvent struct {
	Type string `json:"type"`

	ThreadID        string       `json:"threadId,omitzero"`
	RunID           string       `json:"runId,omitzero"`
	ProtocolVersion string       `json:"protocolVersion,omitzero"`
	Outcome         *outcome     `json:"outcome,omitzero"`
	Usage           []tokenUsage `json:"usage,omitzero"`
	Message         string       `json:"message,omitzero"`
	Code            string       `json:"code,omitzero"`

	MessageID host.ID `json:"messageId,omitzero"`
	Role      string  `json:"role,omitzero"`
	Delta     string  `json:"delta,omitzero"`

	ToolCallID      host.ID `json:"toolCallId,omitzero"`
	ToolCallName    string  `json:"toolCallName,omitzero"`
	ParentMessageID host.ID `json:"parentMessageId,omitzero"`
	Content         *string `json:"content,omitzero"`

	Name     string                `json:"name,omitzero"`
	Value    *event.RetryScheduled `json:"value,omitzero"`
	Metadata *itemMetadata         `json:"metadata,omitzero"`
}

type outcome struct {
	Type       string       `json:"type"`
	Interrupts []*interrupt `json:"interrupts,omitzero"`
}

type tokenUsage struct {
	Model     string `json:"model,omitzero"`
	Input     int64  `json:"inputTokens"`
	Output    int64  `json:"outputTokens"`
	Cached    int64  `json:"cachedInputTokens"`
	Reasoning int64  `json:"reasoningTokens"`
}

// itemMetadata marks a message or a result that did not complete, for which AG-UI has no field.
type itemMetadata struct {
	Status event.Status `json:"status"`
}

func metadataOfStatus(status event.Status) *itemMetadata {
	if status == event.Completed {
		return nil
	}
	return &itemMetadata{Status: status}
}

// translator turns a session's view events into those of one run. What it makes of a
// fact depends only on the facts before it, so every replica numbers the events alike.
type translator struct {
	threadID, runID string
	turns           []host.ID

	inTurn   bool      // the facts are those of one of turns
	lastText host.Item // the last agent message that completed
	usage    []tokenUsage
	ended    bool
}

func newTranslator(input *runInput, run admission) *translator {
	return &translator{threadID: input.ThreadID, runID: input.RunID, turns: run.turns, inTurn: len(input.Resume) > 0}
}

func (t *translator) started() wireEvent {
	return wireEvent{Type: "RUN_STARTED", ThreadID: t.threadID, RunID: t.runID, ProtocolVersion: protocolVersion}
}

// translate returns the events for the next view event. Custom events have none, since they are the embedder's own.
func (t *translator) translate(e host.ViewEvent) []wireEvent {
	lastTurn := t.turns[len(t.turns)-1]
	switch fact := e.Fact.(type) {
	case *event.TurnStarted:
		t.inTurn = slices.Contains(t.turns, fact.Turn)
	case *event.TurnUnqueued:
		if fact.Turn == lastTurn {
			return t.end(t.finished(outcome{Type: "cancelled"}))
		}
	case *event.TurnEnded:
		t.inTurn = false
		if fact.Turn == lastTurn {
			return t.end(t.terminal(fact))
		}
	}
	if !t.inTurn {
		return nil
	}
	if e.Delta != nil {
		return []wireEvent{contentEvent(e.Delta.Type, e.Delta.Item, e.Delta.Text)}
	}
	switch fact := e.Fact.(type) {
	case *event.ItemStarted:
		return t.itemStarted(host.Item(*fact))
	case *event.ItemEnded:
		return t.itemEnded(host.Item(*fact))
	case *event.RetryScheduled:
		return []wireEvent{{Type: "CUSTOM", Name: "refold.retry", Value: fact}}
	case *event.UsageReported:
		t.addUsage(fact)
	case *event.ApprovalRequested, *event.PromptRequested:
		return t.end(t.finished(outcome{Type: "interrupt", Interrupts: []*interrupt{interruptOf(fact)}}))
	}
	return nil
}

func contentEvent(itemType event.ItemType, item host.ID, text string) wireEvent {
	if itemType == event.Reasoning {
		return wireEvent{Type: "REASONING_MESSAGE_CONTENT", MessageID: item, Delta: text}
	}
	return wireEvent{Type: "TEXT_MESSAGE_CONTENT", MessageID: item, Delta: text}
}

func (t *translator) itemStarted(item host.Item) []wireEvent {
	switch item.Type {
	case event.AgentMessage:
		return []wireEvent{{Type: "TEXT_MESSAGE_START", MessageID: item.ID, Role: "assistant"}}
	case event.Reasoning:
		return []wireEvent{{Type: "REASONING_START", MessageID: item.ID}, {Type: "REASONING_MESSAGE_START", MessageID: item.ID, Role: "reasoning"}}
	case event.ToolCall:
		return []wireEvent{
			{Type: "TOOL_CALL_START", ToolCallID: item.ID, ToolCallName: item.Call.Tool, ParentMessageID: messageOfCall(item, t.lastText)},
			{Type: "TOOL_CALL_ARGS", ToolCallID: item.ID, Delta: argumentsOf(item)},
			{Type: "TOOL_CALL_END", ToolCallID: item.ID},
		}
	}
	return nil
}

func (t *translator) itemEnded(item host.Item) []wireEvent {
	metadata := metadataOfStatus(item.Status)
	switch item.Type {
	case event.AgentMessage:
		if item.Status == event.Completed {
			t.lastText = item
		}
		return []wireEvent{{Type: "TEXT_MESSAGE_END", MessageID: item.ID, Metadata: metadata}}
	case event.Reasoning:
		return []wireEvent{{Type: "REASONING_MESSAGE_END", MessageID: item.ID, Metadata: metadata}, {Type: "REASONING_END", MessageID: item.ID}}
	case event.ToolCall:
		return []wireEvent{{
			Type: "TOOL_CALL_RESULT", MessageID: resultID(item), ToolCallID: item.ID, Role: "tool", Content: new(resultOf(item)), Metadata: metadata,
		}}
	}
	return nil
}

// messageOfCall returns the id of the assistant message that holds a call: that of the text of the same reply, if it had any.
func messageOfCall(call, lastText host.Item) host.ID {
	if lastText.Turn == call.Turn && lastText.Step == call.Step {
		return lastText.ID
	}
	return event.Derive(call.Turn, fmt.Sprint("reply ", call.Step))
}

func argumentsOf(call host.Item) string { return cmp.Or(string(call.Call.Args), "{}") }

func resultID(call host.Item) host.ID { return event.Derive(call.ID, "result") }

func resultOf(call host.Item) string {
	if len(call.Text) <= maxResultBytes {
		return call.Text
	}
	shown := event.Cut(call.Text, maxResultBytes)
	return fmt.Sprintf("%s\n[%d more bytes are not shown]", shown, len(call.Text)-len(shown))
}

func (t *translator) addUsage(report *event.UsageReported) {
	i := slices.IndexFunc(t.usage, func(u tokenUsage) bool { return u.Model == report.Model })
	if i < 0 {
		i = len(t.usage)
		t.usage = append(t.usage, tokenUsage{Model: report.Model})
	}
	t.usage[i].Input += report.Usage.Input
	t.usage[i].Output += report.Usage.Output
	t.usage[i].Cached += report.Usage.Cached
	t.usage[i].Reasoning += report.Usage.Reasoning
}

func (t *translator) terminal(turn *event.TurnEnded) wireEvent {
	switch {
	case turn.Terminal == event.Completed:
		return t.finished(outcome{Type: "success"})
	case turn.Terminal == event.Cancelled:
		return t.finished(outcome{Type: "cancelled"})
	case turn.Error != nil:
		return wireEvent{Type: "RUN_ERROR", Message: cmp.Or(turn.Error.Message, "the turn failed"), Code: string(turn.Error.Kind)}
	}
	return wireEvent{Type: "RUN_ERROR", Message: "the turn failed: " + turn.Reason, Code: turn.Reason}
}

func (t *translator) finished(how outcome) wireEvent {
	return wireEvent{Type: "RUN_FINISHED", ThreadID: t.threadID, RunID: t.runID, Outcome: &how}
}

// end returns the run's last event.
func (t *translator) end(last wireEvent) []wireEvent {
	t.ended = true
	last.Usage = t.usage
	return []wireEvent{last}
}
