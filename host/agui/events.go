package agui

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const protocolVersion = "1.0"

// The types of the events that add text to a message. They have only a MessageID and a Delta.
const (
	textContentEvent      = "TEXT_MESSAGE_CONTENT"
	reasoningContentEvent = "REASONING_MESSAGE_CONTENT"
)

// wireEvent is any of the AG-UI events that are sent, but for a snapshot. Each type uses some of the fields.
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
	Role      role    `json:"role,omitzero"`
	Delta     string  `json:"delta,omitzero"`

	ToolCallID      host.ID `json:"toolCallId,omitzero"`
	ToolCallName    string  `json:"toolCallName,omitzero"`
	ParentMessageID host.ID `json:"parentMessageId,omitzero"`
	Content         content `json:"content,omitzero"`

	StepName string      `json:"stepName,omitzero"`
	Name     string      `json:"name,omitzero"`
	Value    customValue `json:"value,omitzero"`
	Metadata *metadata   `json:"metadata,omitzero"`
}

// customValue is the value of a CUSTOM event.
type customValue interface{ isCustomValue() }

type (
	retryValue    event.RetryScheduled
	progressValue struct {
		ToolCallID host.ID `json:"toolCallId"`
		Text       string  `json:"text"`
	}
)

func (retryValue) isCustomValue()    {}
func (progressValue) isCustomValue() {}

type outcome struct {
	Type       string       `json:"type"`
	Interrupts []*interrupt `json:"interrupts,omitzero"`
	PageCalls  []host.ID    `json:"pendingToolCallIds,omitzero"`
}

type tokenUsage struct {
	Model      string `json:"model,omitzero"`
	Input      int64  `json:"inputTokens"`
	Output     int64  `json:"outputTokens"`
	Cached     int64  `json:"cachedInputTokens"`
	CacheWrite int64  `json:"cacheWriteInputTokens,omitzero"`
	Reasoning  int64  `json:"reasoningTokens"`
}

func (u *tokenUsage) add(more event.Usage) {
	u.Input += more.Input
	u.Output += more.Output
	u.Cached += more.Cached
	u.CacheWrite += more.CacheWrite
	u.Reasoning += more.Reasoning
}

// openMessage is a message that is being streamed.
type openMessage struct {
	id          host.ID
	isReasoning bool
}

func (m openMessage) start() []wireEvent {
	if m.isReasoning {
		return []wireEvent{{Type: "REASONING_START", MessageID: m.id}, {Type: "REASONING_MESSAGE_START", MessageID: m.id, Role: roleReasoning}}
	}
	return []wireEvent{{Type: "TEXT_MESSAGE_START", MessageID: m.id, Role: roleAssistant}}
}

func (m openMessage) content(text string) wireEvent {
	if m.isReasoning {
		return wireEvent{Type: reasoningContentEvent, MessageID: m.id, Delta: text}
	}
	return wireEvent{Type: textContentEvent, MessageID: m.id, Delta: text}
}

func (m openMessage) end(status event.Status) []wireEvent {
	if m.isReasoning {
		return []wireEvent{{Type: "REASONING_MESSAGE_END", MessageID: m.id, Metadata: metadataOfStatus(status)}, {Type: "REASONING_END", MessageID: m.id}}
	}
	return []wireEvent{{Type: "TEXT_MESSAGE_END", MessageID: m.id, Metadata: metadataOfStatus(status)}}
}

func callEvents(call toolCall, parent host.ID) []wireEvent {
	return []wireEvent{
		{Type: "TOOL_CALL_START", ToolCallID: call.ID, ToolCallName: call.Function.Name, ParentMessageID: parent},
		{Type: "TOOL_CALL_ARGS", ToolCallID: call.ID, Delta: call.Function.Arguments},
		{Type: "TOOL_CALL_END", ToolCallID: call.ID},
	}
}

func resultEvent(result message) wireEvent {
	return wireEvent{
		Type: "TOOL_CALL_RESULT", MessageID: result.key, ToolCallID: result.ToolCallID, Role: roleTool, Content: contentOf(result.body), Metadata: result.Metadata,
	}
}

// waitEvent shows a wait as a step. Several calls can wait at once, and open steps need names that differ.
func waitEvent(eventType string, wait *event.WaitBegan) wireEvent {
	name := "wait:" + string(wait.For)
	if wait.Item != (host.ID{}) {
		name += ":" + wait.Item.String()
	}
	about := &metadata{WaitsFor: wait.For, ToolCallID: wait.Item, Due: timeText(wait.Due), Reason: wait.Reason}
	return wireEvent{Type: eventType, StepName: name, Metadata: about}
}

// timeText returns a time in RFC 3339 form, or "" for none.
func timeText(t event.Time) string {
	if t == 0 {
		return ""
	}
	return t.String()
}
