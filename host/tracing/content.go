package tracing

import (
	"encoding/json"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// maxText is how much of one message, result or set of arguments a span holds.
const maxText = 16 << 10

// cut returns a copy, so that a span in the queue does not keep a long text in memory.
func cut(text string) string { return strings.Clone(event.Cut(text, maxText)) }

type message struct {
	Role         string `json:"role"`
	Parts        []part `json:"parts"`
	FinishReason string `json:"finish_reason,omitzero"`
}

type part struct {
	Type      string `json:"type"`
	Content   string `json:"content,omitzero"`
	ID        string `json:"id,omitzero"`
	Name      string `json:"name,omitzero"`
	Arguments string `json:"arguments,omitzero"`
}

// messagesOf returns, as JSON, the user messages that are new to a model call, and its reply.
func messagesOf(span *projections.Span) (input, output string) {
	asked, reply := []message{}, message{Role: "assistant", Parts: []part{}, FinishReason: finishReason(span)}
	for _, item := range span.Content {
		switch item.Type {
		case event.UserMessage:
			asked = append(asked, message{Role: "user", Parts: []part{{Type: "text", Content: cut(item.Text)}}})
		case event.AgentMessage:
			reply.Parts = append(reply.Parts, part{Type: "text", Content: cut(item.Text)})
		case event.Reasoning:
			reply.Parts = append(reply.Parts, part{Type: "reasoning", Content: cut(item.Text)})
		case event.ToolCall:
			reply.Parts = append(reply.Parts, part{Type: "tool_call", ID: item.Call.ID, Name: item.Call.Tool, Arguments: cut(string(item.Call.Args))})
		}
	}
	return encode(asked), encode([]message{reply})
}

func encode(messages []message) string {
	data, _ := json.Marshal(messages) // They hold only strings.
	return string(data)
}
