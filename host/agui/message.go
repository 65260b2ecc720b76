package agui

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

type role string

// The roles of a thread's messages.
const (
	roleUser      role = "user"
	roleAssistant role = "assistant"
	roleTool      role = "tool"
	roleReasoning role = "reasoning"
)

// message is an AG-UI message. It has the id that its client gave it, or else the one under which it was streamed.
type message struct {
	ID         string     `json:"id"`
	Role       role       `json:"role"`
	Content    content    `json:"content,omitzero"` // set by forWire
	ToolCalls  []toolCall `json:"toolCalls,omitzero"`
	ToolCallID host.ID    `json:"toolCallId,omitzero"`
	Error      string     `json:"error,omitzero"`
	Metadata   *metadata  `json:"metadata,omitzero"`

	body host.Input
	key  host.ID // the log's id for it
}

type toolCall struct {
	ID       host.ID      `json:"id"`
	Type     string       `json:"type"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// metadata says what AG-UI has no field for.
type metadata struct {
	Status event.Status `json:"status,omitzero"` // of a message or a result that did not complete
	Code   string       `json:"code,omitzero"`   // of a turn's failure

	// These describe a wait.
	WaitsFor   event.WaitKind `json:"waitsFor,omitzero"`
	ToolCallID host.ID        `json:"toolCallId,omitzero"`
	Due        string         `json:"due,omitzero"`
	Reason     string         `json:"reason,omitzero"`
}

func metadataOfStatus(status event.Status) *metadata {
	if status == event.Completed {
		return nil
	}
	return &metadata{Status: status}
}

func (m message) forWire() message {
	if m.body.Text != "" || len(m.ToolCalls) == 0 {
		m.Content = contentOf(m.body)
	}
	return m
}

func (m message) isOpen() bool { return m.Metadata != nil && m.Metadata.Status == event.InProgress }

// isFailure reports whether the message stands for a turn's failure, which a run reports as RUN_ERROR.
func (m message) isFailure() bool { return m.Metadata != nil && m.Metadata.Code != "" }

// standIn returns the message in a few KiB for each of its parts.
func (m message) standIn() message {
	m.body, m.ToolCalls = standInFor(m.body), slices.Clone(m.ToolCalls)
	for i := range m.ToolCalls {
		m.ToolCalls[i] = m.ToolCalls[i].standIn()
	}
	return m
}

func (c toolCall) standIn() toolCall {
	if len(c.Function.Arguments) > standInBytes {
		c.Function.Arguments = "{}"
	}
	return c
}

func promptMessage(item host.Item) message {
	body := host.Input{Text: cmp.Or(item.Display, item.Text), Images: item.Images}
	return message{ID: cmp.Or(item.Origin.Message, item.ID.String()), key: item.ID, Role: roleUser, body: body}
}

// queuedPrompts returns the items that a turn will start with, under the turn's id since they have none yet.
func queuedPrompts(turn host.QueuedTurn) (prompts []host.Item) {
	for _, input := range append(slices.Clip(turn.Earlier), turn.Input) {
		prompts = append(prompts, host.Item{ID: turn.ID, Text: input.Text, Display: input.Display, Images: input.Images, Origin: input.Origin})
	}
	return prompts
}

func streamedMessage(item host.Item, as role) message {
	return message{ID: item.ID.String(), key: item.ID, Role: as, body: host.Input{Text: item.Text}, Metadata: metadataOfStatus(item.Status)}
}

// replyText identifies the last agent message that completed.
type replyText struct {
	id, turn host.ID
	step     int
}

func replyTextOf(item host.Item) replyText { return replyText{item.ID, item.Turn, item.Step} }

func (r replyText) sharesReplyWith(item host.Item) bool {
	return r.turn == item.Turn && r.step == item.Step
}

// messageOfCall returns the id of the assistant message that holds a call: that of the text of the same reply, if it had any.
func messageOfCall(call host.Item, lastText replyText) host.ID {
	if lastText.sharesReplyWith(call) {
		return lastText.id
	}
	return event.Derive(call.Turn, fmt.Sprint("reply ", call.Step))
}

func callOf(item host.Item) toolCall {
	return toolCall{ID: item.ID, Type: "function", Function: functionCall{Name: item.Call.Tool, Arguments: cmp.Or(string(item.Call.Args), "{}")}}
}

// These keep a tool's result, however it is escaped, under the 10 MiB that the official client takes in one event.
const (
	maxResultTextBytes  = 1 << 20
	maxResultImageBytes = 2 << 20
)

func resultKey(call host.ID) host.ID { return event.Derive(call, "result") }

func resultMessage(call host.Item) message {
	key := resultKey(call.ID)
	return message{
		ID: cmp.Or(call.Origin.Message, key.String()), key: key, Role: roleTool, ToolCallID: call.ID,
		body:  shortened(host.Input{Text: call.Text, Images: call.Images}, maxResultTextBytes, maxResultImageBytes),
		Error: call.Failure, Metadata: metadataOfStatus(call.Status),
	}
}

// failureOf describes a turn that failed.
func failureOf(turn *event.TurnEnded) (code, text string) {
	if turn.Error != nil {
		return string(turn.Error.Kind), cmp.Or(turn.Error.Message, "the turn failed")
	}
	return cmp.Or(turn.Reason, string(event.Failed)), "the turn failed: " + turn.Reason
}

func failureKey(turn host.ID) host.ID { return event.Derive(turn, "failure") }

func failureMessage(turn *event.TurnEnded) message {
	code, text := failureOf(turn)
	key := failureKey(turn.Turn)
	return message{ID: key.String(), key: key, Role: roleAssistant, body: host.Input{Text: text}, Metadata: &metadata{Status: event.Failed, Code: code}}
}
