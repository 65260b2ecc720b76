package agui

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// message is an AG-UI message. Except for a user's, it has the id under which it was streamed.
type message struct {
	ID         host.ID       `json:"id"`
	Role       string        `json:"role"`
	Content    content       `json:"content,omitzero"`
	ToolCalls  []toolCall    `json:"toolCalls,omitzero"`
	ToolCallID host.ID       `json:"toolCallId,omitzero"`
	Error      string        `json:"error,omitzero"`
	Metadata   *itemMetadata `json:"metadata,omitzero"`
}

// content is a message's text, or its parts if it has images. It has no
// MarshalJSON method, because encoding/json would parse all that one returned.
type content interface{ isContent() }

type (
	textContent  string
	partsContent []contentPart
)

func (textContent) isContent()  {}
func (partsContent) isContent() {}

type toolCall struct {
	ID       host.ID      `json:"id"`
	Type     string       `json:"type"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// threadState is what a thread's description has besides its messages.
type threadState struct {
	ThreadID   string       `json:"threadId"`
	Running    bool         `json:"running"`   // a turn is under way, and waits for nobody
	Truncated  bool         `json:"truncated"` // its first messages were pruned or evicted
	Interrupts []*interrupt `json:"interrupts"`
}

// serveThread describes a thread. It writes the messages as it reads them, so a long thread takes little memory.
func (s *handler) serveThread(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	threadID := r.PathValue("thread")
	view, err := s.thread(caller, threadID).view(r.Context())
	if err != nil {
		return err
	}
	earliest, err := view.Earliest(r.Context())
	if err != nil {
		return err
	}
	state := threadState{ThreadID: threadID, Running: view.Running() != nil, Truncated: earliest.Seq > 0, Interrupts: []*interrupt{}}
	if pending := view.Pending(); pending != nil {
		state.Running = false
		state.Interrupts = append(state.Interrupts, interruptOf(pending.Event().Fact))
	}
	stateJSON, err := json.Marshal(state)
	if err != nil {
		return err
	}

	w.Header().Set("Content-Type", "application/json")
	// The server's own buffer would make a system call of every 4 KiB.
	out := bufio.NewWriterSize(newTimedWriter(w), writeBytes)
	defer func() { _ = out.Flush() }() // it fails only if the caller has left
	fmt.Fprintf(out, `%s,"messages":[`, stateJSON[:len(stateJSON)-len("}")])
	if err := writeMessages(r.Context(), out, view, earliest); err != nil {
		s.cfg.Logger.Warn("a thread's messages were cut short", "session", view.Session, "error", err)
		panic(http.ErrAbortHandler) // the status has gone, so only a broken response can tell the client
	}
	fmt.Fprintln(out, "]}")
	return nil
}

func writeMessages(ctx context.Context, out io.Writer, view *host.View, after host.Cursor) error {
	separator := ""
	write := func(messages []message) error {
		for _, m := range messages {
			fmt.Fprint(out, separator)
			separator = ","
			if err := json.NewEncoder(out).Encode(m); err != nil {
				return err
			}
		}
		return nil
	}
	var history historyBuilder
	for entry, err := range view.Transcript(ctx, after) {
		if err != nil {
			return err
		}
		if err := write(history.add(entry.Item)); err != nil {
			return err
		}
	}
	return write(history.flush())
}

// historyBuilder turns a transcript into messages. It holds a reply back until all of its calls are known.
type historyBuilder struct {
	held     []message // an assistant message, and then any reasoning and results that follow it
	lastText host.Item // the last agent message that completed
}

// add takes the next item, and returns the messages that are now complete.
func (b *historyBuilder) add(item host.Item) (complete []message) {
	switch {
	case item.Type == event.ToolCall:
		return b.addCall(item)
	case item.Retracted, item.Status == event.Failed:
		return nil // a prompt that was taken back, or a stream that broke
	case item.Type == event.UserMessage:
		return append(b.flush(), message{ID: item.ID, Role: "user", Content: userContent(item)})
	case item.Type == event.Reasoning:
		reasoning := message{ID: item.ID, Role: "reasoning", Content: textContent(item.Text), Metadata: metadataOfStatus(item.Status)}
		if b.lastText.Turn != item.Turn || b.lastText.Step != item.Step {
			return append(b.flush(), reasoning)
		}
		b.held = append(b.held, reasoning) // it began after its reply's text, whose calls may yet come
	case item.Type == event.AgentMessage:
		complete = b.flush()
		b.held = []message{{ID: item.ID, Role: "assistant", Content: textContent(item.Text), Metadata: metadataOfStatus(item.Status)}}
		if item.Status == event.Completed {
			b.lastText = item
		}
	}
	return complete
}

func (b *historyBuilder) addCall(item host.Item) (complete []message) {
	reply := messageOfCall(item, b.lastText)
	if len(b.held) == 0 || b.held[0].ID != reply {
		complete = b.flush()
		b.held = []message{{ID: reply, Role: "assistant"}}
	}
	call := toolCall{ID: item.ID, Type: "function", Function: functionCall{Name: item.Call.Tool, Arguments: argumentsOf(item)}}
	b.held[0].ToolCalls = append(b.held[0].ToolCalls, call)
	if item.Status != event.InProgress {
		b.held = append(b.held, message{
			ID: resultID(item), Role: "tool", ToolCallID: item.ID, Content: textContent(resultOf(item)),
			Error: item.Failure, Metadata: metadataOfStatus(item.Status),
		})
	}
	return complete
}

func (b *historyBuilder) flush() []message {
	held := b.held
	b.held = nil
	return held
}

func userContent(item host.Item) content {
	text := cmp.Or(item.Display, item.Text)
	if len(item.Images) == 0 {
		return textContent(text)
	}
	var parts partsContent
	if text != "" {
		parts = append(parts, contentPart{Type: "text", Text: text})
	}
	for _, image := range item.Images {
		source := imageSource{Type: "data", Value: base64.StdEncoding.EncodeToString(image.Data), MimeType: image.MediaType}
		parts = append(parts, contentPart{Type: "image", Source: source})
	}
	return parts
}
