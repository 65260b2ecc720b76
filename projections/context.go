package projections

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// What the engine says to the model.
const (
	summaryPreface = "The conversation so far was summarised as follows.\n\n"
	// The turn's prompt follows the summary. Without this note it would read as a new request, though its work is partly done.
	midTurnNote    = "\n\nThe next message is the request that is being worked on. If the summary shows work done for it, carry on from there, and do not do that work again."
	truncationNote = "The earlier part of this conversation is no longer available."
	overflowNote   = "A message from the user was too large for the context window, and was left out."
	cutNote        = "Your last reply reached its token limit before any of it could be used, and none of its calls was made. Take smaller steps."
	retryNote      = "Your last reply was cut short. Carry on from there."
	editNote       = "The user changed this call's arguments before it ran, to: "
)

// Context folds events into what a model should be shown. The zero value starts
// at the beginning of a session.
//
// The messages that it returns between two model calls are never changed by later
// events, so a step can read them while the fold goes on, and taking them costs no copy.
type Context struct {
	messages []event.Message
	steers   []steer         // logged, and not yet read by the model
	notes    []event.Message // the engine's word of past calls, which joins messages at the next reply or turn
	size     int

	hasDoubts  bool // some of the messages may be doubted
	wasRefused bool // a turn has ended on refused content, and no request has been accepted since
	logged     RequestDigests
	replaced   fold.Spans

	// These describe the running turn.
	promptStart     int // how many messages there are before its page and its prompts
	promptEnd       int // how many there are up to and including those; 0 between turns
	hasPage         bool
	unansweredCount int  // how many of the last messages are the user's, with no reply yet
	hasReplied      bool // the model has said or called something in it
	reply           openReply
}

// RequestDigests identify the system prompt and the tools that were last logged. Each is zero if none has been since the context's start.
type RequestDigests struct{ System, Tools event.Signature }

type steer struct {
	seq     event.Seq
	message event.Message
}

// openReply is the step whose items are being folded into one assistant message.
type openReply struct {
	step    int
	started bool  // its message is the last in messages
	indexes []int // the place in the reply of each call that has a result
	state   *event.ProviderState
}

// ContextAfter returns a context that carries on from the given messages.
func ContextAfter(messages []event.Message) *Context {
	c := &Context{hasDoubts: slices.ContainsFunc(messages, func(m event.Message) bool { return m.Doubted })}
	c.replace(slices.Clone(messages))
	return c
}

// TruncatedContext returns a context that tells the model that its start is gone.
func TruncatedContext() *Context {
	return ContextAfter([]event.Message{{Role: event.Engine, Text: truncationNote}})
}

// Messages returns the context for the next model call, which reads every waiting steer.
func (c *Context) Messages() []event.Message {
	messages := slices.Clip(c.messages)
	for _, waiting := range c.steers {
		messages = append(messages, waiting.message)
	}
	return append(messages, c.notes...)
}

// ToSummarize returns the messages that a summary would replace. Those that
// the running turn has yet to answer are not among them.
func (c *Context) ToSummarize() []event.Message {
	return append(c.answered(), c.notes...)
}

// answered returns the messages up to those that the running turn has yet to answer.
func (c *Context) answered() []event.Message {
	return slices.Clip(c.messages[:len(c.messages)-c.unansweredCount])
}

// Logged says which parts of a request need not be logged again.
func (c *Context) Logged() RequestDigests { return c.logged }

// Size estimates the bytes of memory that the context holds.
func (c *Context) Size() int { return c.size }

// Apply folds the next record.
func (c *Context) Apply(r event.Record) {
	if c.isReplaced(r) {
		return
	}
	switch e := r.Event.(type) {
	case *event.PageChanged:
		c.showPage(e.Context)
	case *event.ItemEnded:
		c.addItem(r.Seq, e)
	case *event.InputRead:
		c.readSteers(e.Through)
	case *event.ProviderStateRecorded:
		c.addState(e)
	case *event.ContextRefused:
		c.leaveOut(*e)
	case *event.RequestChanged:
		c.noteRequest(e)
	case *event.StepEnded:
		c.trust()
		if e.Correction != "" {
			c.add(event.Message{Role: event.Engine, Text: e.Correction})
		}
	case *event.TurnStarted:
		c.startTurn(e)
	case *event.CallResolved:
		c.addNote(resolutionNote(e))
	case *event.EffectsGuarded:
		c.addNote(e.Note)
	case *event.TurnRetracted:
		c.retractPrompt()
	case *event.TurnEnded:
		c.endTurn(r.Seq, e)
	}
}

func (c *Context) startTurn(started *event.TurnStarted) {
	c.readNotes()
	c.hasReplied = false
	if started.Retries == (event.ID{}) {
		return
	}
	if n := len(c.messages); n == 0 || c.messages[n-1].Role == event.Assistant && len(c.messages[n-1].Results) == 0 {
		c.add(event.Message{Role: event.Engine, Text: retryNote})
	}
}

func (c *Context) noteRequest(changed *event.RequestChanged) {
	if changed.System != nil {
		c.logged.System = changed.System.Digest
	}
	if changed.Tools != nil {
		c.logged.Tools = changed.Tools.Digest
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
			c.addPrompt(message)
		}
	case event.AgentMessage:
		// A failed message is a broken stream, which the model should not take for its own words.
		if item.Status != event.Failed && item.Text != "" {
			c.addText(item)
		}
	case event.ToolCall:
		if item.Call != nil {
			c.addResult(item)
		}
	case event.Compaction:
		if item.Status == event.Completed {
			c.compact(item.Text)
			if item.Command != (event.ID{}) {
				c.notes = nil // A fold of the context starts here, so nothing from before may stay.
			}
		}
	}
}

func (c *Context) addPrompt(message event.Message) {
	if !c.hasPrompt() {
		c.promptStart = len(c.messages)
	}
	c.add(message)
	c.promptEnd = len(c.messages)
}

func (c *Context) add(message event.Message) {
	c.messages = append(c.messages, message)
	c.size += messageSize(&message)
	c.reply = openReply{}
	if message.Role == event.User {
		c.unansweredCount++
	} else {
		c.unansweredCount = 0
	}
}

// replace puts a new list in the place of messages, which earlier steps may still be reading.
func (c *Context) replace(messages []event.Message) {
	c.messages = messages
	c.size = 0
	for i := range messages {
		c.size += messageSize(&messages[i])
	}
}

// replyOf returns the assistant message of a step, and adds it if need be.
func (c *Context) replyOf(step int) *event.Message {
	if c.reply.step != step || step == 0 {
		c.reply = openReply{step: step}
	}
	if !c.reply.started {
		state := c.reply.state
		c.readNotes()
		c.add(event.Message{Role: event.Assistant, State: state})
		c.reply = openReply{step: step, started: true}
		c.hasReplied = true
	}
	return &c.messages[len(c.messages)-1]
}

func (c *Context) addText(item *event.ItemEnded) {
	reply := c.replyOf(item.Step)
	if reply.Text != "" {
		reply.Text += "\n\n"
	}
	reply.Text += item.Text
	c.size += len(item.Text)
}

// addResult puts a result at its call's place in the reply, since read-only calls end in any order.
func (c *Context) addResult(item *event.ItemEnded) {
	result := event.Result{Call: *item.Call, Status: item.Status, Output: item.Text, Images: item.Images}
	if item.Edited {
		result.Output = editNote + string(item.Call.Args) + "\n\n" + item.Text
	}
	reply := c.replyOf(item.Step)
	at := len(c.reply.indexes)
	for at > 0 && c.reply.indexes[at-1] > item.Index {
		at--
	}
	c.reply.indexes = slices.Insert(c.reply.indexes, at, item.Index)
	reply.Results = slices.Insert(reply.Results, at, result)
	c.size += resultSize(&result)
}

// addState gives a step's message its provider state. A step that says nothing and calls nothing has no message to give it to.
func (c *Context) addState(e *event.ProviderStateRecorded) {
	if c.reply.step == e.Step && c.reply.started {
		c.messages[len(c.messages)-1].State = &e.State
		c.size += len(e.State.Data)
	} else {
		c.reply = openReply{step: e.Step, state: &e.State}
	}
}

// readSteers moves the steers up to a position into the messages.
func (c *Context) readSteers(through event.Seq) {
	for len(c.steers) > 0 && c.steers[0].seq <= through {
		c.add(c.steers[0].message)
		c.steers = c.steers[1:]
	}
}

func (c *Context) hasPrompt() bool { return c.promptEnd > 0 }

func (c *Context) retractPrompt() {
	c.showPage("")
	if c.hasPrompt() {
		c.replace(slices.Concat(c.messages[:c.promptEnd-1], c.messages[c.promptEnd:]))
		c.promptEnd = 0
		c.unansweredCount = 0
		c.reply = openReply{}
	}
}

// compact replaces the messages by their summary. A running turn keeps its prompt and what it has yet to answer.
func (c *Context) compact(summary string) {
	messages := []event.Message{{Role: event.Engine, Text: summaryPreface + summary}}
	if c.hasPrompt() {
		firstUnanswered := max(c.promptEnd, len(c.messages)-c.unansweredCount)
		if c.hasReplied {
			messages[0].Text += midTurnNote
		}
		messages = slices.Concat(messages, c.messages[c.promptStart:c.promptEnd], c.messages[firstUnanswered:])
		c.promptStart, c.promptEnd = 1, 1+c.promptEnd-c.promptStart
	} else {
		messages = append(messages, c.messages[len(c.messages)-c.unansweredCount:]...) // A retry has no prompt, but may have steers.
	}
	c.replace(messages)
	c.logged = RequestDigests{}
	c.unansweredCount = len(messages) - 1
	c.reply = openReply{}
}

func (c *Context) endTurn(seq event.Seq, ended *event.TurnEnded) {
	c.showPage("")
	if ended.Error != nil && ended.Error.Kind == event.ContextOverflow && c.unansweredCount > 0 {
		c.replace(append(c.answered(), event.Message{Role: event.Engine, Text: overflowNote}))
	}
	switch {
	case ended.Terminal == event.Completed:
		c.trust()
	case ended.Error != nil && ended.Error.Stop == event.OutputLimit:
		c.trust()
		if !c.endsWithText() {
			c.add(event.Message{Role: event.Engine, Text: cutNote})
		}
	default:
		c.doubtAfter(ended)
	}
	c.readSteers(seq)
	c.promptEnd = 0
	c.unansweredCount = 0
	c.reply = openReply{}
}

// endsWithText reports whether the last message is a reply that made no call.
func (c *Context) endsWithText() bool { return c.reply.started && len(c.reply.indexes) == 0 }

// entryOverhead is about the memory of a message or a result beside its text.
const entryOverhead = 192

func messageSize(m *event.Message) int {
	size := entryOverhead + event.Input{Text: m.Text, Images: m.Images}.Size()
	if m.State != nil {
		size += len(m.State.Data)
	}
	for i := range m.Results {
		size += resultSize(&m.Results[i])
	}
	return size
}

func resultSize(r *event.Result) int {
	return entryOverhead + len(r.Call.Args) + event.Input{Text: r.Output, Images: r.Images}.Size()
}
