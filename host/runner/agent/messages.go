package agent

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
)

// These stand in where strict chat templates need a message, or text, and the conversation has none.
const (
	noReplyText      = "(No reply was given at this point.)"
	acknowledgedText = "Understood."
	continueText     = "(Continue.)"
	emptyText        = "(empty)"
)

// rendering is everything but the history that decides how a request's messages read.
type rendering struct {
	api, model  string
	resultLimit int
}

// messageBuilder builds messages as [Request.Messages] promises them. It adds messages
// and never joins two, so each request of a session starts with the one before.
type messageBuilder struct {
	rendering
	built []event.Message
	// standIn is set while the next message must be the assistant's. If the history has none there, one with this text is added.
	standIn string
}

// add takes the next message of the history.
func (b *messageBuilder) add(message event.Message) {
	switch {
	case message.Role != event.Assistant:
		b.addInput(message)
	case !isBlank(message.Text) || len(message.Results) > 0:
		b.addReply(message)
	}
}

func (b *messageBuilder) addInput(message event.Message) {
	if b.isReplyDue() {
		b.built = append(b.built, event.Message{Role: event.Assistant, Text: b.standIn})
	}
	b.built = append(b.built, userMessage(message))
	b.standIn = noReplyText
	if message.Role == event.Engine {
		b.standIn = acknowledgedText
	}
}

func (b *messageBuilder) addReply(message event.Message) {
	if !b.isReplyDue() {
		b.built = append(b.built, event.Message{Role: event.User, Text: continueText})
	}
	b.built = append(b.built, assistantMessage(message, b.rendering))
	b.standIn = ""
	if len(message.Results) > 0 {
		b.standIn = noReplyText
	}
}

func (b *messageBuilder) isReplyDue() bool { return b.standIn != "" }

// messages returns a list that ends at the model's turn. Adding more does not change it.
func (b *messageBuilder) messages() []event.Message {
	messages := slices.Clip(b.built)
	if b.isReplyDue() {
		return messages
	}
	return append(messages, event.Message{Role: event.User, Text: continueText})
}

// userMessage returns a message of the user or of the engine in the user's role,
// because many chat templates allow a system message only at the start.
func userMessage(message event.Message) event.Message {
	user := event.Message{Role: event.User, Images: message.Images}
	switch {
	case !isBlank(message.Text):
		user.Text = message.Text
	case len(message.Images) == 0:
		user.Text = emptyText
	}
	return user
}

// assistantMessage returns a reply in a form that every API accepts. The log has
// its calls as the model wrote them, so they may be malformed.
func assistantMessage(message event.Message, how rendering) event.Message {
	reply := event.Message{Role: event.Assistant}
	if !isBlank(message.Text) {
		reply.Text = message.Text
	}
	if state := message.State; state != nil && state.API == how.api && state.Model == how.model {
		reply.State = state
	}
	for _, result := range message.Results {
		result.Output = outputForModel(result, how.resultLimit)
		result.Call.Tool = usableToolName(result.Call.Tool)
		if !isObject(result.Call.Args) {
			result.Call.Args = "{}"
		}
		reply.Results = append(reply.Results, result)
	}
	return reply
}

// outputForModel returns a result as the model reads it. It says in words that a
// call did not complete, since most APIs have no field for that.
func outputForModel(result event.Result, limit int) string {
	if result.Status != event.Completed {
		status := fmt.Sprintf("[%s] ", result.Status)
		return strings.TrimSpace(status + elide(result.Output, limit-len(status)))
	}
	if isBlank(result.Output) {
		return emptyText
	}
	return elide(result.Output, limit)
}

// elide returns at most limit bytes: all of text, or else its start, its end and
// a note of how much is missing between them. The limit must have room for the note.
func elide(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	const note = "\n\n[… %d of %d bytes are left out here …]\n\n"
	half := max(0, limit-len(fmt.Sprintf(note, len(text), len(text)))) / 2
	start := event.Cut(text, half)
	end := text[len(text)-half:]
	for end != "" && !utf8.RuneStart(end[0]) {
		end = end[1:]
	}
	return start + fmt.Sprintf(note, len(text)-len(start)-len(end), len(text)) + end
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
