package fold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Reply is how a model call ended. With no Calls, no Correction and no unread steer, the turn is complete.
type Reply struct {
	// Calls are recorded, and then gated in order and run, before the model is called again.
	Calls []event.Call
	// Correction is added to the model's context, and the model is called again.
	Correction string
	// Answer is one more agent message, after what was streamed.
	Answer string
	// Usage is the call's tokens, if they are known.
	Usage *event.Usage
	// Model names the model that gave the reply and used those tokens. Default: the session's.
	Model string
	// OtherUsage has the tokens of the models that were tried before it.
	OtherUsage []ModelUsage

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

// ModelUsage is the tokens that one model used.
type ModelUsage struct {
	Model string
	Usage event.Usage
}

// Replied reports the end of a model call, for a turn or for a compaction.
type Replied struct {
	Reply   Reply
	Model   string
	Summary string // of a compaction
	Failure *event.TurnError

	// Postponed, if set, asks for another attempt after a wait. Failure applies only if it is time to give up.
	Postponed *Postponed
}

func (r Replied) record(t *tx, work Work) {
	if r.Postponed != nil && (work.Kind == CallModel || work.Kind == Summarize) {
		if wait, ok := t.nextAttempt(*r.Postponed, t.Failures); ok {
			r.reportUsage(t, t.turnUnderWay())
			t.postponeStep(work, *r.Postponed, wait)
			return
		}
		r.Failure = cmp.Or(r.Failure, r.Postponed.givenUp(t.Failures))
	}
	failure := cleanFailure(cmp.Or(r.Failure, r.Reply.check(t.env.ReplyLimit())))
	switch {
	case work.Kind == Summarize:
		turn := t.Compaction.Turn
		r.reportUsage(t, turn)
		t.endSummary(r.Summary+r.Reply.Answer, failure)
		r.reportContext(t, turn)
	case work.Kind != CallModel:
		// Only a model call or a summary has a reply.
	case failure != nil:
		r.reportUsage(t, t.Turn.ID)
		r.reportContext(t, t.Turn.ID)
		if failure.Stop == event.OutputLimit {
			t.endMessages(event.Completed, "") // The next turn can continue a cut answer.
		}
		t.fail(failure)
	case r.Reply.Compact:
		r.reportUsage(t, t.Turn.ID)
		r.reportContext(t, t.Turn.ID)
		t.compactInTurn()
	default:
		r.endStep(t)
	}
}

// givenUp returns the failure of a model call that is not tried again.
func (p Postponed) givenUp(earlier Failures) *event.TurnError {
	message := p.Reason
	if earlier.Count > 0 {
		message = fmt.Sprintf("after %d attempts, %s", earlier.Count+1, message)
	}
	if p.After > 0 {
		message += fmt.Sprintf("; it asks for a wait of %v", p.After)
	}
	return &event.TurnError{Kind: p.Kind, Message: message, Retryable: true}
}

func (r Replied) reportUsage(t *tx, turn event.ID) {
	report := func(model string, usage event.Usage) {
		usage = usage.Minus(event.Usage{}) // Minus turns a negative count into zero.
		t.emit(&event.UsageReported{Turn: turn, Model: Clean(model, MaxNameBytes), Usage: usage, Total: t.Usage.Plus(usage)})
	}
	for _, other := range r.Reply.OtherUsage {
		report(other.Model, other.Usage)
	}
	if r.Reply.Usage != nil {
		report(r.model(), *r.Reply.Usage)
	}
}

// model returns the model that the runner says it called, or else the session's.
func (r Replied) model() string {
	if c := r.Reply.Context; c != nil {
		return cmp.Or(r.Reply.Model, c.Model, r.Model)
	}
	return cmp.Or(r.Reply.Model, r.Model)
}

func (r Replied) reportContext(t *tx, turn event.ID) {
	if r.Reply.Context == nil {
		return
	}
	measured := *r.Reply.Context
	measured.Model = Clean(measured.Model, MaxNameBytes)
	measured.Used, measured.Window, measured.Bytes = max(0, measured.Used), max(0, measured.Window), max(0, measured.Bytes)
	t.emit(&event.ContextMeasured{Turn: turn, Context: measured})
}

func (r Replied) endStep(t *tx) {
	reply, turn := r.Reply, t.Turn
	if reply.Refused != (event.ContextRefused{}) {
		t.emit(&reply.Refused)
	}
	t.endMessages(event.Completed, "")
	if reply.Answer != "" {
		t.emit(t.newStepItem(t.nextID(), event.AgentMessage))
		t.endItem(turn.Messages[0], event.Completed, "", Clean(reply.Answer, MaxTextBytes))
	}
	for i, call := range withoutDuplicates(reply.Calls) {
		item := t.newStepItem(t.nextCallID(), event.ToolCall)
		item.Index, item.Call = i, cleanCall(call, item.ID)
		t.emit(item)
	}
	if state := reply.State; state != nil {
		t.emit(&event.ProviderStateRecorded{Turn: turn.ID, Step: turn.Steps + 1, State: event.ProviderState{
			API: Clean(state.API, MaxNameBytes), Model: Clean(state.Model, MaxNameBytes), Data: event.JSON(Clean(string(state.Data), MaxTextBytes)),
		}})
	}
	r.reportUsage(t, turn.ID)
	r.reportContext(t, turn.ID)
	if len(reply.Calls) == 0 && reply.Correction == "" && len(turn.Unread) == 0 {
		t.endTurn(event.TurnEnded{Terminal: event.Completed})
		return
	}
	t.emit(&event.StepEnded{Turn: turn.ID, Correction: Clean(reply.Correction, MaxNoteBytes)})
}

// withoutDuplicates drops a call that a reply has delivered before, with the same id, tool and arguments.
func withoutDuplicates(calls []event.Call) []event.Call {
	if len(calls) < 2 {
		return calls
	}
	type identity struct {
		id, tool string
		args     event.JSON
	}
	seen := map[identity]bool{}
	var distinct []event.Call
	for _, call := range calls {
		key := identity{call.ID, call.Tool, compactJSON(call.Args)}
		if call.ID == "" || !seen[key] {
			distinct = append(distinct, call)
		}
		seen[key] = true
	}
	return distinct
}

// Size returns the bytes of the reply's content.
func (r Reply) Size() int {
	size := len(r.Answer)
	for _, call := range r.Calls {
		size += len(call.Args)
	}
	if r.State != nil {
		size += len(r.State.Data)
	}
	return size
}

// check refuses a reply past the limits, which cutting would silently change.
func (r Reply) check(limit int) *event.TurnError {
	for _, call := range r.Calls {
		if len(call.Questions) > 0 && len(encode(call.Questions)) > maxQuestionBytes {
			return &event.TurnError{Message: fmt.Sprintf("a prompt's questions exceed %d KiB", maxQuestionBytes>>10)}
		}
	}
	if len(r.Calls) > MaxCalls {
		return &event.TurnError{Message: fmt.Sprintf("one reply exceeds %d calls", MaxCalls)}
	}
	// Each call will need room for a result.
	if r.Size()+len(r.Calls)*minResultBytes > limit {
		return ReplyTooLarge(limit)
	}
	return nil
}

// ReplyTooLarge returns the failure of a model call whose output exceeds an [Env.ReplyLimit].
func ReplyTooLarge(limit int) *event.TurnError {
	if limit < MaxTextBytes {
		return &event.TurnError{Kind: event.EnvironmentError, Message: "the host's memory limit leaves no room for the model's reply: retry when other turns have ended", Retryable: true}
	}
	return &event.TurnError{Message: fmt.Sprintf("the model's output exceeds %d MiB", MaxTextBytes>>20)}
}

// cleanFailure returns a copy of a runner's error that is fit to log, or nil for nil.
func cleanFailure(reported *event.TurnError) *event.TurnError {
	if reported == nil {
		return nil
	}
	failure := *reported
	failure.Message = Clean(failure.Message, MaxNoteBytes)
	if !failure.Kind.Valid() {
		failure.Kind = event.ModelError
	}
	if !failure.Stop.Valid() {
		failure.Stop = ""
	}
	return &failure
}

// cleanCall returns a copy of a runner's call that is fit to log. An unknown gate or effect becomes the strictest one.
func cleanCall(call event.Call, item event.ID) *event.Call {
	call.ID = Clean(cmp.Or(call.ID, item.String()), MaxNameBytes)
	call.Tool, call.Source, call.Child = Clean(call.Tool, MaxNameBytes), Clean(call.Source, MaxNoteBytes), Clean(call.Child, MaxNameBytes)
	call.Args, call.Refusal = event.JSON(Clean(string(call.Args), MaxTextBytes)), Clean(call.Refusal, MaxNoteBytes)
	if !call.Gate.Valid() {
		call.Gate = event.Sensitive
	}
	// A question and a child are not run by the tool, so what it declares of its effect says nothing of them.
	if !call.Effect.Valid() || len(call.Questions) > 0 || call.Child != "" {
		call.Effect = event.Undeclared
	}
	call.Parallel = call.Parallel && call.Child != "" && len(call.Questions) == 0
	call.ByClient = call.ByClient && call.Child == ""
	call.SameEffect, call.Formerly = cleanNames(call.SameEffect), cleanNames(call.Formerly)
	if call.ReadAs != event.JSON(Clean(string(call.ReadAs), MaxNoteBytes)) {
		call.ReadAs = ""
	}
	call.SettleMs, call.ApprovalTimeoutMs = max(0, call.SettleMs), max(0, call.ApprovalTimeoutMs)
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

// cleanNames returns a sorted copy of a runner's names that is fit to log.
func cleanNames(names []string) (clean []string) {
	for _, name := range names {
		clean = append(clean, Clean(name, MaxNameBytes))
	}
	slices.Sort(clean)
	return slices.Compact(clean)
}
