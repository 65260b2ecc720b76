package projections

import (
	"cmp"
	"encoding/json"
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

// Conversation turns the messages of a [Context] into those of a request, which suit the
// strictest chat templates. It adds messages and never joins two, so each request of a
// session starts with the one before.
type Conversation struct {
	how   event.Rendering
	built []event.Message
	// standIn is set while the next message must be the assistant's. If the context has none there, one with this text is added.
	standIn string
}

// NewConversation returns an empty conversation with room for about that many messages.
func NewConversation(how event.Rendering, capacity int) *Conversation {
	return &Conversation{how: how, built: make([]event.Message, 0, capacity)}
}

// Add takes the next message of the context.
func (c *Conversation) Add(message event.Message) {
	message = message.Without(c.how.Omitted)
	switch {
	case message.Role != event.Assistant:
		c.addInput(message)
	case !isBlank(message.Text) || len(message.Results) > 0:
		c.addReply(message)
	}
}

func (c *Conversation) addInput(message event.Message) {
	if c.isReplyDue() {
		c.built = append(c.built, event.Message{Role: event.Assistant, Text: c.standIn})
	}
	c.built = append(c.built, userMessage(message))
	c.standIn = noReplyText
	if message.Role == event.Engine {
		c.standIn = acknowledgedText
	}
}

func (c *Conversation) addReply(message event.Message) {
	if !c.isReplyDue() {
		c.built = append(c.built, event.Message{Role: event.User, Text: continueText})
	}
	c.built = append(c.built, assistantMessage(message, c.how))
	c.standIn = ""
	if len(message.Results) > 0 {
		c.standIn = noReplyText
	}
}

func (c *Conversation) isReplyDue() bool { return c.standIn != "" }

// Messages returns a list that ends at the model's turn. Adding more does not change it.
func (c *Conversation) Messages() []event.Message {
	messages := slices.Clip(c.built)
	if c.isReplyDue() {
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
func assistantMessage(message event.Message, how event.Rendering) event.Message {
	reply := event.Message{Role: event.Assistant}
	if !isBlank(message.Text) {
		reply.Text = message.Text
	}
	if state := message.State; state != nil && state.API == how.API && state.Model == how.Model {
		reply.State = state
	}
	for _, result := range message.Results {
		result.Output = ShownOutput(result, how.ResultLimit)
		result.Call.Tool = UsableToolName(result.Call.Tool)
		if !IsObject(result.Call.Args) {
			result.Call.Args = "{}"
		}
		reply.Results = append(reply.Results, result)
	}
	return reply
}

// MaxToolNameBytes is the longest name of a tool that every model API takes.
const MaxToolNameBytes = 64

// UsableToolName returns the nearest name that matches [A-Za-z0-9_-]{1,64}.
func UsableToolName(name string) string {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, cmp.Or(name, "unnamed"))
	return event.Cut(name, MaxToolNameBytes)
}

// IsObject reports whether text is one JSON object.
func IsObject(text event.JSON) bool {
	return strings.HasPrefix(strings.TrimSpace(string(text)), "{") && json.Valid([]byte(text))
}

// ShownOutput returns at most limit bytes of a result, as the model reads it. It says
// in words that a call did not complete, since most APIs have no field for that.
func ShownOutput(result event.Result, limit int) string {
	if result.Status != event.Completed {
		status := fmt.Sprintf("[%s] ", result.Status)
		return strings.TrimSpace(status + Elide(result.Output, limit-len(status)))
	}
	if isBlank(result.Output) {
		return emptyText
	}
	return Elide(result.Output, limit)
}

// Elide returns at most limit bytes: all of text, or else its start, its end and
// a note of how much is missing between them. The limit must have room for the note.
func Elide(text string, limit int) string {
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
