package projections

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// A server refuses again for as long as what it refused is in the context, so that is taken out.
// If the server said that it refused the content, what the model had yet to answer goes at once.
// Whatever else may have ended a turn is only doubted. It goes if a later request is refused with
// it and accepted without it, and is trusted again once any request is accepted.
// A second refusal in a row may be about what the server once accepted, so it casts doubt on everything.

// leaveOut removes from all messages what a model's server has refused.
func (c *Context) leaveOut(refused event.ContextRefused) {
	c.rewriteFrom(0, func(m event.Message) event.Message { return m.Without(refused) })
}

// doubtAfter deals with the messages of a turn that has ended without completing.
func (c *Context) doubtAfter(ended *event.TurnEnded) {
	from := c.firstUnanswered()
	if ended.Error != nil && ended.Error.Stop == event.ContentRefused {
		c.rewriteFrom(from, event.Message.Withheld)
		if c.hasPrompt() {
			from = min(from, c.promptStart)
		}
		if c.wasRefused {
			from = 0
		}
		c.wasRefused = true
	}
	c.hasDoubts = true
	c.rewriteFrom(from, func(m event.Message) event.Message {
		m.Doubted = m.CanWithhold() || m.HasOwnWords()
		return m
	})
}

// trust follows a request that was accepted.
func (c *Context) trust() {
	if !c.hasDoubts {
		return
	}
	c.hasDoubts, c.wasRefused = false, false
	c.rewriteFrom(0, func(m event.Message) event.Message {
		m.Doubted = false
		return m
	})
}

// firstUnanswered returns the place of the model's last reply, whose results it has yet to answer, or 0.
func (c *Context) firstUnanswered() int {
	for i, message := range slices.Backward(c.messages) {
		if message.Role == event.Assistant {
			return i
		}
	}
	return 0
}

// rewriteFrom changes the messages from a place on. Earlier steps keep the list that they were given.
func (c *Context) rewriteFrom(first int, change func(event.Message) event.Message) {
	messages := slices.Clone(c.messages)
	for i := first; i < len(messages); i++ {
		messages[i] = change(messages[i])
	}
	c.replace(messages)
}
