package agent

import (
	"sync"
	"weak"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// renderCache keeps the messages of a session's last request, so that a step works only on those that are new.
//
// It holds them weakly, so a session at rest keeps nothing and no memory budget has to count them. Each
// collection therefore costs a busy session one rebuild, which is in proportion to the collector's own work.
type renderCache struct {
	mu   sync.Mutex // a cancelled step can still be running when the next one starts
	last weak.Pointer[renderedHistory]
}

// renderedHistory is a history with its well-formed messages and its size.
type renderedHistory struct {
	history      []event.Message
	how          event.Rendering
	conversation *projections.Conversation
	size         historySize
}

// render returns history as the messages of a request, and its size.
func (c *renderCache) render(history []event.Message, how event.Rendering) ([]event.Message, historySize) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rendered := c.last.Value()
	if rendered == nil || rendered.how != how || !grewFrom(history, rendered.history) {
		rendered = &renderedHistory{how: how, conversation: projections.NewConversation(how, len(history)+len(history)/4)}
		c.last = weak.Make(rendered)
	}
	for _, message := range history[len(rendered.history):] {
		rendered.conversation.Add(message)
		rendered.size.add(message, how.ResultLimit)
	}
	rendered.history = history
	return rendered.conversation.Messages(), rendered.size
}

// grewFrom reports whether history is earlier with messages added. The host never changes
// a message that a step has been given, so it is enough that the two start at one address.
func grewFrom(history, earlier []event.Message) bool {
	return len(earlier) > 0 && len(history) >= len(earlier) && &history[0] == &earlier[0]
}
