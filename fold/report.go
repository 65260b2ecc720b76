package fold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Report is news from the runner about a piece of [Work].
type Report interface{ record(t *tx, work Work) }

// Record returns the events for a report, already applied to s. A report of
// work that the session has moved past gives none, so everything ends once.
func Record(s *State, work Work, report Report, env Env) []event.Event {
	if work.Kind == NoWork || work != s.Work() {
		return nil
	}
	t := &tx{State: s, env: env}
	report.record(t, work)
	t.advance()
	return t.events
}

// Read reports that the model has the user messages up to Through.
type Read struct{ Through event.Seq }

func (r Read) record(t *tx, work Work) {
	if work.Kind == CallModel && len(t.Turn.Unread) > 0 && t.Turn.Unread[0].Seq <= r.Through {
		t.emit(&event.InputRead{Through: r.Through})
	}
}

// Streaming reports that the model is writing an AgentMessage or its Reasoning.
type Streaming struct{ Type event.ItemType }

func (r Streaming) record(t *tx, work Work) {
	if work.Kind == CallModel && t.Turn.Message(r.Type) == nil {
		t.startInStep(r.Type, nil)
	}
}

// Message returns the open message of a type, or nil.
func (t *Turn) Message(kind event.ItemType) *event.Item {
	if i := slices.IndexFunc(t.Messages, func(m event.Item) bool { return m.Type == kind }); i >= 0 {
		return &t.Messages[i]
	}
	return nil
}

// Retrying reports that the model call failed and will be made again. What it had streamed ends failed.
type Retrying event.RetryScheduled

func (r Retrying) record(t *tx, work Work) {
	if work.Kind == CallModel {
		r.Turn, r.Reason = t.Turn.ID, Clean(cmp.Or(r.Reason, "the model call failed"), 160)
		t.endMessages(event.Failed, r.Reason)
		t.emit((*event.RetryScheduled)(&r))
	}
}

// Reply is how a model call ended. With no Calls, no Correction and no unread steer, the turn is complete.
type Reply struct {
	// Calls are recorded, and then gated and run in order, before the model is called again.
	Calls []event.Call
	// Correction is added to the model's context, and the model is called again.
	Correction string
	// Answer is one more agent message, after what was streamed.
	Answer string
	// Usage is the call's tokens, if they are known.
	Usage *event.Usage

	// State is given back, in [event.Message.State], with this reply's message in every later context.
	State *event.ProviderState
	// Context is how full the model's window is. It is recorded even if the call fails, and after a summary.
	Context *event.ContextUsage
	// Refused names the parts of the context that the server refused, and that this call did without.
	Refused event.ContextRefused
	// Compact asks for a summary of the context instead of giving a reply. The model is then
	// called again for the same step, whether or not the summary was made. Asking more than
	// [MaxCompactions] times in one step fails the turn with [event.ContextOverflow].
	Compact bool
}

// MaxCompactions is how often one step may ask for a compaction.
const MaxCompactions = 3

// Replied reports the end of a model call, for a turn or for a compaction.
type Replied struct {
	Reply   Reply
	Model   string
	Summary string // of a compaction
	Failure *event.TurnError
}

func (r Replied) record(t *tx, work Work) {
	if work.Kind == RunAction {
		return
	}
	failure := cmp.Or(r.Failure, r.Reply.check())
	if failure != nil {
		failure = &event.TurnError{Kind: cmp.Or(failure.Kind, event.ModelError), Message: Clean(failure.Message, MaxNoteBytes), Retryable: failure.Retryable}
	}
	switch {
	case work.Kind == Summarize:
		r.reportUsage(t, t.Compaction.Turn)
		r.endCompaction(t, failure)
	case failure != nil:
		r.reportUsage(t, t.Turn.ID)
		t.fail(failure)
	default:
		r.endStep(t)
	}
}

func (r Replied) reportUsage(t *tx, turn event.ID) {
	if u := r.Reply.Usage; u != nil {
		usage := event.Usage{Input: max(0, u.Input), Output: max(0, u.Output), Cached: max(0, u.Cached), Reasoning: max(0, u.Reasoning)}
		t.emit(&event.UsageReported{Turn: turn, Model: r.Model, Usage: usage, Total: t.Usage.Plus(usage)})
	}
}

func (r Replied) endCompaction(t *tx, failure *event.TurnError) {
	switch summary := Clean(r.Summary+r.Reply.Answer, MaxTextBytes); {
	case failure != nil:
		t.end(*t.Compaction, event.Failed, failure.Message, "")
	case summary == "":
		t.end(*t.Compaction, event.Failed, "the model gave no summary", "")
	default:
		t.end(*t.Compaction, event.Completed, "", summary)
	}
}

func (r Replied) endStep(t *tx) {
	t.endMessages(event.Completed, "")
	if r.Reply.Answer != "" {
		t.startInStep(event.AgentMessage, nil)
		t.end(t.Turn.Messages[0], event.Completed, "", Clean(r.Reply.Answer, MaxTextBytes))
	}
	for _, call := range r.Reply.Calls {
		t.startInStep(event.ToolCall, cleanCall(call, t.nextID()))
	}
	r.reportUsage(t, t.Turn.ID)
	if len(r.Reply.Calls) == 0 && r.Reply.Correction == "" && len(t.Turn.Unread) == 0 {
		t.endTurn(event.TurnEnded{Terminal: event.Completed})
		return
	}
	t.emit(&event.StepEnded{Turn: t.Turn.ID, Correction: Clean(r.Reply.Correction, MaxNoteBytes)})
}

// check refuses a reply past the limits, which cutting would silently change.
func (r Reply) check() *event.TurnError {
	size := len(r.Answer)
	for _, call := range r.Calls {
		size += len(call.Args)
		if len(call.Questions) > 0 && len(encoded(call.Questions)) > maxQuestionBytes {
			return &event.TurnError{Message: fmt.Sprintf("a prompt's questions exceed %d KiB", maxQuestionBytes>>10)}
		}
	}
	if len(r.Calls) > MaxCalls || size > MaxTextBytes {
		return &event.TurnError{Message: fmt.Sprintf("one reply exceeds %d calls or %d MiB", MaxCalls, MaxTextBytes>>20)}
	}
	return nil
}

func cleanCall(call event.Call, item event.ID) *event.Call {
	call.ID = Clean(cmp.Or(call.ID, item.String()), MaxNameBytes)
	call.Tool, call.Source = Clean(call.Tool, MaxNameBytes), Clean(call.Source, MaxNoteBytes)
	call.Args, call.Refusal = event.JSON(Clean(string(call.Args), MaxTextBytes)), Clean(call.Refusal, MaxNoteBytes)
	call.Questions = slices.Clone(call.Questions)
	for i := range call.Questions {
		q := &call.Questions[i]
		q.ID = Clean(cmp.Or(q.ID, fmt.Sprint("q", i+1)), MaxNameBytes)
		q.Header, q.Text, q.Options = Clean(q.Header, MaxNameBytes), Clean(q.Text, maxQuestionBytes), slices.Clone(q.Options)
		for j, option := range q.Options {
			q.Options[j] = Clean(option, maxQuestionBytes)
		}
	}
	return &call
}

// Acted reports the end of an action. The model sees Output either way.
type Acted struct {
	Output string
	Failed bool
}

func (r Acted) record(t *tx, work Work) {
	switch {
	case work.Kind != RunAction:
	case len(r.Output) > MaxTextBytes:
		problem := fmt.Sprintf("The call ran, but its result exceeds %d MiB and was dropped.", MaxTextBytes>>20)
		t.endAction(event.Failed, problem, problem)
	case r.Failed:
		t.endAction(event.Failed, Clean(r.Output, MaxNameBytes), Clean(r.Output, MaxTextBytes))
	default:
		t.endAction(event.Completed, "", Clean(r.Output, MaxTextBytes))
	}
}
