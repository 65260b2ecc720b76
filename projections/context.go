package projections

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

const (
	summaryPreface = "The conversation so far was summarised as follows.\n\n"
	truncationNote = "The earlier part of this conversation is no longer available."
)

// Context folds events into what a model should be shown. The zero value starts
// at the beginning of a session.
type Context struct {
	messages []event.Message
	steers   []steer // logged, and not yet read by the model
	prompt   int     // where the running turn's prompt is in messages, from 1
	step     int     // whose assistant message is last in messages, or 0
}

type steer struct {
	seq     event.Seq
	message event.Message
}

// ContextAfter returns a context that carries on from what a checkpoint kept.
func ContextAfter(messages []event.Message) *Context {
	return &Context{messages: slices.Clone(messages)}
}

// TruncatedContext returns a context that tells the model that its start is gone.
func TruncatedContext() *Context {
	return ContextAfter([]event.Message{{Role: event.Engine, Text: truncationNote}})
}

// Apply folds the next record.
func (c *Context) Apply(r event.Record) {
	switch e := r.Event.(type) {
	case *event.ItemEnded:
		c.addItem(r.Seq, e)
	case *event.InputRead:
		c.readSteers(e.Through)
	case *event.TurnStarted:
		c.prompt = len(c.messages) + 1
	case *event.TurnRetracted:
		if c.prompt > 0 {
			c.messages = slices.Delete(c.messages, c.prompt-1, min(c.prompt, len(c.messages)))
		}
	case *event.TurnEnded:
		c.readSteers(r.Seq)
		c.prompt, c.step = 0, 0
	case *event.StepEnded:
		if e.Correction != "" {
			c.add(event.Message{Role: event.Engine, Text: e.Correction})
		}
	}
}

func (c *Context) addItem(seq event.Seq, item *event.ItemEnded) {
	switch item.Type {
	case event.UserMessage:
		message := event.Message{Role: event.User, Text: item.Text, Images: item.Images}
		// A steer that arrives during a model call belongs after that call's reply and results.
		if item.Steered {
			c.steers = append(c.steers, steer{seq, message})
		} else {
			c.add(message)
		}
	case event.AgentMessage:
		// A failed message is a broken stream, which the model should not take for its own words.
		if item.Status != event.Failed && item.Text != "" {
			reply := c.reply(item.Step)
			if reply.Text != "" {
				reply.Text += "\n\n"
			}
			reply.Text += item.Text
		}
	case event.ToolCall:
		if item.Call != nil {
			reply := c.reply(item.Step)
			reply.Results = append(reply.Results, event.Result{Call: *item.Call, Status: item.Status, Output: item.Text})
		}
	case event.Compaction:
		if item.Status == event.Completed {
			*c = Context{messages: []event.Message{{Role: event.Engine, Text: summaryPreface + item.Text}}}
		}
	}
}

func (c *Context) add(message event.Message) {
	c.messages, c.step = append(c.messages, message), 0
}

// reply returns the assistant message of a step.
func (c *Context) reply(step int) *event.Message {
	if c.step != step || step == 0 {
		c.add(event.Message{Role: event.Assistant})
		c.step = step
	}
	return &c.messages[len(c.messages)-1]
}

func (c *Context) readSteers(through event.Seq) {
	for len(c.steers) > 0 && c.steers[0].seq <= through {
		c.add(c.steers[0].message)
		c.steers = c.steers[1:]
	}
}

// Messages returns the context for the next model call, which reads every waiting steer.
func (c *Context) Messages() []event.Message {
	messages := slices.Clip(c.messages)
	for _, waiting := range c.steers {
		messages = append(messages, waiting.message)
	}
	return messages
}
